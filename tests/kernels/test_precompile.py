"""`precompile` runs on a copy of the package that has two tiny kernels, since all of them take a minute."""

import ast
import platform
import shutil
from pathlib import Path

import numba
import pytest

import polars_fwl as fwl
from polars_fwl.kernels.precompile import all_kernels
from tests.support import child

PACKAGE = Path(fwl.__file__).parent
MACHINERY = {"__init__", "cache", "jit", "numba_hooks", "precompile"}
STEP = """
from polars_fwl.kernels.jit import inlined

@inlined
def step():
    return {}
"""
TINY = """
import numpy as np
from polars_fwl.kernels.jit import kernel
from polars_fwl.kernels.step import step

@kernel
def up(value: int) -> int:
    return value + step()

@kernel
def room(size: int) -> np.ndarray:
    return np.empty(size)
"""
PRECOMPILE = "import polars_fwl as fwl; print(json.dumps(str(fwl.precompile())))"
USE_ON_ANOTHER_PROCESSOR = """
    import llvmlite.binding as llvm
    llvm.get_host_cpu_name = lambda: "another"
    llvm.get_host_cpu_features = lambda: llvm.FeatureMap(another=True)
    from numba.core import event
    from polars_fwl.kernels import tiny
    with event.install_recorder("numba:compile") as compilations:
        results = [tiny.up(1), len(tiny.room(3))]
    print(json.dumps([results, bool(compilations.buffer), "numba.np.linalg" in sys.modules]))
"""


def test_a_precompiled_image_starts_elsewhere_without_compiling_until_it_is_upgraded(tmp_path):
    kernels = shutil.copytree(PACKAGE, tmp_path / "polars_fwl", ignore=shutil.ignore_patterns("*cache__"))
    kernels /= "kernels"
    for path in kernels.glob("*.py"):
        if path.stem not in MACHINERY:
            path.unlink()
    (kernels / "tiny.py").write_text(TINY)
    (kernels / "step.py").write_text(STEP.format(1))
    image = {
        "PYTHONPATH": str(tmp_path),
        "POLARS_MAX_THREADS": "2",
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "NUMBA_CPU_NAME": "x86-64-v3" if platform.machine() == "x86_64" else "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    folder = Path(child.run(PRECOMPILE, **image))
    assert folder.parent == tmp_path / "cache"
    assert {path.name for path in folder.iterdir()} == {"tiny.up.kernel", "tiny.room.kernel"}
    results, compiled, loaded_the_compiler = child.run(USE_ON_ANOTHER_PROCESSOR, **image)
    assert (results, compiled, loaded_the_compiler) == ([2, 3], False, False)

    (kernels / "step.py").write_text(STEP.format(10))  # The kernel's own file stays as it was.
    assert child.run("from polars_fwl.kernels import tiny; print(tiny.up(1))", **image) == 11


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(fwl.FwlError, match=r"could not be written to .*file\. Set NUMBA_CACHE_DIR"):
        fwl.precompile()


def test_each_kernel_has_a_file_of_its_own_and_source_that_the_cache_is_keyed_by():
    kernels = all_kernels()
    assert len({kernel.name.casefold() for kernel in kernels}) == len(kernels)
    assert {Path(kernel.function.__code__.co_filename).parent for kernel in kernels} == {PACKAGE / "kernels"}


def test_every_factory_makes_its_kernels_at_import():
    """`precompile` would miss a variant that is made on first use."""
    factories = {
        function.name
        for path in (PACKAGE / "kernels").glob("*.py")
        for function in ast.parse(path.read_text()).body
        if isinstance(function, ast.FunctionDef) and any(uses(part, {"kernel"}) for part in function.body)
        if path.stem not in MACHINERY
    }
    for path in PACKAGE.rglob("*.py"):
        for function in ast.walk(ast.parse(path.read_text())):
            if isinstance(function, ast.FunctionDef):
                assert not uses(function, factories), f"{path.name}: {function.name} makes a kernel"


def uses(tree, names):
    return any(getattr(node, "id", getattr(node, "attr", None)) in names for node in ast.walk(tree))
