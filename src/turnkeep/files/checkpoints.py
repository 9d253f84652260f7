"""Checkpoints in the log.

A disk has one past however the conversation branches, so checkpoints are read in the order of the log,
whichever branch they lie on. A rewind of files is itself recorded as edits.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.engine.view import View, noted, typed
from turnkeep.files.workspace import Snapshot, Workspace
from turnkeep.model.entries import CHECKPOINT, Note, now_ms
from turnkeep.model.errors import SessionNotFound
from turnkeep.storage import catalog
from turnkeep.storage.log.reading import MAX_NUMBER, clip


class Checkpoint(Struct, kw_only=True):
    """`after` is unknown until a later checkpoint `completes` this one, naming its entry number."""

    name: str
    before: Snapshot | None = None
    after: Snapshot | None = None
    completes: int = 0
    call_key: str | None = None
    by_rewind: bool = False

    def note(self) -> Note:
        return noted(CHECKPOINT, self, now_ms())


def checkpoints_after(view: View, number: int, until: int = MAX_NUMBER) -> Iterator[tuple[int, Checkpoint]]:
    """The edits begun after entry `number` and up to `until`, with their own numbers, newest first."""
    outcomes: dict[int, Snapshot | None] = {}
    for at, note in view.notes(CHECKPOINT, clip([(1, view.state.head)], number + 1, until)):
        checkpoint = typed(note.value, Checkpoint)
        if checkpoint.completes:
            outcomes[checkpoint.completes] = checkpoint.after
        else:
            yield at, replace(checkpoint, after=outcomes.pop(at, checkpoint.after))


def workspace_of(view: View) -> Workspace:
    info = catalog.info_of(view.db, view.codec, view.state.log)
    if info is None:
        raise SessionNotFound(f"session {view.id!r} has been removed from the store")
    return Workspace([info.directory or "", *info.folders])
