"""All that a follower has been told, in a few numbers. No worker need remember anything else."""

import base64
import hashlib
import hmac

import msgspec

from turnkeep.model.errors import InvalidInput

_LONGEST, _TAG_BYTES = 400, 9


class Shown(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """How much of the reply under way was sent. The checksums tell whether it still begins that way."""

    nonce: str = ""
    text: tuple[int, int] = (0, 0)  # characters, and their CRC-32
    reasoning: tuple[int, int] = (0, 0)


class Place(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    past: tuple[int, int, int]  # while this stays the same, the branch has only grown
    head: int = 0  # the entries up to here have been told
    floor: int = 0  # the entry of the oldest call that could still change without being named, if any
    is_held: bool = False  # whether a call that the log shows running was told as running, or as unknown
    anchor: str = ""  # the last message, which a database that lost its last writes would not have
    status: str = ""
    at_rest: bool = False
    shown: Shown = Shown()
    # Inside a step: the head and lease that it leads to, and how many of its events have been told.
    step: tuple[int, bool, int] | None = None


def cursor_of(place: Place, uid: bytes) -> str:
    body = msgspec.msgpack.encode(place)
    return base64.urlsafe_b64encode(_tag(body, uid) + body).rstrip(b"=").decode()


def place_of(cursor: object, uid: bytes, id: str) -> Place:
    """The tag ties a cursor to its session, so that one from anywhere else is refused."""
    try:
        if isinstance(cursor, str) and len(cursor) <= _LONGEST:
            data = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
            if hmac.compare_digest(data[:_TAG_BYTES], _tag(data[_TAG_BYTES:], uid)):
                return msgspec.msgpack.decode(data[_TAG_BYTES:], type=Place)
    except (ValueError, msgspec.DecodeError):
        pass
    raise InvalidInput(
        f"{cursor!r:.40} is no cursor of session {id!r}; give the `cursor` of one of its events, or none",
        code="bad_cursor",
    )


def _tag(body: bytes, uid: bytes) -> bytes:
    return hashlib.blake2b(body, key=uid[:64], digest_size=_TAG_BYTES).digest()
