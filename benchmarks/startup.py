"""What a new process pays, in seconds, with an empty compiler cache and then with a full one."""

import os
import subprocess
import sys
import tempfile

import polars as pl
from breadth import print_table

FRAME = "pl.DataFrame({c: [(i * m) % 17 for i in range(100)] for c, m in zip('yxgh', (3, 5, 7, 11))}) % 13"
STEPS = {  # What is run before the clock starts, and on it.
    "import polars_fwl, after Polars": ("import polars", "import polars_fwl"),
    **{
        f"both imports and {name}": ("", f"import polars as pl, polars_fwl as fwl; ({FRAME}).{call}")
        for name, call in {
            "a small fit": "fwl.ols('y', 'x').tidy()",
            "demean": "select(fwl.demean('y', 'g'))",
            "two effects, clustered": "fwl.ols('y', 'x', absorb=[pl.col('g') % 3, 'h'], cluster='h').tidy()",
            "rolling_ols": "select(fwl.rolling_ols('y', 'x', window=10))",
        }.items()
    },
}


def seconds(before, timed, cache):
    script = (
        f"import time\n{before}\nstart = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], env=environment))


def measure():
    for name, step in STEPS.items():
        with tempfile.TemporaryDirectory() as cache:
            yield name, f"{seconds(*step, cache):.3f}", f"{min(seconds(*step, cache) for _ in range(5)):.3f}"


if __name__ == "__main__":
    print_table(pl.DataFrame(measure(), ["step", "first time ever", "later"], orient="row"))
