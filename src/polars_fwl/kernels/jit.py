"""The decorators and array types with which kernels are written."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, cast, get_args

import numpy as np
from numba import types
from numpy.typing import NDArray

from polars_fwl.kernels.numba_hooks import compile_kernel, subroutine_dispatcher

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
CodeMatrix = Specs
Indices = Annotated[NDArray[np.int32], _array(types.int32, 1)]
IndexMatrix = Annotated[NDArray[np.int32], _array(types.int32, 2)]
Mask = Annotated[Flags, _array(types.boolean, 1)]
OutVector = Annotated[Floats, _array(types.float64, 1, written=True)]
OutMatrix = Annotated[Floats, _array(types.float64, 2, written=True)]
OutStack = Annotated[Floats, _array(types.float64, 3, written=True)]
OutCodes = Annotated[Ints, _array(types.int64, 1, written=True)]
OutCodeMatrix = Annotated[Ints, _array(types.int64, 2, written=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Views are counted by atomic operations, so counting (`_nrt`) is off in a kernel that calls none of these.
_ALLOCATORS = {"empty", "zeros", "ones", "copy", "new_zeros"}
_COMPILING = threading.Lock()


def _numba_type(hint: Any) -> Any:
    """Of a scalar, one of the arrays above, or a NamedTuple of such things."""
    if isinstance(hint, type) and issubclass(hint, tuple):
        # numba converts no field of a named tuple, so its arrays must all be given as writable ones.
        fields = map(_numba_type, hint.__annotations__.values())
        writable = [each.copy(readonly=False) if isinstance(each, types.Array) else each for each in fields]
        return types.BaseTuple.from_types(writable, hint)
    return _SCALARS.get(hint) or get_args(hint)[1]


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        module = self.function.__module__.rpartition(".")[2]
        return f"{module}.{self.function.__qualname__}"

    def compile(self) -> Any:
        """The machine code, from the disk if it is there."""
        hints = [hint for name, hint in self.function.__annotations__.items() if name != "return"]
        signature = tuple(map(_numba_type, hints))
        allocates = not _ALLOCATORS.isdisjoint(self.function.__code__.co_names)
        return compile_kernel(self.function, self.name, signature, **_OPTIONS, _nrt=allocates)


KERNELS: list[Kernel] = []  # Those of the modules imported so far.


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """An entry point from Python, compiled on first use and cached on disk.

    A factory of kernels makes all its variants at import, so that `precompile` finds them, and gives
    each a `__qualname__` of its own, which names its file and its symbols.
    """
    source = Kernel(function)
    KERNELS.append(source)
    compiled = None

    def load() -> Any:
        nonlocal compiled
        with _COMPILING:
            compiled = compiled or source.compile()
        return compiled

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        machine_code = compiled or _sheltered(load)
        return cast("R", machine_code(*args, **kwargs))

    return call


def _sheltered[R](work: Callable[[], R]) -> R:
    """Keep Ctrl-C out of numba, which it can leave unusable or crash. It ends only the wait for the work."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    helper = ThreadPoolExecutor(1, thread_name_prefix="polars-fwl-compiler")
    try:
        done = helper.submit(work)
    except RuntimeError:  # No thread can start, as when the interpreter is ending.
        return work()
    finally:
        helper.shutdown(wait=False)
    return done.result()


def _internal[**P, R](function: Callable[P, R], **options: Any) -> Callable[P, R]:
    options = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False, "fastmath": False, **options}
    return cast("Callable[P, R]", subroutine_dispatcher(function, **options))


def subroutine[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A function that only kernels call."""
    return _internal(function)


def allocator[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that returns a new array."""
    return _internal(function, _nrt=True)


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine that is copied into its callers, where constant arguments unroll its loops."""
    return _internal(function, forceinline=True)


def reduction[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A subroutine whose sums may be reordered, which lets them use vector instructions."""
    return _internal(function, fastmath={"reassoc", "contract"})


# An unsigned index skips the test for wrapping around from the end.
at = np.uintp
