"""Payloads as bytes: one codec byte, a CRC-32, then MessagePack, compressed when that pays.

MessagePack refuses lone surrogates and integers beyond 64 bits. Values that hold them, or parts large
enough to be blobs, take a slower road on which those leaves become extension types.
"""

import hashlib
import threading
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
import zstandard
from msgspec.msgpack import Decoder, Encoder, Ext

from turnkeep.model.entries import Boundary, Entry, Note
from turnkeep.model.errors import InvalidInput, LimitExceeded, StorageError
from turnkeep.model.limits import MAX_DECOMPRESSED_BYTES, MAX_MESSAGE_BYTES
from turnkeep.model.messages import File, Message, Reasoning, Text, ToolCall, ToolResult
from turnkeep.storage.database import Database, Source, Transaction

T = TypeVar("T")
Place = str | int | bytes

_VERSION, _COMPRESSED, _ESCAPED = 0x10, 0x01, 0x02
_TEXT, _INTEGER, _PAIRS, _TEXT_BLOB, _BYTES_BLOB = range(1, 6)
_HEADER_BYTES = 5
_COMPRESS_FROM = 3000
# Text compresses better beside its neighbours in a segment, so only huge text becomes a blob.
_BLOB_BYTES_FROM, _BLOB_TEXT_FROM = 2048, 65536
_BIN_16 = 0xC5  # what MessagePack puts ahead of 256 to 65,535 bytes
_MAIN_FIELD: dict[type, str] = {
    Text: "text",
    Reasoning: "text",
    File: "data",
    ToolCall: "raw_arguments",
    ToolResult: "content",
}
MISSING_TEXT = "[This content is missing from the store.]"
# The kind of record by which a redaction tells a live writer what to leave out.
NOTICE = "redaction"


class Damaged(StorageError):
    """A payload does not match its checksum, or cannot be decoded."""

    code = "corrupt"

    def __init__(self, reason: str) -> None:
        super().__init__(f"a stored value is damaged ({reason}); run `turnkeep doctor`")
        self.reason = reason


class Escaped(msgspec.Struct, tag=127, array_like=True, gc=False):
    """Stands in a row for an entry that took the slow road."""

    body: bytes
    digests: list[bytes]
    is_note: bool


class Encoded(NamedTuple):
    payload: bytes
    blobs: dict[bytes, bytes]


class Filter(Protocol):
    def entry(self, entry: Entry) -> Entry: ...

    def stored(self, value: Any) -> Any: ...


class Codec:
    """All content passes through its namespace's codec on its way to a row. This one has no keys."""

    encrypts = False

    def __init__(self, namespace: str, filter: Filter | None = None) -> None:
        self.namespace, self.filter = namespace, filter

    def of(self, namespace: str) -> "Codec":
        """A new codec like this one."""
        return Codec(namespace, self.filter)

    def filtered(self, value: T) -> T:
        return self.filter.stored(value) if self.filter else value

    def on(self, db: Database) -> "Codec":
        """For another store that has the same data keys."""
        return Codec(self.namespace)

    def unlock(self, source: Source, log: int = 0) -> None:
        """Have the key that this log needs at hand, or raise "wrong_key"."""

    def claim(self, tx: Transaction, log: int = 0) -> None:
        """Before the first row of a new log, and before each of the namespace's own."""

    def encrypt(self, framed: bytes, log: int, *place: Place, findable: bool = False) -> bytes:
        """What to store at that place among the log's rows. If `findable`, it starts with `sought`."""
        return framed

    def decrypt(self, data: bytes, log: int, *place: Place) -> bytes:
        return data

    def sought(self, framed: bytes) -> bytes:
        return framed

    def title(self, text: str, log: int) -> str:
        return to_column(text)

    def title_from(self, column: str, log: int) -> str:
        return from_column(column)

    def sought_title(self, text: str) -> str:
        return to_column(text)

    def label(self, text: str) -> str:
        """Text that the database compares, so that equal texts are stored alike."""
        return to_column(text)

    def label_from(self, column: str) -> str:
        return from_column(column)

    def name(self, text: str) -> str:
        """A word of ours, which stays visible, and perhaps a colon and a label."""
        return to_column(text)

    def name_from(self, column: str) -> str:
        return from_column(column)

    def blob_name(self, digest: bytes) -> bytes:
        return digest

    def digest_from(self, name: bytes) -> bytes:
        return name

    def index_keys(self, keys: set[str]) -> set[str]:
        return keys

    def index_prefix(self, prefix: str) -> str | None:
        """What the keys of all words with this prefix start with. None if the index cannot help."""
        return prefix


