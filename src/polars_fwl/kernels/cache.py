"""Compiled kernels on disk.

numba's own cache will not do. It stamps a kernel with its own file only, so after an upgrade it would
keep running old copies of the subroutines; and it has no checksum, so it would run damaged machine code.
Here a folder belongs to one version of all the kernels' source on one platform, and a file starts with
the checksum of the rest. Whatever goes wrong costs a compile.
"""

import hashlib
import importlib.resources
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numba

_PREFIX = "polars-fwl-"
_IN_PACKAGE = Path(__file__).parent / "__pycache__"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Machines that share an installation have a folder each, so another platform's is kept for a while.
_KEEP_SECONDS = 30 * 24 * 3600


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _source_digest() -> str | None:
    """It identifies the source of all the kernels. None if that cannot be read, as in a frozen program."""
    try:
        files = sorted(importlib.resources.files(__package__).iterdir(), key=lambda file: file.name)
        sources = [file.read_bytes() for file in files if file.name.endswith((".py", ".pyc"))]
    except OSError:
        return None
    return _digest(b"\0".join(sources)) if sources else None


_SOURCE_AT_IMPORT = _source_digest()


def folders_for(platform: str) -> list[Path]:
    """Where kernels for a platform may lie, in order of preference."""
    if _SOURCE_AT_IMPORT is None or _source_digest() != _SOURCE_AT_IMPORT:
        return []  # A process that was upgraded while it ran may hold a mix of two versions.
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR).absolute()]
    else:
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        roots = [_IN_PACKAGE, Path(user_cache, "numba")]
    name = f"{_PREFIX}{_SOURCE_AT_IMPORT}-{_digest(platform.encode())}"
    return [root / name for root in roots if root.is_absolute()]  # For a user with no home, "~" stays.


def read(folders: list[Path], kernel_name: str) -> bytes | None:
    """What was stored for a kernel, from the first folder that has it intact."""
    for folder in folders:
        path = folder / f"{kernel_name}.kernel"
        with suppress(OSError):
            stored = path.read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(path, payload):
                return payload
    return None


def write(folders: list[Path], kernel_name: str, payload: bytes) -> None:
    """Store a kernel in the first folder that takes it, if any does."""
    for folder in folders:
        path = folder / f"{kernel_name}.kernel"
        with suppress(OSError):
            _create(folder)
            _write_whole(path, _checksum(path, payload) + payload)
            return


def first_writable(folders: list[Path]) -> Path | None:
    for folder in folders:
        with suppress(OSError):
            _create(folder)
            if os.access(folder, os.W_OK):
                return folder
    return None


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the names too, so that a file cannot pass for another kernel's or another version's."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


def _create(folder: Path) -> None:
    if folder.is_dir():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if folder.parent == _IN_PACKAGE:  # Any other place may serve other installations.
        _remove_stale_folders()


def _remove_stale_folders() -> None:
    """Installers leave `__pycache__` in place on an upgrade."""
    for folder in _IN_PACKAGE.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            has_this_source = folder.name.startswith(f"{_PREFIX}{_SOURCE_AT_IMPORT}-")
            if not has_this_source or time.time() - folder.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(folder)


def _write_whole(path: Path, data: bytes) -> None:
    """Other processes see all of the file or none."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
