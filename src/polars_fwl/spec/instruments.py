"""What a schema alone shows to be wrong with a model's instruments."""

from collections.abc import Sequence

from polars_fwl.errors import ArgumentError
from polars_fwl.spec.absorbed import Absorbed
from polars_fwl.spec.inputs import Input
from polars_fwl.spec.regressors import Regressor, input_of


def check_instruments(
    x: Sequence[Regressor],
    instruments: Sequence[Regressor],
    endogenous: Sequence[Regressor],
    absorbed: Sequence[Absorbed],
    groups: list[Input],
) -> None:
    if not endogenous:
        raise ArgumentError("endogenous selects no column that has no other role. Name the columns.")
    for term in endogenous:
        if term.number and (term.number.power or term.number.is_wave):
            raise ArgumentError(f"The time term {term.label!r} cannot be endogenous. Move it to x.")
    _refuse_overlap(x, endogenous, "x and endogenous. Remove it from one of them")
    _refuse_overlap(instruments, endogenous, "endogenous and instruments. If it is exogenous, move it to x")
    _refuse_overlap(
        x, instruments, "x and instruments. The terms of x are their own instruments, so list only the others"
    )
    for term in instruments:
        _refuse_absorbed(term, absorbed, groups)
    # How many columns a factor has depends on the data.
    if len(instruments) < len(endogenous) and not any(term.factors for term in instruments):
        raise ArgumentError(
            f"The model is under-identified: endogenous has {_listed(endogenous)}, and instruments has "
            f"{_listed(instruments)}. Give at least one instrument for each endogenous regressor."
        )


def _listed(terms: Sequence[Regressor]) -> str:
    return f"{len(terms)} ({', '.join(term.label for term in terms)})" if terms else "none"


def _refuse_overlap(some: Sequence[Regressor], others: Sequence[Regressor], explanation: str) -> None:
    identities = {term.identity() for term in some}
    for term in others:
        if term.identity() in identities:
            raise ArgumentError(f"{term.label!r} is in both {explanation}.")


def _refuse_absorbed(term: Regressor, absorbed: Sequence[Absorbed], groups: list[Input]) -> None:
    varying = [input_of(part).identity for part in term.parts]
    varying = [part for part in varying if part not in {key.identity for key in groups}]
    if not varying:
        raise ArgumentError(
            f"The instrument {term.label!r} is constant in each group, so it can explain nothing. Remove it."
        )
    for effect in absorbed:
        rest = [part for part in varying if part not in {key.identity for key in effect.keys}]
        is_slope = len(rest) == 1 and rest[0] in {base.input.identity for base in effect.degrees}
        if not rest or (is_slope and term.number and not _is_a_factor(term, rest[0])):
            raise ArgumentError(
                f"The absorbed term {effect.label!r} leaves nothing of the instrument {term.label!r}. "
                "Remove one of them."
            )


def _is_a_factor(term: Regressor, identity: str) -> bool:
    return any(factor.input.identity == identity for factor in term.factors)
