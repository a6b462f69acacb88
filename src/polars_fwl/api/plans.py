"""The plans of recent fits. Binding takes a third of a small fit, and loops repeat one model many times."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from polars_fwl.spec.plan import Plan

_MOST_PLANS = 32
_recent: dict[str, Plan] = {}  # By the text of the arguments.


def recalled(given: Mapping[str, Any], schema: pl.Schema, bind: Callable[[], Plan]) -> Plan:
    """What `bind` gives for these arguments and this schema. The caller must not change it."""
    if not all(map(_is_told_by_text, given.values())):
        return bind()
    text = repr(given)
    plan = _recent.get(text)
    if plan is None or list(plan.inputs.schema.items()) != list(schema.items()):
        if len(_recent) >= _MOST_PLANS:
            _recent.clear()
        plan = _recent[text] = bind()
    return plan


def _is_told_by_text(value: Any) -> bool:
    """Names and options are. Different expressions may print alike."""
    if type(value) in (list, tuple):
        return all(map(_is_told_by_text, value))
    return value is None or type(value) in (str, bool, float)
