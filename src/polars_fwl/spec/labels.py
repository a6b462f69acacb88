"""What a term is called. A label says what was computed, but only the expression tells terms apart."""

import re
from collections.abc import Container, Iterator
from typing import Any

import polars as pl

from polars_fwl.spec.trees import Tree, expr_of, kind_of, tree_of, with_branches

# Parameters that go without saying. Any other does so where it is None or False.
_DEFAULTS: dict[str, Any] = {
    "adjust": True,
    "closed_window": "Right",
    "decimals": 0,
    "ddof": 1,
    "method": "Average",
    "min_samples": 1,
    "mode": "HalfToEven",
}
_FIRST_PARAMETERS = ("window_size", "decimals", "method", "breaks", "probs")  # Written without a keyword.
_DURATION_UNITS = {"months": "mo", "weeks": "w", "days": "d", "nsecs": "ns"}
_VERB = re.compile(r'pipe_with_dtype\(\[((?:(?!pipe_with_dtype).)*?), "(fwl\.\w+)"\]\)')  # See `verb_tag`.


def label_of(expr: pl.Expr) -> str:
    """The name of a column, the alias of an expression that has one, or else the expression as text."""
    if expr.meta.is_column() or is_aliased(expr):
        return expr.meta.output_name()
    return text_of(without_alias(expr))


def verb_tag(verb: str) -> pl.Expr:
    """The last input of the `pipe_with_dtype` that runs one of our verbs, which would otherwise be opaque."""
    return pl.lit(f"fwl.{verb}")


def is_aliased(expr: pl.Expr) -> bool:
    name = expr.meta.output_name(raise_if_undetermined=False)
    unaliased = expr.meta.undo_aliases().meta.output_name(raise_if_undetermined=False)
    return name != unaliased or str(expr).endswith(f'.alias("{name}")')


def without_alias(expr: pl.Expr) -> pl.Expr:
    """Only the outermost names go. Those inside may name the fields of a struct."""
    while (inner := expr.meta.pop()) and str(expr).startswith((f"{inner[0]}.alias(", f"{inner[0]}.name.")):
        if not expr.meta.undo_aliases().meta.eq(inner[0].meta.undo_aliases()):
            break
        expr = inner[0]
    return expr


def numbered(label: str, taken: Container[str]) -> str:
    """The label, with a number if a different term already prints the same."""
    candidate, count = label, 1
    while candidate in taken:
        count += 1
        candidate = f"{label} #{count}"
    return candidate


def text_of(expr: pl.Expr) -> str:
    """Polars' text of an expression, without its noise, and with the parameters that it leaves out."""
    tree = tree_of(expr) if "()" in str(expr) or "_by(" in str(expr) else None
    if tree is None:
        return _tidy(str(expr))
    calls: list[str] = []  # The text of each call with parameters. A numbered column stands in for it.

    def text(node: Tree) -> str:
        return re.sub(r"__call(\d+)__", lambda found: calls[int(found[1])], _tidy(str(expr_of(node))))

    def with_calls_written(node: Tree) -> Tree:
        node = with_branches(node, with_calls_written)
        parameters = ", ".join(_parameters(node["Function"]["function"])) if _is_call(node) else ""
        if not parameters:
            return node
        opening = text(node).removesuffix(")")
        calls.append(f"{opening}{parameters})" if opening.endswith("(") else f"{opening}, {parameters})")
        return {"Column": f"__call{len(calls) - 1}__"}

    return text(with_calls_written(tree))


def _is_call(node: Tree) -> bool:
    return kind_of(node) == "Function" and isinstance(node["Function"]["function"], dict)


def _parameters(function: dict[str, Any]) -> Iterator[str]:
    given = dict(_options(function))
    defaults = dict(_DEFAULTS)
    if isinstance(given.get("window_size"), int):
        defaults["min_samples"] = given["window_size"]
    if "Horizontal" in next(iter(function)):
        defaults["ignore_nulls"] = True
    for name, value in given.items():
        is_unsaid = value == defaults[name] if name in defaults else value is None or value is False
        if is_unsaid or name in ("function", "function_by", "has_min", "has_max"):
            continue
        shown = f"{value:.6g}" if isinstance(value, float) else str(value)
        if isinstance(value, str):
            shown = shown.lower()
        yield shown if name in _FIRST_PARAMETERS else f"{name}={shown}"


def _options(tree: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The named values at any depth. A capitalised key is the name of a function, and not of a value."""
    for name, value in tree.items():
        if isinstance(value, dict) and value.keys() >= _DURATION_UNITS.keys():
            units = {"nsecs": "i"} if value.get("parsed_int") else _DURATION_UNITS
            yield name, "".join(f"{value[key]}{unit}" for key, unit in units.items() if value[key])
        elif isinstance(value, dict):
            yield from _options(value)
        elif name[0].islower():
            yield name, value


def _tidy(text: str) -> str:
    while _VERB.search(text):  # The innermost goes first.
        text = _VERB.sub(r"\2(\1)", text)
    text = re.sub(r"dyn \w+: ", "", text).replace("[2.718281828459045]", "")
    text = re.sub(r'\bcol\("([^"]*)"\)', r"\1", text)
    text = re.sub(r"struct\.field_by_name\((.*?)\)\(\)", r"\1", text)
    text = re.sub(r"(?<![\w.])\(([\w.]+)\)", r"\1", text)
    text = re.sub(r"\(\[([^\[\]]*)\]\)", r"(\1)", text)
    text = re.sub(r"(?<![\w)\]])\.when\(", "when(", text)
    return text.replace("[", "(").replace("]", ")")
