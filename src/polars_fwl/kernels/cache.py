"""Compiled kernels on disk.

numba's own cache will not do. It stamps a kernel with its own file only, so after an upgrade it would
keep running old copies of the subroutines; and it has no checksum, so it would run damaged machine code.
Here a folder belongs to one version of all the kernels' source on one platform, and a file starts with
the checksum of the rest. Whatever goes wrong costs a compile.
"""

import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

_KERNELS = Path(__file__).parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# Read at import, since the files may be upgraded under a running process.
_SOURCE = hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(_KERNELS.glob("*.py")))).hexdigest()


def cache_folders(codegen: Any) -> list[Path]:
    """Where kernels may lie, in order of preference."""
    versions = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
    options = (numba.config.BOUNDSCHECK, int(numba.config.OPT))
    key = repr((_SOURCE, versions, options, codegen.magic_tuple()))
    name = f"polars-fwl-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, name)]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_KERNELS / "__pycache__" / name, Path(user_cache, "numba", name)]


class KernelCache:
    """Stands in for the cache of one numba dispatcher, which has one signature."""

    def __init__(self, kernel_name: str) -> None:
        self.file_name = f"{kernel_name}.kernel"

    def load_overload(self, _signature: Any, context: Any) -> Any:
        """The compiled kernel, or None."""
        from numba.core.compiler import CompileResult

        for folder in cache_folders(context.codegen()):
            with suppress(OSError):
                stored = (folder / self.file_name).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == self._checksum(folder, payload):
                    context.refresh()
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, _signature: Any, compiled: Any) -> None:
        from numba.core.serialize import dumps

        payload = dumps(compiled._reduce())
        for folder in cache_folders(compiled.codegen):
            with suppress(OSError):
                _write_whole(folder / self.file_name, self._checksum(folder, payload) + payload)
                return

    def _checksum(self, folder: Path, payload: bytes) -> bytes:
        """It covers the path too, so that a file cannot pass for another."""
        return hashlib.sha256(f"{folder.name}/{self.file_name}".encode() + payload).digest()


def _write_whole(path: Path, data: bytes) -> None:
    """Other processes see all of the file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
