"""What one data key can do. Every construction is a standard one, from `cryptography` or `hmac`.

Rows take AES-256-GCM under a key for their log, so that no key comes near the 2^32 random nonces it may
have. What the database must compare takes AES-SIV, which is deterministic, or HMAC-SHA-256.
"""

import hmac
import os
from base64 import b32hexencode, urlsafe_b64decode, urlsafe_b64encode
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from turnkeep.storage.codec import Damaged

_NONCE_BYTES = 12
_NOT_AUTHENTIC = "it was altered, moved, or not written with this store's key"


def encrypt(key: AESGCM, plain: bytes, place: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + key.encrypt(nonce, plain, place)


def decrypt(key: AESGCM, data: bytes | memoryview, place: bytes) -> bytes:
    try:
        return key.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], place)
    except (InvalidTag, ValueError):
        raise Damaged(_NOT_AUTHENTIC) from None


def wrap(key: bytes, data_key: bytes, namespace: str) -> bytes:
    return encrypt(AESGCM(key), data_key, namespace.encode())


def unwrap(key: bytes, wrapped: bytes, namespace: str) -> bytes | None:
    try:
        return decrypt(AESGCM(key), wrapped, namespace.encode())
    except Damaged:
        return None


def as_text(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def from_text(text: str) -> bytes:
    try:
        data = urlsafe_b64decode(text + "==")
    except (TypeError, ValueError):
        raise Damaged(_NOT_AUTHENTIC) from None
    if as_text(data) != text:  # the decoder passes over stray characters
        raise Damaged(_NOT_AUTHENTIC)
    return data


class Cipher:
    def __init__(self, data_key: bytes) -> None:
        self._data_key = data_key
        self._names = AESSIV(self._derived("names", 64))
        self._values, self._words = self._derived("values"), self._derived("words")

    def _derived(self, purpose: str, length: int = 32) -> bytes:
        return HKDFExpand(SHA256(), length, f"turnkeep {purpose}".encode()).derive(self._data_key)

    def hide(self, name: bytes) -> bytes:
        return self._names.encrypt(name, None)

    def reveal(self, hidden: bytes) -> bytes:
        try:
            return self._names.decrypt(hidden, None)
        except (InvalidTag, TypeError, ValueError):
            raise Damaged(_NOT_AUTHENTIC) from None

    def tag(self, value: bytes) -> bytes:
        return hmac.digest(self._values, value, "sha256")

    def token(self, word: str, length: int) -> str:
        return b32hexencode(hmac.digest(self._words, word.encode(), "sha256")[:5])[:length].decode().lower()


# These caches are shared by all namespaces, so that memory does not grow with the number of tenants.


@lru_cache(4096)
def key_of_log(cipher: Cipher, log: int) -> AESGCM:
    return AESGCM(cipher._derived(f"log {log}"))


@lru_cache(4096)
def label_of(cipher: Cipher, text: str) -> str:
    return as_text(cipher.hide(text.encode("utf-8", "surrogatepass")))


@lru_cache(4096)
def text_of(cipher: Cipher, label: str) -> str:
    return cipher.reveal(from_text(label)).decode("utf-8", "surrogatepass")


@lru_cache(2**15)
def token_of(cipher: Cipher, key: str) -> str:
    """What the search index holds for a word or a tag. A search checks the text, so tokens may collide.

    A word's token starts with that of its stem, which lets the index serve a prefix.
    """
    if key.startswith("_"):
        return "_" + cipher.token(key, 6)
    return stem_token(cipher, key[: stem_length(key)]) + cipher.token(key, 3)


@lru_cache(2**13)
def stem_token(cipher: Cipher, stem: str) -> str:
    return cipher.token(stem + "*", 3)


def stem_length(word: str) -> int:
    """Text without spaces, from Thai on, is indexed in pairs of characters."""
    return 3 if word < "\u0e00" else 1
