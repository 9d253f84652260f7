"""The words that hold stored values together. They give nothing away, and editing one breaks the value."""

import re

# The fixed choices of every stored type. A test compares them with the types themselves.
CHOICES = frozenset(
    """
    active admitted all approved assistant attached budget_limited cancelled checking committing complete
    completed copied create cut delete denied discarded display failed finished high host idle in_progress
    interrupted kill late low medium migrating model newer_in_target now paused pending pop promoted queue
    raise ready redo refused request restore return rewind running skipped steer stopped switch system
    temp_directory tool unchanged unfinished unknown unsandboxed updated user waiting waiting_for_lock write
    write_anywhere
    """.split()  # noqa: SIM905
)

is_field_name = re.compile(r"[a-z][A-Za-z_.]{0,31}").fullmatch
_is_message_id = re.compile(r"\d{1,9}-[0-9a-f]{12}(-\d+)?").fullmatch


def is_structural(text: str) -> bool:
    """Whether this is a message id, a call key, or a fixed choice of some stored type, such as "pending"."""
    return bool(_is_message_id(text)) or (len(text) < 32 and text in CHOICES)
