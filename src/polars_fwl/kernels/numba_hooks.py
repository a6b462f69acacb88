"""Compiling and caching, which rest on numba's private interfaces.

Each hook only saves time. Where one is gone, kernels are compiled without it, and a warning says so.
Where one has changed so that compiling fails, the error names the version of numba.
The architecture page lists them.
"""

import functools
import importlib.machinery
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core.compiler import Compiler
from numba.core.errors import NumbaError

from polars_fwl.errors import FwlError, warn
from polars_fwl.kernels import cache
from polars_fwl.terminal import is_watched

_PUBLIC_OPTIONS = {"nogil", "error_model", "fastmath"}
_LIBRARY_HOOKS = ("_optimize_final_module", "_finalize_final_module", "_get_module_for_linking", "_finalized")
_REMEDY = "Upgrade polars-fwl, or install an earlier numba."

# What has been found missing. A warning raised inside numba's compiler would be caught and repeated there.
_missing: set[str] = set()
_reported: set[str] = set()


def compile_kernel(function: Callable[..., Any], name: str, signature: Any, **options: Any) -> Any:
    """A dispatcher with this one signature, loaded from the disk or else compiled and stored there."""
    if numba.config.DISABLE_JIT:
        raise FwlError("polars-fwl's kernels run only when compiled. Unset NUMBA_DISABLE_JIT.")
    try:
        dispatcher = numba.njit(**_known(options))(function)
        disk = dispatcher._cache = _DiskCache(name)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    except NumbaError:
        raise  # A fault in the kernel, which numba explains.
    except (AttributeError, ImportError, LookupError, TypeError) as error:
        raise FwlError(f"numba {numba.__version__} could not compile {name}: {error!r}. {_REMEDY}") from error
    if not disk.was_consulted:
        _missing.add("Dispatcher._cache")
    _report_missing()
    return dispatcher


def subroutine_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """A function that is compiled as part of each kernel that calls it."""
    dispatcher = numba.njit(**_known(options), pipeline_class=_LeftToCallers)(function)
    typer = getattr(dispatcher, "get_call_template", None)
    if typer is None:
        _missing.add("Dispatcher.get_call_template")
    else:
        dispatcher.get_call_template = lambda args, named: typer(tuple(map(types.unliteral, args)), named)
    return dispatcher


def cache_folders() -> list[Path]:
    """The folders for kernels that were compiled as this process would compile them."""
    try:
        from numba.core.registry import cpu_target

        processor = cpu_target.target_context.codegen().magic_tuple()
    except AttributeError, ImportError, TypeError:
        _missing.add("magic_tuple")
        return []
    python = importlib.machinery.EXTENSION_SUFFIXES[0]
    versions = (python, numba.__version__, llvmlite.__version__, np.__version__)
    names = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML")
    settings = [getattr(numba.config, name, None) for name in names]
    return cache.folders_for(repr((processor, versions, settings)))


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """The options that this numba has."""
    try:
        from numba.core.cpu import CPUTargetOptions

        unknown = options.keys() - _PUBLIC_OPTIONS - set(dir(CPUTargetOptions))
    except ImportError:
        unknown = options.keys() - _PUBLIC_OPTIONS
    _missing.update(unknown)
    return {name: value for name, value in options.items() if name not in unknown}


def _report_missing() -> None:
    if names := sorted(_missing - _reported):
        _reported.update(names)
        warn(
            f"numba {numba.__version__} has changed {', '.join(names)}. Results are the same, but "
            f"polars-fwl is slower to start or to run. {_REMEDY}"
        )


class _LeftToCallers(Compiler):  # type: ignore[misc]
    """Neither optimises a function nor makes machine code of it: each kernel does that for its own copy.

    This saves a fifth of the compile time. And loops vectorised for any length would not unroll.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        if absent := [hook for hook in _LIBRARY_HOOKS if not hasattr(library, hook)]:
            _missing.update(absent)
            return super().compile_extra(function)
        finalize = library._finalize_final_module

        def finalize_without_code() -> None:
            library._finalized = True
            library._get_module_for_linking()  # Keeps the copy for callers.
            for defined in library.get_defined_functions():
                defined.linkage = "available_externally"
            finalize()

        library._optimize_final_module = lambda: None
        library._finalize_final_module = finalize_without_code
        self.state.library = library
        return super().compile_extra(function)


class _DiskCache:
    """Stands in for the cache of one dispatcher, which has one signature."""

    def __init__(self, kernel_name: str) -> None:
        self.kernel_name = kernel_name
        self.was_consulted = False

    def load_overload(self, _signature: Any, context: Any) -> Any:
        """The compiled kernel, or None to have numba compile it."""
        self.was_consulted = True
        payload = cache.read(cache_folders(), self.kernel_name)
        if payload is not None:
            try:
                from numba.core.compiler import CompileResult
                from numba.core.runtime import rtsys

                # Kernels need only numba's allocator. Its own cache loads the whole compiler here.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(payload))
            except Exception:
                _missing.add("CompileResult._rebuild")
        _announce_compiling()
        return None

    def save_overload(self, _signature: Any, compiled: Any) -> None:
        try:
            from numba.core.serialize import dumps

            payload = dumps(compiled._reduce())
        except Exception:
            _missing.add("CompileResult._reduce")
        else:
            cache.write(cache_folders(), self.kernel_name, payload)


@functools.cache
def _announce_compiling() -> None:
    if is_watched():
        print("polars-fwl is compiling for this machine. It does so once for each feature.", file=sys.stderr)
