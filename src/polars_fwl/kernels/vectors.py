"""Four numbers in one register. numba vectorises long loops, but not work on short rows.

The solver's loops wait for memory, not for arithmetic, so they solve for four right-hand sides in about
the time of one. Such a block is an array whose last axis has length 4.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from polars_fwl.kernels.machine import instruction

N_SIDES = 4  # Right-hand sides are solved this many at a time.
type Four = Any  # It has no counterpart in Python.
_VECTOR = ir.VectorType(ir.DoubleType(), N_SIDES)


class _FourType(types.Type):  # type: ignore[misc]
    pass


register_model(_FourType)(lambda manager, four: models.PrimitiveModel(manager, four, _VECTOR))
_FOUR = _FourType("Four")


def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [args[1]], source_etype=_VECTOR)


def _packed(builder: Any, numbers: Any) -> Any:
    vector = _VECTOR(ir.Undefined)
    for position, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(position))
    return vector


@instruction
def nothing(_: Any) -> Any:
    """Four minus zeros. Adding to those changes nothing, so the compiler leaves it out."""
    return _FOUR(), lambda *_: _VECTOR([-0.0] * N_SIDES)


@instruction
def load(_: Any, rows: Any, row: Any) -> Any:
    """A row of an array whose last axis has length 4, counting over all the other axes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row(context, builder, signature, args), align=8, typ=_VECTOR)

    return _FOUR(rows, types.int64), generate


@instruction
def store(_: Any, rows: Any, row: Any, four: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row(context, builder, signature, args), align=8)

    return types.void(rows, types.int64, _FOUR), generate


@instruction
def plus(_: Any, total: Any, factor: Any, four: Any) -> Any:
    """`total + factor * four`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        spread = _packed(builder, [args[1]] * N_SIDES)
        return builder.fadd(args[0], builder.fmul(spread, args[2], flags=["contract"]), flags=["contract"])

    return _FOUR(_FOUR, types.float64, _FOUR), generate
