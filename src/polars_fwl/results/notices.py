"""What a fit must tell its caller: one error, or at most one warning."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl

from polars_fwl.design.gaps import Gaps
from polars_fwl.errors import DataError, first_few, warn
from polars_fwl.estimation.residuals import INFINITIES, OUT_OF_RANGE
from polars_fwl.inference.statistics import FIT_STATUSES, TERM_STATUSES
from polars_fwl.pipeline.compress import Compression
from polars_fwl.pipeline.part import Part

_MOST_NAMED = 5
_MEANINGS = {
    "rank_deficient": "some terms cannot be estimated",
    "too_few_clusters": "standard errors need at least two clusters or periods",
    "no_residual_df": "no degrees of freedom are left for standard errors",
    "not_converged": "the solver did not converge, so there are no numbers",
    "under_identified": "the instruments do not move every endogenous regressor apart; see first_stage()",
    "no_data": "no row is usable",
}


def notify_fit(parts: list[Part]) -> None:
    raise_if_empty(parts)
    codes = np.concatenate([np.repeat(part.statistics.status, len(part.outcomes)) for part in parts])
    # An empty frame has no group, though the arrays keep room for one.
    has_no_group = parts[0].plan.groups and not parts[0].encoder.survey.rows
    if has_no_group or not codes.any():
        status = ""
    elif len(codes) == 1:
        status = _explain_status(parts[0])
    else:
        counts = zip(FIT_STATUSES, np.bincount(codes).tolist(), strict=False)
        status = _count_statuses(counts, "fits", "glance()")
    _warn_once(status, _about_instruments(parts), *about_values(parts))


def _about_instruments(parts: list[Part]) -> str:
    """Names those that no group can use. The model's own tables would not show them."""
    useless: dict[str, str] = {}
    for stage in filter(None, (part.first_stage for part in parts)):
        statuses = stage.statistics.term_status[stage.statistics.has_fit]
        for column, term in enumerate(stage.design.terms[1:], 1):
            is_useless = len(statuses) and not stage.model.solution.kept[:, column].any()
            if is_useless and stage.plan.roles[term] == "instrument":
                useless[stage.design.names[column]] = TERM_STATUSES[statuses[0, column]]
    faults = [f"instrument {name!r} is {status}" for name, status in useless.items()]
    return f"The {first_few(faults, _MOST_NAMED)}." if faults else ""


def notify_vif(parts: list[Part], table: pl.DataFrame) -> None:
    counts = table["status"].value_counts().sort("status").rows()
    _warn_once(_count_statuses(counts, "terms", "the status column"), *about_values(parts))


def notify_periods(parts: list[Part], glance: pl.DataFrame, means: pl.DataFrame) -> None:
    counts = glance["status"].value_counts().sort("status").rows()
    notices = [_count_statuses(counts, "fits", "glance()")]
    if (means["estimate"].is_not_null() & means["std_error"].is_null()).any():
        notices.append("Fama-MacBeth errors need at least two periods, and are null with fewer.")
    _warn_once(*notices, *about_values(parts))


def about_values(parts: list[Part]) -> list[str]:
    """What no status shows."""
    notices = []
    if sparse := [part for part in parts if part.gaps]:
        notices.append(_about_lost_rows(max(sparse, key=lambda part: part.model.totals.missing.sum())))
    if any(part.model.totals.has_infinity for part in parts):
        notices.append(INFINITIES)
    if any(part.model.out_of_range for part in parts):
        notices.append(OUT_OF_RANGE)
    if any(part.covariance.repaired is not None and part.covariance.repaired.any() for part in parts):
        notices.append("A multi-way covariance was not positive semi-definite, and was repaired.")
    return notices


def notify_compression(compression: Compression) -> None:
    notices = [INFINITIES] if compression.has_infinity else []
    if compression.gaps:
        missing, used = (int(compression.frame[name].sum()) for name in ("n_missing", "n_obs"))
        notices.append(
            f"Missing values left out {missing:,} of {missing + used:,} rows.{_name_gaps(compression.gaps)}"
        )
    _warn_once(*notices)


def _about_lost_rows(part: Part) -> str:
    model = part.model
    missing = model.totals.missing.sum()
    total = missing + model.n_obs.sum() + model.n_singletons.sum()
    things = "observations" if model.frequency else "rows"
    outcome = _for_outcome(part) if len(part.plan.outcomes) > 1 else ""
    return f"Missing values left out {missing:,.0f} of {total:,.0f} {things}{outcome}.{_name_gaps(part.gaps)}"


def _name_gaps(gaps: Gaps | None) -> str:
    """A sentence to append."""
    if gaps is None or not gaps.by_label:
        return ""
    empty = [repr(label) for label, count in gaps.by_label.items() if count == gaps.n_rows]
    if empty:
        return f" {first_few(empty, _MOST_NAMED)} {'has' if len(empty) == 1 else 'have'} no usable value."
    worst = [f"{label!r} ({count:,})" for label, count in gaps.by_label.items()]
    return f" The most are missing in {first_few(worst, _MOST_NAMED)}. Fill or drop those inputs."


def _for_outcome(part: Part) -> str:
    return f" for {part.outcomes[0].label!r}" if part.outcomes else ""


def _warn_once(*notices: str) -> None:
    if any(notices):
        warn(" ".join(filter(None, notices)))


def raise_if_empty(parts: list[Part]) -> None:
    if parts[0].plan.groups:  # A group gets a status instead.
        return
    for part in parts:
        model = part.model
        if model.out_of_range:
            raise DataError(OUT_OF_RANGE)
        if model.totals.count[0]:
            continue
        causes = []
        if model.totals.missing[0]:
            causes.append(f"{model.totals.missing[0]:,.0f} have a null, NaN or infinity in some input")
        if model.n_singletons[0]:
            causes.append(f"{model.n_singletons[0]:,.0f} are singletons, which drop_singletons=False keeps")
        elif model.totals.has_weightless_rows:
            causes.append("the rest have weight zero")
        cause = "; ".join(causes) or "the frame is empty"
        raise DataError(f"No row is usable{_for_outcome(part)}: {cause}.{_name_gaps(part.gaps)}")


def _count_statuses(counts: Iterable[tuple[str, int]], things: str, where: str) -> str:
    """Empty if all are ok."""
    every = Counter(dict(counts))
    faults = Counter({status: count for status, count in every.items() if count and status != "ok"})
    if not faults:
        return ""
    listed = ", ".join(f"{count:,} {status}" for status, count in faults.most_common())
    return f"{faults.total():,} of {every.total():,} {things} are not ok: {listed}. See {where}."


def _explain_status(part: Part) -> str:
    statistics = part.statistics
    status, first = FIT_STATUSES[statistics.status[0]], statistics.first
    terms = zip(part.design.names[first:], statistics.term_status[0, first:], strict=True)
    dropped = [f"{name!r} is {TERM_STATUSES[code]}" for name, code in terms if code and statistics.has_fit[0]]
    listed = f" ({first_few(dropped, _MOST_NAMED)})" if dropped else ""
    hint = ""
    if any("^" in term for term in dropped):
        hint = " For powers of a time, use fwl.trend, and absorb it if its degree is high."
    return f"The fit is {status}: {_MEANINGS[status]}{listed}.{hint}"
