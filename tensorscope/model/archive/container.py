"""Named members in a ZIP archive, under a manifest and within limits."""

import io
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tensorscope.errors import UsageError
from tensorscope.model.units import format_bytes

FORMAT = "tensorscope snapshot"
# It rises only when an older reader would give wrong answers. Additions are ignored instead.
VERSION = 1
MANIFEST = "tensorscope.json"

MOST_FILE_BYTES = 250_000_000
MOST_EXPANDED_BYTES = 1_000_000_000
# Parsed JSON can take twenty times the memory of its text.
MOST_JSON_BYTES = 100_000_000
_MOST_DIRECTORY_BYTES = 100_000

_ZIP_START = b"PK\x03\x04"
_FIRST_NAME_OFFSET = 30
_ZIP_END = b"PK\x05\x06"
_END_RECORD = struct.Struct("<12xI6x")  # with the size of the directory
_LONGEST_COMMENT = 65535
_FOREIGN = "is not a tensorscope snapshot"
# What zipfile raises for a damaged header or stream.
_ZIP_ERRORS = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, struct.error, zlib.error)


class UnreadableError(Exception):
    """The message continues a sentence that starts with the file's name."""


def pack(members: Mapping[str, bytes]) -> bytes:
    """Equal members give equal bytes. What `unpack` would refuse is not packed."""
    manifest = json.dumps({"format": FORMAT, "version": VERSION}).encode()
    stream = io.BytesIO()
    try:
        _limit_members({MANIFEST: len(manifest)} | {name: len(members[name]) for name in members})
        with ZipFile(stream, "w") as archive:
            archive.writestr(ZipInfo(MANIFEST), manifest)
            for name, content in members.items():
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, compresslevel=1)
        _limit("it is", stream.tell(), MOST_FILE_BYTES)
    except UnreadableError as error:
        raise UsageError(f"The snapshot {error}.") from None
    return stream.getvalue()


def unpack(file: BinaryIO) -> dict[str, bytes]:
    """Raises UnreadableError, or ValueError for a file that is ours but corrupt."""
    _inspect_ends(file)
    try:
        with ZipFile(file) as archive:
            entries = {entry.filename: entry for entry in archive.infolist()}
            if MANIFEST not in entries:
                raise _without_manifest(file)
            _limit_members({name: entry.file_size for name, entry in entries.items()})
            _check_manifest(parse_json(_expand(archive, entries.pop(MANIFEST)), MANIFEST))
            return {name: _expand(archive, entry) for name, entry in entries.items()}
    except _ZIP_ERRORS as error:
        reason = str(error).partition("\n")[0][:100].rstrip(".")
        raise ValueError(reason or "a member ends early") from None


def parse_json(content: bytes, name: str) -> dict[str, Any]:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise ValueError(f"{name} is not a JSON object")
    return data


def _inspect_ends(file: BinaryIO) -> None:
    """Refuse what can be refused before zipfile reads a directory of any length."""
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise UnreadableError("is empty")
    _limit("it is", size, MOST_FILE_BYTES)
    if not _ZIP_START.startswith(_read_at(file, 0, len(_ZIP_START))):
        raise UnreadableError(_FOREIGN)
    longest = _END_RECORD.size + _LONGEST_COMMENT
    tail = _read_at(file, max(size - longest, 0), longest)
    end = tail.rfind(_ZIP_END)
    if not 0 <= end <= len(tail) - _END_RECORD.size:
        raise UnreadableError("is truncated" if _starts_like_ours(file) else _FOREIGN)
    if _END_RECORD.unpack_from(tail, end)[0] > _MOST_DIRECTORY_BYTES:
        raise _without_manifest(file)


def _without_manifest(file: BinaryIO) -> Exception:
    if _starts_like_ours(file):
        return ValueError("its list of members is damaged")
    return UnreadableError(f"is a ZIP archive, but {_FOREIGN.removeprefix('is ')}")


def _starts_like_ours(file: BinaryIO) -> bool:
    return MANIFEST.encode().startswith(_read_at(file, _FIRST_NAME_OFFSET, len(MANIFEST)))


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _check_manifest(manifest: Mapping[str, Any]) -> None:
    if manifest.get("format") != FORMAT:
        raise UnreadableError(_FOREIGN)
    version = manifest.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("its manifest has no version")
    if version > VERSION:
        raise UnreadableError(
            f"is from a newer tensorscope (format version {version}; this one reads up to "
            f"{VERSION}), so upgrade to open it"
        )


def _expand(archive: ZipFile, entry: ZipInfo) -> bytes:
    # The other methods expand without bound, whatever size is asked for.
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError("a member is compressed by an unknown method")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # the size caps it; the end checks the checksum


def _limit_members(sizes: Mapping[str, int]) -> None:
    _limit("it expands to", sum(sizes.values()), MOST_EXPANDED_BYTES)
    json_bytes = sum(size for name, size in sizes.items() if name.endswith(".json"))
    _limit("its JSON expands to", json_bytes, MOST_JSON_BYTES)


def _limit(what: str, nbytes: int, most: int) -> None:
    if nbytes > most:
        raise UnreadableError(
            f"is too large: {what} {format_bytes(nbytes)}, and the limit is {format_bytes(most)}"
        )
