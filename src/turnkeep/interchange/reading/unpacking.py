"""Undoes compression and text encodings, with a bound on the output."""

import base64
import binascii
import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import zstandard

from turnkeep.model import limits
from turnkeep.model.charsets import encoding_of
from turnkeep.model.errors import InvalidInput, LimitExceeded

Unpacker = Callable[[IO[bytes]], Iterator[bytes]]

_CHUNK = 2**18
# A zstd block takes 4 bytes or more and gives at most 128 KiB, so a step this long gives at most 64 MiB.
_ZSTD_STEP = 2048
_BROKEN = (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile)


def unpacker_for(head: bytes) -> Unpacker | None:
    """What removes the outermost layer of a file that starts with `head`, if it has one."""
    if head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":
        return _unzstd
    if head.startswith(b"\x1f\x8b"):
        return lambda file: _chunks(gzip.GzipFile(fileobj=file, mode="rb"))
    if head.startswith(b"BZh"):
        return lambda file: _chunks(bz2.BZ2File(file))
    if head.startswith(b"\xfd7zXZ"):
        return lambda file: _chunks(lzma.LZMAFile(file))
    if head.startswith(b"PK\x03\x04"):
        return _unzip
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"KLUv/"):  # zstd in base64: a Zed clipboard
        return _unbase64
    # Lines of UTF-16 or UTF-32 cannot be told apart as bytes. A mere run of NULs is a crash's doing.
    if 0 in head[:4] and b"{" in head and b"\0" * 6 not in head and b'{"' not in head:
        return lambda file: _to_utf8(file, encoding_of(head))
    return None


def unpack(unpacker: Unpacker, file: IO[bytes], output: IO[bytes]) -> str | None:
    """Write what can be unpacked to `output`. Returns the reason if that was not all of it."""
    # Measuring first keeps a bomb off the disk.
    size, problem = 0, None
    try:
        for chunk in unpacker(file):
            size = _within_limit(size + len(chunk))
    except _BROKEN as error:
        problem = f"the packed data is cut off or damaged after {size:,} bytes ({error})"
    file.seek(0)
    chunks = unpacker(file)
    while size > 0:
        size -= output.write(next(chunks))
    return problem


def decompress_zstd(data: bytes) -> bytes:
    """The content of zstd frames, which need not state their size. Raises `ValueError` if they are broken."""
    chunks, size = [], 0
    try:
        for chunk in _unzstd(io.BytesIO(data)):
            size = _within_limit(size + len(chunk), limits.MAX_MESSAGE_BYTES)
            chunks.append(chunk)
    except _BROKEN as error:
        raise ValueError(f"its zstd data is cut off or damaged ({error})") from error
    return b"".join(chunks)


def _within_limit(size: int, limit: int | None = None) -> int:
    limit = limit or limits.MAX_DECOMPRESSED_BYTES
    if size > limit:
        raise LimitExceeded(
            f"it decompresses to over {limit // 2**20:,} MiB; if you trust it, unpack it yourself first"
        )
    return size


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    # read1 hands over what precedes a break; read would lose it.
    while chunk := stream.read1(_CHUNK):
        yield chunk


def _unzstd(file: IO[bytes]) -> Iterator[bytes]:
    frame = None
    while data := file.read(_ZSTD_STEP):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError("the last frame does not end")


def _unzip(file: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
        # An account's export has its conversations in one file, or in several numbered ones.
        chats = [m for m in members if re.fullmatch(r"(.*/)?conversations(-\d+)?\.json", m.filename)]
        if len(members) != 1 and not chats:
            raise InvalidInput(
                f"it is a zip archive of {len(members)} files; unpack it and import the folder"
            )
        for info in chats or members:
            try:
                member = archive.open(info)
            except (RuntimeError, NotImplementedError) as error:
                raise InvalidInput(f"its zip archive cannot be opened ({error}); unpack it first") from error
            while chunk := member.read(_CHUNK):
                yield chunk
            yield b"\n" * (len(chats) > 1)


def _unbase64(file: IO[bytes]) -> Iterator[bytes]:
    try:
        yield base64.b64decode(file.read() + b"==")
    except binascii.Error as error:
        raise EOFError(error) from error


def _to_utf8(file: IO[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        while chunk := file.read(_CHUNK):
            yield decoder.decode(chunk).encode("utf-8", "surrogatepass")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise EOFError(f"it is not valid {encoding}") from error
