"""What the user has typed in each project, for the up arrow."""

import os
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from turnkeep.engine.view import Scope
from turnkeep.model.entries import now_ms
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import File
from turnkeep.state import checks
from turnkeep.state.checks import Directory
from turnkeep.storage import catalog
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import NAMESPACE_ITSELF, Range, Records

PROMPT = "prompt:"


class PastPrompt(Struct, frozen=True, kw_only=True):
    text: str
    attachments: list[File]
    kind: str
    created_at: datetime


class _Stored(Struct, array_like=True):
    text: str
    attachments: list[File]
    kind: str
    time_ms: int


class PromptHistory:
    """`store.prompts`. `directory` names the project, and defaults to the current one."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def add(
        self,
        text: str,
        attachments: Sequence[File] = (),
        *,
        directory: Directory = os.curdir,
        kind: str = "prompt",
        keep: int = 100,
    ) -> None:
        """Remember a prompt, and forget all but the newest `keep`. Blanks and repeats are passed over."""
        if not isinstance(attachments, list | tuple) or not all(isinstance(a, File) for a in attachments):
            raise InvalidInput(f"attachments must be a list of File, not {attachments!r:.60}")
        files = checks.as_type(checks.storable(attachments), list[File], "an attachment")
        new = _Stored(checks.of_type(text, str, "a prompt"), files, checked_id(kind, "a kind"), now_ms())
        checks.count(keep, "keep", 1)
        place = checks.normal_directory(directory)
        if text.strip() or files:
            self._scope.db.write("prompt", lambda tx: _append(tx, self._scope.codec, place, [new], keep))

    def recent(self, limit: int | None = None, *, directory: Directory = os.curdir) -> list[PastPrompt]:
        """Newest first."""
        newest = Range(limit=None if limit is None else checks.count(limit, "limit"), reverse=True)
        records = _records(self._scope.codec, checks.normal_directory(directory))
        return [
            PastPrompt(
                text=stored.text,
                attachments=stored.attachments,
                kind=stored.kind,
                created_at=catalog.time_of(stored.time_ms * 1000),
            )
            for _, stored in records.scan(self._scope.db, newest)
        ]

    def clear(self, *, directory: Directory = os.curdir) -> None:
        records = _records(self._scope.codec, checks.normal_directory(directory))
        self._scope.db.write("prompt", records.clear)


def move(tx: Transaction, codec: Codec, old: str, new: str) -> None:
    """Merge one project's prompts into another's."""
    _take_turn(tx, codec)
    both = [_records(codec, old), _records(codec, new)]
    merged = [stored for records in both for _, stored in records.scan(tx, Range())]
    for records in both:
        records.clear(tx)
    _append(tx, codec, new, sorted(merged, key=lambda stored: stored.time_ms), len(merged))


def _append(tx: Transaction, codec: Codec, directory: str, prompts: list[_Stored], keep: int) -> None:
    _take_turn(tx, codec)
    records = _records(codec, directory)
    newest = records.scan(tx, Range(limit=1, reverse=True))
    number, last = (int(newest[0][0]), newest[0][1]) if newest else (0, None)
    for prompt in prompts:
        if last is None or (last.text, last.attachments) != (prompt.text, prompt.attachments):
            number, last = number + 1, prompt
            records.put(tx, _key(number), prompt)
    for key in records.keys(tx, Range(after=_key(max(0, number - keep + 1)), reverse=True)):
        records.delete(tx, key)


def _take_turn(tx: Transaction, codec: Codec) -> None:
    Records(codec, NAMESPACE_ITSELF, "prompt_lock", object).count(tx, "")


def _records(codec: Codec, directory: str) -> Records[_Stored]:
    return Records(codec, NAMESPACE_ITSELF, PROMPT + directory, _Stored)


def _key(number: int) -> str:
    return f"{number:012}"
