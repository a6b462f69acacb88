"""Fit a plan as a transform, and apply it: to a frame in memory, or to a stream."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import accumulate

import numpy as np
import polars as pl

from polars_fwl.design.encoder import Encoder
from polars_fwl.design.matrix import refuse_parsable_text
from polars_fwl.design.problems import problem_of
from polars_fwl.design.survey import Survey
from polars_fwl.errors import warn
from polars_fwl.estimation.residuals import Output, Transform, fit_transform
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.fit import settle_design
from polars_fwl.runtime.blocks import Block, Source
from polars_fwl.runtime.threads import each
from polars_fwl.sources.batched import find_codes
from polars_fwl.sources.memory import MemoryReader
from polars_fwl.sources.reader import Reader
from polars_fwl.sources.scan import read_scan
from polars_fwl.sources.streaming import streamed
from polars_fwl.spec.plan import Plan


def fill_series(
    blocks: list[Block], names: list[str], write: Callable[[Block, Floats, int], int]
) -> list[pl.Series]:
    """Have `write(block, out, offset)` fill Series, and make their NaNs null if it reports any."""
    offsets = [0, *accumulate(block.length for block in blocks)]
    out = np.empty((len(names), offsets[-1]))
    has_nans = any(each(lambda i: write(blocks[i], out, offsets[i]), range(len(blocks))))
    return [pl.Series(name, values, nan_to_null=has_nans) for name, values in zip(names, out, strict=True)]


def transform_frame(
    reader: MemoryReader, output: Output, names: list[str], keep_trend: bool = False
) -> list[pl.Series]:
    plan = reader.plan
    slopes = sum(degree for term in plan.absorbed for degree in term.degrees.values())
    is_simple = len(plan.absorbed) <= 1 and slopes <= 1 and len(plan.outcomes) <= 2 and not plan.regressors
    survey = (
        reader.rough_survey()
        if is_simple and output != "residual and mean" and not plan.bare_text
        else reader.survey()
    )
    encoder = _encoder(plan, survey, reader)
    source = reader.source(encoder)
    return _apply(_fit(encoder, source, reader, output, keep_trend), source.blocks, encoder, names)


def transform_scan(frame: pl.LazyFrame, plan: Plan, output: Output, names: list[str]) -> pl.LazyFrame:
    """The frame with the named columns replaced or added."""
    schema = pl.Schema({**plan.inputs.schema, **dict.fromkeys(names, pl.Float64())})

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        carried = [name for name in wanted if name not in names]
        with closing(read_scan(frame, plan, carried)) as reader:
            if isinstance(reader, MemoryReader):
                yield _with_results(reader.frame, carried, transform_frame(reader, output, names))
                return
            encoder = _encoder(plan, reader.survey(), reader)
            transform = _fit(encoder, reader.source(encoder), reader, output, False)
            slots = list(dict.fromkeys([*plan.slots(), *carried]))
            for batch in reader.batches(slots, may_stop=True):
                # Several batches of results wait in Polars' queue, so these are smaller.
                for rows in batch.iter_slices(batch.height // 4 + 1):
                    blocks = encoder.blocks(rows, find_codes(rows, encoder))
                    yield _with_results(rows, carried, _apply(transform, blocks, encoder, names))

    return streamed(produce, schema)


def _with_results(rows: pl.DataFrame, carried: list[str], results: list[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({series.name: series for series in [*map(rows.get_column, carried), *results]})


def _encoder(plan: Plan, survey: Survey, reader: Reader) -> Encoder:
    refuse_parsable_text(plan, survey)
    return settle_design(plan, survey, reader, plan.outcomes)[1]


def _fit(encoder: Encoder, source: Source, reader: Reader, output: Output, keep_trend: bool) -> Transform:
    plan, survey = encoder.plan, encoder.survey
    problem = problem_of(encoder, len(plan.outcomes))
    seasons = [survey.keys[plan.in_groups(term.keys)].position for term in plan.absorbed if term.is_season]
    with reader.scratch() as scratch:
        transform = fit_transform(source, problem, scratch, output, seasons if keep_trend else None)
    if transform.notices:
        warn(" ".join(transform.notices))
    return transform


def _apply(transform: Transform, blocks: list[Block], encoder: Encoder, names: list[str]) -> list[pl.Series]:
    results = fill_series(blocks, names, transform.apply)
    if not transform.keeps_level:
        return results
    origins = encoder.origins()[-len(names) :]
    return [
        series + float(origin) if origin else series for series, origin in zip(results, origins, strict=True)
    ]
