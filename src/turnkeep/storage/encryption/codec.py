"""The codec of an encrypted store. docs/storage-format.md describes the bytes."""

from msgspec.msgpack import Encoder

from turnkeep.storage.codec import Codec, Damaged, Filter, Place, from_column, to_column
from turnkeep.storage.database import Database, Source, Transaction
from turnkeep.storage.encryption import cipher
from turnkeep.storage.encryption.keyring import Keyring

_ENCRYPTED, _FINDABLE = b"\x20", b"\x21"
_FINDABLE_BYTES = 15  # a multiple of three, so that it is a prefix in base64 too
_encode = Encoder().encode


class EncryptingCodec(Codec):
    encrypts = True

    def __init__(self, namespace: str, filter: Filter | None, keyring: Keyring) -> None:
        super().__init__(namespace, filter)
        self.keyring = keyring

    def of(self, namespace: str) -> Codec:
        return EncryptingCodec(namespace, self.filter, self.keyring)

    def on(self, db: Database) -> Codec:
        return EncryptingCodec(self.namespace, None, self.keyring.on(db))

    @property
    def _cipher(self) -> cipher.Cipher:
        return self.keyring.for_reading(self.namespace)

    def unlock(self, source: Source, log: int = 0) -> None:
        self.keyring.unlock(source, self.namespace, log)

    def claim(self, tx: Transaction, log: int = 0) -> None:
        self.keyring.claim(tx, self.namespace, log)

    def encrypt(self, framed: bytes, log: int, *place: Place, findable: bool = False) -> bytes:
        key = cipher.key_of_log(self.keyring.for_writing(self.namespace), log)
        header = self.sought(framed) if findable else _ENCRYPTED
        return header + cipher.encrypt(key, framed, _encode((header, *place)))

    def decrypt(self, data: bytes, log: int, *place: Place) -> bytes:
        key = cipher.key_of_log(self._cipher, log)
        if type(data) is not bytes or data[:1] not in (_ENCRYPTED, _FINDABLE):
            raise Damaged("it is not encrypted")
        header = data[: _FINDABLE_BYTES if data[:1] == _FINDABLE else 1]
        return cipher.decrypt(key, memoryview(data)[len(header) :], _encode((header, *place)))

    def sought(self, framed: bytes) -> bytes:
        return _FINDABLE + self._cipher.tag(framed)[: _FINDABLE_BYTES - 1]

    def title(self, text: str, log: int) -> str:
        return text and cipher.as_text(self.encrypt(_bytes(text), log, "title", findable=True))

    def title_from(self, column: str, log: int) -> str:
        return column and self.decrypt(cipher.from_text(column), log, "title").decode(
            "utf-8", "surrogatepass"
        )

    def sought_title(self, text: str) -> str:
        return cipher.as_text(self.sought(_bytes(text)))

    def label(self, text: str) -> str:
        return text and cipher.label_of(self._cipher, text)

    def label_from(self, column: str) -> str:
        return column and cipher.text_of(self._cipher, column)

    def name(self, text: str) -> str:
        group, colon, rest = text.partition(":")
        return to_column(group) + colon + self.label(rest)

    def name_from(self, column: str) -> str:
        if not isinstance(column, str):
            raise Damaged("a text column holds no text")
        group, colon, rest = column.partition(":")
        return from_column(group) + colon + self.label_from(rest)

    def blob_name(self, digest: bytes) -> bytes:
        return self._cipher.hide(digest)

    def digest_from(self, name: bytes) -> bytes:
        return self._cipher.reveal(name)

    def index_keys(self, keys: set[str]) -> set[str]:
        own = self._cipher
        return {cipher.token_of(own, key) for key in keys}

    def index_prefix(self, prefix: str) -> str | None:
        length = cipher.stem_length(prefix)
        return cipher.stem_token(self._cipher, prefix[:length]) if len(prefix) >= length else None


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
