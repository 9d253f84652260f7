"""`Store.rekey`: the data keys are wrapped anew, and no message is touched."""

from turnkeep.model.errors import InvalidState
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Database
from turnkeep.storage.encryption import keys


def rekey(db: Database, codec: Codec, namespace: str | None, key: keys.Key) -> int:
    key = keys.checked(key)
    if not codec.encrypts:
        raise InvalidState(
            "this store is not encrypted; encrypt it into a new one with `turnkeep copy`",
            code="not_encrypted",
        )
    from turnkeep.storage.encryption.codec import EncryptingCodec

    assert isinstance(codec, EncryptingCodec)
    changed = codec.keyring.change(key, namespace)
    db.upkeep.shrink()  # the old wrappings are still in the WAL, or in dead rows
    return changed
