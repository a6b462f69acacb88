"""Each source hands a generated frame to a call in its own form, and gives the eager result."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import polars as pl

import polars_fwl as fwl
from tests.support.generated_models import Fault, unsupported


def in_memory(model, call, **options):
    return call(model.case.frame, **options)


def held(model, call, **options):
    with fwl.Config(batch_rows=model.rng.choice([17, 1_000])):
        return call(model.case.frame.lazy(), **options).collect()


def spilled(model, call, **options):
    with fwl.Config(memory_budget=0), patch("polars_fwl.runtime.spill_file.MOUNTS", "no such table"):
        return held(model, call, **options)


def run_again(model, call, **options):
    """The disk has no room for the rows, so each pass runs the query."""
    with patch("polars_fwl.sources.spilled_rows.DISK_SHARE", 0.0):
        return spilled(model, call, **options)


def partitioned(model, call, **options):
    frame = model.case.frame
    first, second = sorted(model.rng.randint(0, frame.height) for _ in range(2))
    parts = [frame[:first].lazy(), frame[first:second].lazy(), frame[second:].lazy()]
    with ThreadPoolExecutor(1) as executor:
        return call(fwl.Partitioned(parts, executor), **options).collect()


def compressed(model, call, weights=None, weights_type="analytic", **options):
    """In two pieces, so that a combination of the keys can repeat."""
    case, cut = model.case, model.rng.randint(0, model.length)
    columns = case.named(sorted(model.number_roles - model.key_roles - {"weight"}))
    keys = case.named(sorted(model.key_roles))
    if case.extreme_roles:
        model.faults.append(Fault(fwl.DataError, "integers too large for the moments", is_certain=False))
    if any(case.frame[key].dtype in (pl.List, pl.Array) for key in keys):
        model.faults.append(Fault(fwl.ArgumentError, "cannot be a key", is_certain=False))
    # Cells cannot show that a narrow float is exact, so the manual says to widen it.
    rows = pl.DataFrame(
        {c.name: c.cast(pl.Float64) if c.name in columns and c.dtype == pl.Float16 else c for c in case.frame}
    )
    cells = pl.concat(
        fwl.compress(piece, columns, keys, weights=weights, weights_type=weights_type)
        for piece in (rows[:cut], rows[cut:])
    )
    if model.rng.random() < 0.5:
        return call(fwl.Compressed(cells), **options)
    return call(fwl.Compressed(cells.lazy()), **options).collect()


FRAMES = [in_memory, held, spilled, run_again]
SOURCES = [*FRAMES, partitioned, compressed]


def note_limits(model, source, covariance):
    if source is compressed and covariance.needs_rows:
        model.faults.append(unsupported(f"(?i)(?=.*compress)(?=.*{covariance.name})"))
