"""The few machine instructions that numba lacks, and memory laid out for the cache."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from polars_fwl.kernels import allocation
from polars_fwl.kernels.jit import Floats, Ints, allocator, inlined

WORD_BYTES = 8  # Of a Float64, an Int64 or an address.
LINE_BYTES = 64  # Of a cache line.
LINE_WORDS = LINE_BYTES // WORD_BYTES
REGISTER_FLOATS = 32

type Room = tuple[Floats, Ints]  # For a row's numbers and its columns' addresses: arrays, or `registers`.


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A function of kernels that is defined by the machine instructions it stands for."""
    return cast("Callable[..., Any]", intrinsic(definition))


@instruction
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """The memory at an integer address, as elements of `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@instruction
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    number = types.float64
    return number(number, number, number), lambda _, builder, __, args: builder.fma(*args)


@instruction
def address_of(_: Any, array: Any) -> Any:
    """Where an array's elements start."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))

    return types.int64(array), generate


@instruction
def registers(_: Any, dtype: Any) -> Any:
    """Room for eight numbers. Indexed only by constants, they never touch memory."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(dtype.instance_type), 8)

    return types.CPointer(dtype.instance_type)(dtype), generate


@instruction
def vector_in_registers(_: Any) -> Any:
    """The same for REGISTER_FLOATS floats, as an array. It must not outlive the function that asks for it."""
    result = types.Array(types.float64, 1, "C")

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.DoubleType(), REGISTER_FLOATS)
        length, stride = (ir.IntType(64)(count) for count in (REGISTER_FLOATS, WORD_BYTES))
        array = context.make_array(result)(context, builder)
        context.populate_array(
            array, data=memory, shape=[length], strides=[stride], itemsize=stride, meminfo=None
        )
        return array._getvalue()

    return result(), generate


def _prefetch(locality: int) -> Callable[..., Any]:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> None:
        word = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(
            function, [builder.inttoptr(args[0], cgutils.voidptr_t), word(0), word(locality), word(1)]
        )

    return instruction(lambda _, address: (types.void(types.int64), generate))


# Start loading an address, which need not be valid, into the first or the second level of cache.
prefetch_near, prefetch_far = _prefetch(3), _prefetch(2)


@inlined
def floats_at(address: int) -> Floats:
    return pointer(address, np.float64)  # type: ignore[no-any-return]


@inlined
def prefetch_row(table: np.ndarray, row: int, lines: int) -> None:
    """Ask for the first cache lines of a row of a table."""
    for line in range(lines):
        prefetch_near(address_of(table) + row * table.strides[0] + LINE_BYTES * line)


@allocator
def new_zeros(rows: int, columns: int) -> Floats:
    """`aligned_zeros` for kernels. Each way to allocate compiles anew, so the common ones share this."""
    memory = np.empty(rows * columns + LINE_WORDS)
    for i in range(len(memory)):
        memory[i] = 0.0
    first = -address_of(memory) % LINE_BYTES // WORD_BYTES
    return memory[first : first + rows * columns].reshape((rows, columns))


def aligned_zeros(rows: int, columns: int) -> Floats:
    """A table on cache lines of its own: small rows do not straddle two, and threads share none."""
    margin = 2 * LINE_WORDS  # Processors fetch lines in pairs.
    if rows == 1:
        return np.zeros(columns + margin)[None, :columns]
    memory = allocation.zeros(rows * columns + 3 * margin)
    first = margin + -memory.ctypes.data % LINE_BYTES // WORD_BYTES
    return memory[first : first + rows * columns].reshape(rows, columns)
