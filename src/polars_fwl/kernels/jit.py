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

from polars_fwl.kernels.cache import KernelCache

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
    dispatcher._cache = KernelCache(f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}")
    dispatcher.compile(tuple(_SCALARS.get(hint) or get_args(hint)[1] for hint in hints))
    dispatcher.disable_compile()
    return dispatcher


class _LeftToCallers(Compiler):  # type: ignore[misc]
    """Neither optimises a function nor makes machine code of it: each kernel does that for its own copy.

    This saves a fifth of the compile time. And loops vectorised for any length would not unroll.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        finalize = library._finalize_final_module

        def finalize_without_code() -> None:
            library._finalized = True
            library._get_module_for_linking()  # Keeps the copy for callers.
            for defined in library.get_defined_functions():
                defined.linkage = "available_externally"
            finalize()

        library._optimize_final_module, library._finalize_final_module = lambda: None, finalize_without_code
        return super().compile_extra(function)


def _internal(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    options = {**_OPTIONS, "_nrt": False, "fastmath": False, **options}
    dispatcher = numba.njit(**options, no_cpython_wrapper=True, pipeline_class=_LeftToCallers)(function)
    typer = dispatcher.get_call_template  # It would compile the function again for each constant argument.
    dispatcher.get_call_template = lambda args, named: typer(tuple(map(types.unliteral, args)), named)
    return cast("Callable[P, R]", dispatcher)


def subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """A function that only kernels call."""
    return _internal(function)


def allocator(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that returns a new array."""
    return _internal(function, _nrt=True)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that is copied into its callers, where constant arguments unroll its loops."""
    return _internal(function, forceinline=True)


def reduction(function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine whose sums may be reordered, which lets them use vector instructions."""
    return _internal(function, fastmath={"reassoc", "contract"})


# An unsigned index skips the test for wrapping around from the end.
at = np.uintp
