"""The zip that holds a fit: its members, its version and its checksum."""

import hashlib
import io
import zipfile
import zlib

from polars_fwl.errors import DataError
from polars_fwl.storage.records import Damaged, Record, json_bytes, require
from polars_fwl.version import __version__

FORMAT = "polars-fwl fit"
VERSION = 1
HEADER = "format.json"
SIGNATURE = b"PK\x03\x04"  # How a zip begins.
# Members are written as they are. If another tool has deflated them, they may unpack to this many times
# the size of the file, plus the spare bytes.
MAX_EXPANSION = 20
SPARE_BYTES = 1_000_000

type Members = dict[str, bytes]  # By name.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)


def pack(members: Members) -> bytes:
    """The same members always give the same bytes, since no time is written."""
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__, "sha256": checksum(members)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in {HEADER: json_bytes(header), **members}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16  # Its permissions, if it is extracted.
            archive.writestr(entry, data)
    return buffer.getvalue()


def checksum(members: Members) -> str:
    """The zip's own checksums miss a member that was lost or renamed, and any tool that edits renews them."""
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(f"{name}\n{len(members[name])}\n".encode())
        digest.update(members[name])
    return digest.hexdigest()


def unpack(data: bytes, shown: str) -> Members:
    """The members of a file that is whole, and that this release can read. `shown` names it in errors."""
    require(data, "it is empty")
    if not SIGNATURE.startswith(data[: len(SIGNATURE)]):
        raise _foreign(shown)
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _BAD_ZIP:
        raise Damaged("it is cut short, or its list of members is broken") from None
    entries = {entry.filename: entry for entry in archive.infolist() if not entry.filename.endswith("/")}
    if HEADER not in entries:
        raise _foreign(shown)
    room = MAX_EXPANSION * len(data) + SPARE_BYTES
    header = _read_header(archive, entries.pop(HEADER), shown)
    require(
        sum(entry.file_size for entry in entries.values()) <= room, "it unpacks to far more than its size"
    )
    members = {name: _read_member(archive, entry) for name, entry in entries.items()}
    require(header.get("sha256", str) == checksum(members), "its contents differ from those that were saved")
    return members


def _read_header(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, shown: str) -> Record:
    """Every version will have this member, with these two fields, whatever else changes."""
    require(entry.file_size <= SPARE_BYTES, f"{HEADER} is too long")
    header = Record.parse(_read_member(archive, entry), HEADER)
    if header.optional("format") != FORMAT:
        raise _foreign(shown)
    version = header.get("version", int)
    if version > VERSION:
        raise DataError(
            f"{shown} is from a newer polars-fwl. It has format {version}, and polars-fwl {__version__} "
            f"reads formats up to {VERSION}. Upgrade polars-fwl."
        )
    require(version >= 1, f"there is no format {version}")
    return header


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    is_bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_bounded, f"{entry.filename!r} is compressed by an unknown method")
    try:
        with archive.open(entry) as member:
            return member.read(entry.file_size)  # With no size, it would inflate all before it counts.
    except _BAD_ZIP:
        raise Damaged(f"{entry.filename!r} cannot be read") from None


def _foreign(shown: str) -> DataError:
    return DataError(f"{shown} is not a saved fit. fwl.load reads only what Fit.save writes.")
