"""Large parts, stored once a namespace under their SHA-256."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from turnkeep.storage.codec import Codec, Damaged, frame, unframe
from turnkeep.storage.database import Source, Transaction, batched, placeholders

_DIGESTS_A_QUERY = 100


def store(tx: Transaction, codec: Codec, log: int, blobs: Mapping[bytes, bytes]) -> None:
    # One order for all writers, so that they cannot deadlock.
    for name, digest in sorted((codec.blob_name(digest), digest) for digest in blobs):
        data = codec.encrypt(frame(blobs[digest], seed=_seed(digest)), 0, digest)
        tx.run("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", codec.namespace, name, data)
        tx.run("INSERT INTO blob_uses VALUES (?, ?, ?) ON CONFLICT DO NOTHING", codec.namespace, name, log)


def fetch(source: Source, codec: Codec, digests: Iterable[bytes]) -> dict[bytes, bytes]:
    """The blobs that are there and whole. The caller reports the others."""
    wanted, found = {codec.blob_name(digest): digest for digest in digests}, {}
    for batch in batched(list(wanted), _DIGESTS_A_QUERY):
        sql = f"SELECT digest, data FROM blobs WHERE namespace = ? AND digest IN ({placeholders(batch)})"
        for name, data in source.query_payloads(sql, codec.namespace, *batch):
            digest = wanted[name]
            with suppress(Damaged):
                found[digest] = bytes(unframe(codec.decrypt(data, 0, digest), seed=_seed(digest)))
    return found


def _seed(digest: bytes) -> int:
    return int.from_bytes(digest[:3])
