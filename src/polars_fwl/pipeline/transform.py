"""Fit a plan as a transform, and apply it: to a frame in memory, or to a stream."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from polars_fwl.design.encoder import Encoder, add_origins
from polars_fwl.design.problems import problem_of
from polars_fwl.design.survey import Survey
from polars_fwl.design.text_numbers import refuse_parsable_text
from polars_fwl.errors import warn
from polars_fwl.estimation.residuals import Output, Transform, fit_transform
from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Floats
from polars_fwl.pipeline.settle import settle_design, with_digits_kept
from polars_fwl.runtime.blocks import Block
from polars_fwl.runtime.fold import Source
from polars_fwl.runtime.threads import each
from polars_fwl.sources.batched import find_codes
from polars_fwl.sources.memory import BlockList, MemoryReader
from polars_fwl.sources.reader import Reader
from polars_fwl.sources.scan import read_scan
from polars_fwl.sources.streaming import streamed
from polars_fwl.spec.plan import Plan


def fill_series(
    blocks: list[Block], names: list[str], write: Callable[[Block, Floats, int], int]
) -> list[pl.Series]:
    """Have `write(block, out, offset)` fill Series, and make their NaNs null if it reports any."""
    offsets = [0, *accumulate(block.length for block in blocks)]
    out = allocation.empty((len(names), offsets[-1]))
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
    fitted = _fit(reader, plan, survey, output, keep_trend)
    assert isinstance(fitted.source, BlockList)
    return _apply(fitted, fitted.source.blocks, names)


def transform_scan(frame: pl.LazyFrame, plan: Plan, output: Output, names: list[str]) -> pl.LazyFrame:
    """The frame with the named columns replaced or added."""
    schema = pl.Schema({**plan.inputs.schema, **dict.fromkeys(names, pl.Float64())})

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        carried = [name for name in wanted if name not in names]
        with closing(read_scan(frame, plan, carried)) as reader:
            if isinstance(reader, MemoryReader):
                yield _with_results(reader.frame, carried, transform_frame(reader, output, names))
                return
            fitted = _fit(reader, plan, reader.survey(), output, False)
            encoder = fitted.encoder
            slots = list(dict.fromkeys([*plan.slots(), *carried]))
            for batch in reader.batches(slots, may_stop=True):
                # Several batches of results wait in Polars' queue, so these are smaller.
                for rows in batch.iter_slices(batch.height // 4 + 1):
                    blocks = encoder.blocks(rows, find_codes(rows, encoder))
                    yield _with_results(rows, carried, _apply(fitted, blocks, names))

    return streamed(produce, schema)


def _with_results(rows: pl.DataFrame, carried: list[str], results: list[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({series.name: series for series in [*map(rows.get_column, carried), *results]})


class _Fitted(NamedTuple):
    transform: Transform
    encoder: Encoder
    source: Source  # The rows, as that encoder reads them.


def _fit(reader: Reader, plan: Plan, survey: Survey, output: Output, keep_trend: bool) -> _Fitted:
    refuse_parsable_text(plan, survey)
    design, encoder, _ = settle_design(plan, survey, reader, plan.outcomes)
    if not all(levels.all() for levels in design.known.values()):
        encoder = replace(encoder, known=design.known)  # Otherwise a row would pass for the reference level.
    keys = [survey.keys[plan.in_groups(term.keys)] for term in plan.absorbed]
    seasons = [key.position for key, term in zip(keys, plan.absorbed, strict=True) if term.is_season]

    def fit(encoder: Encoder) -> _Fitted:
        source = reader.source(encoder)
        problem = problem_of(encoder, len(plan.outcomes))
        with reader.scratch() as scratch:
            transform = fit_transform(source, problem, scratch, output, seasons if keep_trend else None)
        return _Fitted(transform, encoder, source)

    # Residuals do not change if each level of an absorbed key is measured from its own origin.
    is_level_free = output == "residual" and not keep_trend
    fitted = with_digits_kept(reader, encoder, fit, keys if is_level_free else ())
    if fitted.transform.notices:
        warn(" ".join(fitted.transform.notices))
    return fitted


def _apply(fitted: _Fitted, blocks: list[Block], names: list[str]) -> list[pl.Series]:
    transform = fitted.transform
    if not transform.keeps_level:
        return fill_series(blocks, names, transform.apply)
    origins = fitted.encoder.origins()[:, -len(names) :]

    def write(block: Block, out: Floats, offset: int) -> int:
        n_nans = transform.apply(block, out, offset)
        add_origins(out[:, offset : offset + block.length], origins, block)
        return n_nans

    return fill_series(blocks, names, write)