_encode = Encoder().encode
_decode_entry = Decoder(Entry | Escaped).decode
_decode_entries = Decoder(list[Entry | Escaped]).decode
_split = Decoder(list[msgspec.Raw]).decode


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


def frame(body: bytes, *, seed: int = 0, compress_from: int = _COMPRESS_FROM, flags: int = 0) -> bytes:
    """Wrap `body`. The checksum covers `seed` too, so a row found in the wrong place fails it."""
    if len(body) >= compress_from and len(smaller := _zstd.compress(body)) < len(body):
        body, flags = smaller, flags | _COMPRESSED
    codec = _VERSION | flags
    return b"%c%b%b" % (codec, zlib.crc32(body, seed << 8 | codec).to_bytes(4), body)


def unframe(data: bytes, *, seed: int = 0) -> bytes | memoryview:
    if type(data) is not bytes or len(data) < _HEADER_BYTES:
        raise Damaged("truncated")
    codec, body = data[0], memoryview(data)[_HEADER_BYTES:]
    if zlib.crc32(body, seed << 8 | codec).to_bytes(4) != data[1:_HEADER_BYTES]:
        raise Damaged("checksum mismatch")
    if codec & ~(_COMPRESSED | _ESCAPED) != _VERSION:
        raise Damaged(f"codec {codec:#x} is unknown to this release")
    if not codec & _COMPRESSED:
        return body
    try:
        if not 0 <= zstandard.frame_content_size(body) <= MAX_DECOMPRESSED_BYTES:
            raise Damaged("it decompresses past the limit")
        return _zstd.decompress(body)
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from error


def pack(value: Any) -> bytes:
    """A framed payload for any struct or plain value that is not a log entry."""
    try:
        body, flags = _encode(value), 0
    except (UnicodeEncodeError, OverflowError):
        body, flags = _encode(_escape(_builtins(value), None)), _ESCAPED
    except (TypeError, RecursionError) as error:
        raise InvalidInput(f"this value cannot be stored ({error}); give plain JSON values") from None
    _check_size(len(body))
    return frame(body, flags=flags)


def unpack(data: bytes, kind: type[T]) -> T:
    body = unframe(data)
    try:
        if data[0] & _ESCAPED:
            return msgspec.convert(_unescape(body, {}), kind, builtin_types=(bytes,))
        return msgspec.msgpack.decode(body, type=kind)
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise Damaged(str(error)) from error


def encode_entry(entry: Entry) -> Encoded:
    """The unframed payload of one entry, and the blobs it names. Sets `Message.irregular` as needed."""
    blobs: dict[bytes, bytes] = {}
    if type(entry) is Message and type(entry.parts) is list:
        _check_size(_least_size(entry.parts))  # before encoding doubles the memory that it takes
    try:
        payload: bytes | None = _encode(entry)
    except (UnicodeEncodeError, OverflowError):
        payload = None
        message = entry.summary if isinstance(entry, Boundary) else entry
        if isinstance(message, Message):
            message.irregular = True
    except (TypeError, RecursionError) as error:
        raise InvalidInput(f"this value cannot be stored ({error}); give plain JSON values") from None
    if payload is not None:
        # Below the size of a text blob only bytes can be one, and they would bring their marker.
        if len(payload) < _BLOB_BYTES_FROM or (len(payload) < _BLOB_TEXT_FROM and _BIN_16 not in payload):
            return Encoded(payload, blobs)
        _check_size(len(payload))
        if len(payload) > 2**24:
            payload = None  # its memory is better spent on the blobs
    tree = _escape(_builtins(entry), blobs)
    if payload is None or blobs:
        payload = _encode(Escaped(_encode(tree), list(blobs), isinstance(entry, Note)))
        _check_size(len(payload) + sum(map(len, blobs.values())))
    return Encoded(payload, blobs)


def decode_own(encoded: Encoded) -> Entry:
    """The entry just as a later resume will see it. This also refuses one that could not be read back."""
    try:
        entry: Entry | Escaped = _decode_entry(encoded.payload)
        return resolve(entry, encoded.blobs) if isinstance(entry, Escaped) else entry
    except (msgspec.DecodeError, Damaged) as error:
        reason = error.reason if isinstance(error, Damaged) else error
        raise InvalidInput(f"a message or part has a field of the wrong type: {reason}") from None


def resolve(escaped: Escaped, blobs: Mapping[bytes, bytes]) -> Entry:
    """Decode a slow-road entry. Missing bytes come back as None, and missing text as a notice."""
    try:
        entry: Entry = msgspec.convert(_unescape(escaped.body, blobs), Entry, builtin_types=(bytes,))
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise Damaged(str(error)) from error
    return entry


