"""Time and peak memory of fits on Parquet and CSV scans, each in a process of its own. Linux only.

Memory is the peak of anonymous pages: Polars maps files, and the system can drop those at will.
"""

import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import polars as pl
from breadth import print_table
from data import X, labour_market, panel

import polars_fwl  # noqa: F401

EFFECTS = ["worker", "firm", "year"]
INSTRUMENTED = {"endogenous": "x0", "instruments": pl.col("x0") + pl.col("x1"), "absorb": "g", "cluster": "g"}
JOBS = {
    "no fit: read the batches": lambda scan: sum(1 for _ in scan.select("y", *X, "g").collect_batches()),
    "ols": lambda scan: scan.fwl.ols("y", X).collect(),
    "1 effect, clustered": lambda scan: scan.fwl.ols("y", X, absorb="g", cluster="g").collect(),
    "iv, 1 effect, clustered": lambda scan: scan.fwl.iv("y", "x2", **INSTRUMENTED).collect(),
    "50k groups, HC1": lambda scan: scan.fwl.ols("y", X, group_by="g", vcov="HC1").collect(),
    "residualize": lambda scan: scan.fwl.residualize(["y", "x0"], absorb="g").select(pl.sum("y")).collect(),
    "3 effects, clustered": lambda scan: scan.fwl.ols("y", X[:2], absorb=EFFECTS, cluster="worker").collect(),
}


def run(job, paths):
    peak = 0

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    JOBS[job](pl.scan_csv(paths) if paths[0].endswith(".csv") else pl.scan_parquet(paths))
    return time.perf_counter() - start, peak // 1024


def measure(folder):
    small, market = f"{folder}/panel.parquet", [f"{folder}/market-{i}.parquet" for i in range(2)]
    panel(5_000_000).write_parquet(small)
    text = f"{folder}/panel.csv"
    pl.scan_parquet(small).sink_csv(text)
    for path, rows in zip(market, (5_000_000, 50_000_000), strict=True):
        labour_market(rows, moves=1).write_parquet(path)
    cases = [(job, [small] * copies, 5 * copies) for job in list(JOBS)[:-1] for copies in (1, 10)]
    cases += [(job, [text] * 10, 50) for job in ("no fit: read the batches", "1 effect, clustered")]
    cases += [("ols", [small] * 200, 1_000)]
    cases += [("3 effects, clustered", market[:1], 5), ("3 effects, clustered", market[1:], 50)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for job, paths, millions in cases:
            if millions == 5:
                pool.apply(run, (job, paths))  # Fills the compiler's cache.
            yield job, Path(paths[0]).suffix[1:], millions, *pool.apply(run, (job, paths))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            pl.DataFrame(
                measure(folder), ["job", "format", "million rows", "seconds", "peak MB"], orient="row"
            )
        )
