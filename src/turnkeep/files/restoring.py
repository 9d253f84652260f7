"""Puts files back, all or nothing.

The plan is committed before the first file is touched, and struck out in the transaction that moves the
conversation. A plan that is still there after a failure or a kill is rolled back.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from turnkeep.engine import branching
from turnkeep.engine.view import View
from turnkeep.engine.writer import Step, Writer
from turnkeep.files.checkpoints import Checkpoint, checkpoints_after, workspace_of
from turnkeep.files.workspace import Snapshot, Workspace
from turnkeep.model.entries import number_of
from turnkeep.model.errors import InvalidInput, InvalidState, StorageError
from turnkeep.model.messages import Message
from turnkeep.storage.database import Transaction

UNDER_WAY = "file_rewind"
_CHANGED = "it was changed by someone else since the session's edit"


class FileChange(Struct, frozen=True):
    """What a rewind would do to one file. A `conflict` says why it refuses to."""

    path: str
    action: Literal["restore", "create", "delete"]
    conflict: str | None = None


class _Planned(NamedTuple):
    change: FileChange
    checkpoint: Checkpoint | None  # None if not even force can do it


def preview(view: View, since: int) -> list[FileChange]:
    return [planned.change for planned in _plan(view, workspace_of(view), since)]


def _plan(view: View, workspace: Workspace, since: int) -> list[_Planned]:
    edits: dict[str, list[Checkpoint]] = {}
    for _, checkpoint in checkpoints_after(view, since):
        edits.setdefault(checkpoint.name, []).append(checkpoint)
    plans = (_plan_file(workspace, name, edits[name]) for name in sorted(edits))
    return [planned for planned in plans if planned]


def _plan_file(workspace: Workspace, name: str, newest_first: list[Checkpoint]) -> _Planned | None:
    path, wanted = workspace.path_of(name), newest_first[-1].before or Snapshot()
    try:
        current = workspace.look(name)
    except InvalidInput as error:
        return _Planned(FileChange(path, "restore" if wanted.digest else "delete", str(error)), None)
    if current.same_as(wanted):
        return None
    change = FileChange(path, "delete" if not wanted.digest else "restore" if current.digest else "create")
    if not wanted.is_intact:
        return _Planned(FileChange(path, change.action, "its checkpoint was redacted or is damaged"), None)
    checkpoint = Checkpoint(name=name, before=current, after=wanted, by_rewind=True)
    return _Planned(FileChange(path, change.action, _conflict(current, newest_first)), checkpoint)


def _conflict(state: Snapshot, newest_first: list[Checkpoint]) -> str | None:
    for edit in newest_first:
        before = edit.before or Snapshot()
        if state.same_as(before):  # the edit was recorded and then not made
            continue
        if edit.after is None:
            return "an edit of it was interrupted, so there is no telling who changed it"
        if not state.same_as(edit.after):
            return _CHANGED
        state = before
    return None


def restore(writer: Writer, since: int, force: bool, conclude: Callable[[Step], object]) -> list[FileChange]:
    """Undo the edits made after entry `since`. `conclude` must commit the step that it is given."""
    roll_back(writer)
    workspace = workspace_of(writer)
    plan = _plan(writer, workspace, since)
    blocked = [change for change, checkpoint in plan if change.conflict and not (force and checkpoint)]
    if blocked:
        more = f" (and {len(blocked) - 1} more files)" if len(blocked) > 1 else ""
        raise InvalidState(
            f"cannot put back {blocked[0].path}{more}: {blocked[0].conflict}; nothing was changed."
            " Rewind only the conversation, or force it, which checkpoints what it overwrites",
            code="file_conflict",
        )
    checkpoints = [checkpoint for _, checkpoint in plan if checkpoint]
    under_way, start = writer.records(UNDER_WAY, int), writer.state.head
    writer.commit("files", [each.note() for each in checkpoints], lambda tx: under_way.put(tx, "", start))
    try:
        for checkpoint in checkpoints:
            _put(writer, workspace, checkpoint.name, checkpoint.after or Snapshot())
        conclude(under_way.delete)
    except BaseException:
        roll_back(writer)
        raise
    return [change for change, _ in plan]


def _put(writer: Writer, workspace: Workspace, name: str, snapshot: Snapshot) -> None:
    """Inside the fence, or a file could change after a new holder had rolled the plan back."""

    def put(tx: Transaction) -> None:
        tx.flush()  # the fence must hold before the file changes
        workspace.put(name, snapshot)

    writer.write("files", put, durable=False)


def roll_back(writer: Writer) -> bool:
    """Undo a file rewind that did not finish, if there is one. A file changed since is left alone."""
    writer.sync()
    writer.check_lease()
    under_way = writer.records(UNDER_WAY, int)
    if (start := under_way.get(writer.db)) is None:
        return False
    workspace = workspace_of(writer)
    for _, checkpoint in checkpoints_after(writer, start):
        before, after = checkpoint.before or Snapshot(), checkpoint.after or Snapshot()
        if checkpoint.by_rewind and before.is_intact:
            workspace.tidy(checkpoint.name)
            if workspace.look(checkpoint.name).same_as(after):
                _put(writer, workspace, checkpoint.name, before)
    writer.write("files", under_way.delete)
    return True


def _before_rewind(view: View, jump: int) -> int:
    """The entry after which the rewind numbered `jump` began to change files."""
    since = jump - 1
    for number, checkpoint in checkpoints_after(view, 0):
        if number > since:
            continue
        if number < since or not checkpoint.by_rewind:
            break
        since -= 1
    return since


def rewind_both(writer: Writer, message_id: str, force: bool) -> Message:
    with writer.lock:
        writer.check_idle()
        prompt = branching.active_prompt(writer, message_id)
        restore(writer, number_of(prompt.id), force, lambda step: branching.rewind(writer, prompt.id, step))
        return prompt


def redo_both(writer: Writer, force: bool) -> None:
    with writer.lock:
        since = _before_rewind(writer, branching.last_rewind(writer)[0])
        restore(writer, since, force, lambda step: branching.redo(writer, step))


def roll_back_after_kill(writer: Writer) -> bool:
    """Whether a file rewind was under way. One that cannot be undone yet must not lock the session."""
    try:
        return roll_back(writer)
    except (InvalidInput, StorageError) as error:
        import logging

        logging.getLogger("turnkeep").warning(
            "session %r: an interrupted file rewind is not undone yet (%s); the next one tries again",
            writer.id,
            error,
        )
        return True
