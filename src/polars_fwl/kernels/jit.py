"""numba's settings, and the array types of kernels."""

import functools
import threading
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_args

import numba
import numpy as np
from numba import types
from numba.core.compiler import Compiler
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def _array(dtype: Any, dimensions: int, *, written: bool = False) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=not written)


# A kernel's annotations are its one compiled signature, so no input compiles it a second time.
Vector = Annotated[Floats, _array(types.float64, 1)]
Matrix = Annotated[Floats, _array(types.float64, 2)]
Stack = Annotated[Floats, _array(types.float64, 3)]
Codes = Annotated[Ints, _array(types.int64, 1)]
Specs = Annotated[Ints, _array(types.int64, 2)]
Indices = Annotated[NDArray[np.int32], _array(types.int32, 1)]
IndexMatrix = Annotated[NDArray[np.int32], _array(types.int32, 2)]
Mask = Annotated[Flags, _array(types.boolean, 1)]
OutVector = Annotated[Floats, _array(types.float64, 1, written=True)]
OutMatrix = Annotated[Floats, _array(types.float64, 2, written=True)]
OutStack = Annotated[Floats, _array(types.float64, 3, written=True)]
OutCodes = Annotated[Ints, _array(types.int64, 1, written=True)]
OutCodeMatrix = Annotated[Ints, _array(types.int64, 2, written=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Views are counted by atomic operations, so `_nrt` is off wherever nothing is allocated.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILING = threading.Lock()


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """An entry point from Python, compiled on first use and cached on disk."""
    compiled = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal compiled
        if compiled is None:
            with _COMPILING:
                compiled = compiled or _compile(function)
        return cast("R", compiled(*args, **kwargs))

    return call


def _compile(function: Callable[..., Any]) -> Any:
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    allocates = not {"empty", "zeros", "ones", "copy", "new_zeros"}.isdisjoint(function.__code__.co_names)
    dispatcher = numba.njit(**_OPTIONS, _nrt=allocates)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        dispatcher = numba.njit(**_OPTIONS, _nrt=allocates)(function)
    dispatcher.compile(tuple(_SCALARS.get(hint) or get_args(hint)[1] for hint in hints))
    dispatcher.disable_compile()
    return dispatcher


class _LeftToCallers(Compiler):  # type: ignore[misc]
    """Leaves a function's loops as written. Once vectorised for any length, they would not unroll."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library._optimize_functions = library._optimize_final_module = lambda *_: None
        return super().compile_extra(function)


def _internal(
    allocates: bool = False, per_constant: bool = False, **options: Any
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        dispatcher = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=allocates, **options)(function)
        if not per_constant:  # numba would compile it again for each constant argument.
            typer = dispatcher.get_call_template
            dispatcher.get_call_template = lambda args, named: typer(tuple(map(types.unliteral, args)), named)
        return cast("Callable[P, R]", dispatcher)

    return decorate


def subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """A function that only kernels call."""
    return _internal(fastmath=False)(function)


def allocator(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that returns a new array."""
    return _internal(allocates=True)(function)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that is copied into its callers, where constant arguments unroll its loops."""
    return _internal(fastmath=False, forceinline=True, per_constant=True)(function)


def template(function: Callable[P, R]) -> Callable[P, R]:
    """`inlined`, for a loop that is used with many constants. numba compiles it only once."""
    return _internal(fastmath=False, forceinline=True, pipeline_class=_LeftToCallers)(function)


def reduction(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine whose sums may be reordered, which lets them use vector instructions."""
    return _internal(fastmath={"reassoc", "contract"})(function)


# An unsigned index skips the test for wrapping around from the end.
at = np.uintp
