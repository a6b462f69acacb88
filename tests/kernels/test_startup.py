"""What a short-lived process pays before its first fit."""

import os
import tomllib
from pathlib import Path

import polars as pl
import pytest

import polars_fwl as fwl
from tests.support import child
from tests.support.scale_data import ols, panel


def test_importing_and_building_expressions_loads_nothing_heavy():
    script = """
        import polars as pl
        before = set(sys.modules)
        import polars_fwl as fwl
        pl.col("y").fwl.residualize("x", absorb=["firm", fwl.trend("t")]).over("g")
        fwl.Config(progress=False)
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(json.dumps(sorted(packages - sys.stdlib_module_names - {"polars"})))
    """
    assert child.run(script) == ["polars_fwl"]


def test_new_widths_and_dtypes_compile_nothing():
    from numba.core import event

    def work(width, dtype):
        columns = {f"v{i}": (pl.col("x1") * (i + 2)).sin().mul(50).cast(dtype) for i in range(width)}
        frame = panel().with_columns(**columns)
        for options in (
            {"vcov": "HC1"},
            {"absorb": ["firm", "year"], "cluster": "firm"},
            {"group_by": "region"},
        ):
            ols(frame, {"x": list(columns), **options}).tidy()
        frame.select(fwl.residualize("y", *columns, absorb="firm"))

    work(2, pl.Float64)
    # The lock is taken to load a kernel from the disk cache too.
    with event.install_recorder("numba:compiler_lock") as compilations:
        for width, dtype in [(1, pl.Float64), (3, pl.Float32), (5, pl.Int64), (11, pl.Int8)]:
            work(width, dtype)
    assert not compilations.buffer


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_while_a_kernel_loads_ends_the_wait_and_not_the_loading():
    script = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import numpy as np
        from polars_fwl.kernels import codes, jit

        compile_kernel, was_heard, events = jit.compile_kernel, threading.Event(), []

        def interrupted(*args, **options):
            os.kill(os.getpid(), signal.SIGINT)
            was_heard.wait(60)
            events.append("loaded")
            return compile_kernel(*args, **options)

        jit.compile_kernel = interrupted
        try:
            codes.bounds(np.arange(3))
        except KeyboardInterrupt:
            events.append("heard")
            was_heard.set()
        print(json.dumps([codes.bounds(np.arange(3)), events]))
    """
    assert child.run(script) == [[0, 2], ["heard", "loaded"]]


def test_the_version_is_that_of_the_project():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert fwl.__version__ == project["version"]