def join_row(payloads: list[bytes], first: int) -> bytes:
    """One row holding the entries numbered from `first`. A row of several is a segment."""
    if len(payloads) == 1:
        return frame(b"\x91" + payloads[0], seed=first)
    header = b"\xdc" + len(payloads).to_bytes(2)
    return frame(b"".join([header, *payloads]), seed=first, compress_from=0)


def split_row(data: bytes, first: int) -> list[bytes]:
    """The payloads in a row, undecoded, so that what a newer release wrote survives repacking."""
    return _split_body(unframe(data, seed=first))


def _split_body(body: bytes | memoryview) -> list[bytes]:
    try:
        return [bytes(raw) for raw in _split(body)]
    except (msgspec.DecodeError, RecursionError) as error:
        raise Damaged(str(error)) from error


def decode_row(data: bytes, first: int) -> Sequence[Entry | Escaped | Damaged]:
    """The entries in a row. One that cannot be decoded does not take the others with it."""
    return decode_body(unframe(data, seed=first))


def decode_body(body: bytes | memoryview) -> Sequence[Entry | Escaped | Damaged]:
    try:
        return _decode_entries(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return [_decode_or_damage(payload) for payload in _split_body(body)]


def _decode_or_damage(payload: bytes) -> Entry | Escaped | Damaged:
    try:
        return _decode_entry(payload)  # type: ignore[no-any-return]
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        return Damaged(str(error))


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def fingerprint(value: Any) -> bytes:
    return digest_of(pack(value))


def to_column(text: str) -> str:
    """Text for a text column. PostgreSQL refuses NUL, and both databases refuse lone surrogates."""
    if text.isprintable() or not any(c in "\0\x1b" or "\ud800" <= c <= "\udfff" for c in text):
        return text
    return "\x1b" + text.encode("utf-8", "surrogatepass").hex()


def from_column(text: str) -> str:
    if not isinstance(text, str):
        raise Damaged("a text column holds no text")
    if not text.startswith("\x1b"):
        return text
    try:
        return bytes.fromhex(text[1:]).decode("utf-8", "surrogatepass")
    except ValueError as error:
        raise Damaged("a text column is garbled") from error


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise LimitExceeded(
            f"a message of {size:,} bytes is past the limit of {MAX_MESSAGE_BYTES:,}; "
            "keep such data in a file and store its path"
        )


def _least_size(parts: list[Any]) -> int:
    size = 0
    for part in parts:
        if field := _MAIN_FIELD.get(type(part)):
            kind = type(content := getattr(part, field))
            size += (
                len(content) if kind is str or kind is bytes else _least_size(content) if kind is list else 0
            )
    return size


def _builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, builtin_types=(bytes,))


def _is_encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _escape(value: Any, blobs: dict[bytes, bytes] | None) -> Any:
    kind = type(value)
    if kind is str:
        if blobs is not None and len(value) >= _BLOB_TEXT_FROM:
            return _as_blob(_TEXT_BLOB, value.encode("utf-8", "surrogatepass"), blobs)
        return value if _is_encodable(value) else Ext(_TEXT, value.encode("utf-8", "surrogatepass"))
    if kind is list or kind is tuple:
        return [item if item is None or item is False else _escape(item, blobs) for item in value]
    if kind is dict:
        if all(type(key) is not str or _is_encodable(key) for key in value):
            return {key: _escape(item, blobs) for key, item in value.items()}
        return Ext(_PAIRS, _encode(_escape(list(value.items()), blobs)))
    if kind is bytes and blobs is not None and len(value) >= _BLOB_BYTES_FROM:
        return _as_blob(_BYTES_BLOB, value, blobs)
    if kind is int and not -(2**63) <= value < 2**64:
        return Ext(_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    return value


def _as_blob(code: int, data: bytes, blobs: dict[bytes, bytes]) -> Ext:
    digest = digest_of(data)
    blobs[digest] = data
    return Ext(code, digest)


def _unescape(body: bytes | memoryview, blobs: Mapping[bytes, bytes]) -> Any:
    def restore(code: int, data: memoryview) -> Any:
        if code == _TEXT:
            return str(data, "utf-8", "surrogatepass")
        if code == _INTEGER:
            return int.from_bytes(data, signed=True)
        if code == _PAIRS:
            return dict(_unescape(data, blobs))
        blob = blobs.get(bytes(data))
        if code == _BYTES_BLOB:
            return blob
        if code == _TEXT_BLOB:
            return MISSING_TEXT if blob is None else str(blob, "utf-8", "surrogatepass")
        raise ValueError(f"extension type {code} is unknown to this release")

    return msgspec.msgpack.decode(body, ext_hook=restore)
