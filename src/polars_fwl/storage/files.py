"""Bytes to and from a path or a binary file."""

import contextlib
import io
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any

from polars_fwl.errors import ArgumentError, kind_of_value

type File = str | os.PathLike[str] | IO[bytes]


def write_file(file: File, data: bytes) -> None:
    if isinstance(file, str | os.PathLike):
        _replace(_as_path(file), data)
        return
    _check_binary(file, "write")
    rest = memoryview(data)
    while isinstance(file, io.RawIOBase) and rest:  # Without a buffer, a file may take only some.
        rest = rest[file.write(rest) :]
    if rest:
        file.write(data)


def read_file(file: File, signature: bytes) -> bytes:
    """All of it; or of a path, only the first bytes if they differ from the signature."""
    if not isinstance(file, str | os.PathLike):
        _check_binary(file, "read")
        return file.read()
    with _as_path(file).open("rb") as opened:
        start = opened.read(len(signature))
        return start + opened.read() if start == signature else start


def name_of(file: File) -> str:
    """For the start of a sentence."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return f"The file {name!r}" if isinstance(name, str) else "The file"


def _replace(path: Path, data: bytes) -> None:
    """Write beside the path and then rename, so that a reader, or a crash, sees the old file or the new."""
    if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
        path.write_bytes(data)
        return
    path = path.resolve()  # So must a link.
    draft = path.with_name(f".fwl-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as opened:
            with contextlib.suppress(OSError):  # There is no old file, or the disk keeps no permissions.
                shutil.copymode(path, draft)
            opened.write(data)
            opened.flush()
            os.fsync(opened.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # The draft's name would mean nothing to the caller.
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _as_path(file: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(file):
        raise ArgumentError(
            f"{os.fspath(file)!r} is not a local path. Open it as a binary file, as fsspec.open does, "
            "and pass that."
        )
    return Path(file).expanduser()


def _check_binary(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise ArgumentError(f'A saved fit is binary, but the file is open for text. Use mode "{method[0]}b".')
    if not hasattr(file, method):
        remedy = " Wrap bytes in io.BytesIO." if isinstance(file, bytes) else ""
        raise ArgumentError(f"file takes a path or a binary file, not {kind_of_value(file)}.{remedy}")
