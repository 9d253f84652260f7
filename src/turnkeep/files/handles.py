"""`session.files`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from turnkeep.engine.branching import active_prompt
from turnkeep.engine.view import View, noted, typed
from turnkeep.engine.writer import Writer
from turnkeep.files import restoring
from turnkeep.files.checkpoints import Checkpoint, checkpoints_after, workspace_of
from turnkeep.files.restoring import FileChange
from turnkeep.files.workspace import Path, Snapshot
from turnkeep.model.entries import Note, now_ms, number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.storage import disk
from turnkeep.storage.codec import digest_of

_SEEN = "turnkeep.seen:"
_NEW_FILE_MODE = 0o644


class FileEdit(Struct, frozen=True):
    """A checkpointed edit. `before` or `after` is None where there was no file."""

    path: str
    before: bytes | None
    after: bytes | None
    call_key: str | None


class _Seen(Struct):
    digest: bytes
    calls: list[str]  # those running at the time: the model learns of the file from their results


class FileHistory:
    """The files that a session edited. A relative path starts at the session's directory."""

    def __init__(self, view: View) -> None:
        self._view = view

    def edits(self, after: str | None = None) -> list[FileEdit]:
        """The finished edits on every branch, oldest first; with `after`, those since that message."""
        with self._view.lock:
            self._view.sync()
            workspace, since = (
                workspace_of(self._view),
                number_of(self._view.message(after).id) if after else 0,
            )
            return [
                FileEdit(workspace.path_of(edit.name), edit.before.data, edit.after.data, edit.call_key)
                for _, edit in checkpoints_after(self._view, since)
                if edit.before and edit.after and not edit.by_rewind
            ][::-1]

    def preview(self, message_id: str) -> list[FileChange]:
        """What it takes to put the files back as they were at that prompt. Nothing is changed."""
        with self._view.lock:
            self._view.sync()
            return restoring.preview(self._view, number_of(active_prompt(self._view, message_id).id))

    def is_fresh(self, path: Path) -> bool:
        """Whether the model's context holds a whole read, or a write, of the file as it is now."""
        view = self._view
        with view.lock:
            view.sync()
            workspace = workspace_of(view)
            name, calls = workspace.name_of(path), view.conversation().calls
            for _, note in view.notes(_SEEN + _short(name), view.branch(view.state.context_start)):
                seen = typed(note.value, _Seen)
                statuses = {calls[key].status for key in seen.calls if key in calls}
                if not seen.calls or not statuses.isdisjoint({"running", "finished"}):
                    return seen.digest == _digest_on_disk(workspace.path_of(name))
            return False


class Files(FileHistory):
    """Checkpoints the edits that a session makes inside its folders, so that they can be undone."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._writer = writer

    def write(self, path: Path, content: str | bytes, *, mode: int | None = None) -> None:
        """Checkpoint the file's old and new bytes, then replace it in one step."""
        self._change(path, _as_bytes(content), mode)

    def delete(self, path: Path) -> None:
        """Checkpoint the file, then remove it."""
        self._change(path, None, None)

    def _change(self, path: Path, data: bytes | None, mode: int | None) -> None:
        with self._writer.lock:
            workspace = workspace_of(self._writer)
            name = workspace.name_of(path)
            before = workspace.look(name)
            if mode is None:
                mode = before.mode if before.digest else _NEW_FILE_MODE
            after = Snapshot() if data is None else Snapshot.of(data, mode)
            checkpoint = Checkpoint(name=name, before=before, after=after, call_key=self._only_call())
            self._writer.commit("files", [checkpoint.note()])
            workspace.put(name, after)
            self._writer.commit("files", [self._seen(name, after.digest)])

    @contextmanager
    def edit(self, path: Path) -> Iterator[None]:
        """Checkpoint a file around a block that changes it by other means, such as a formatter."""
        writer = self._writer
        with writer.lock:
            workspace = workspace_of(writer)
            name = workspace.name_of(path)
            before = workspace.look(name)
            writer.commit("files", [Checkpoint(name=name, before=before, call_key=self._only_call()).note()])
            begun = writer.state.head
        seen = False
        try:
            yield
            seen = True
        finally:
            after = workspace.look(name)
            outcome = Checkpoint(name=name, after=after, completes=begun).note()
            writer.commit("files", [outcome, self._seen(name, after.digest)] if seen else [outcome])

    def mark_read(self, path: Path, content: str | bytes) -> None:
        """Record that the model is given this whole `content`. Do not call it for a partial read."""
        name = workspace_of(self._writer).name_of(path)
        self._writer.commit("files", [self._seen(name, digest_of(_as_bytes(content)))])

    def rewind(self, message_id: str, *, force: bool = False) -> list[FileChange]:
        """Put the files back as they were at that prompt, and leave the conversation as it is.

        It refuses if someone else changed one of them, unless `force`; what that overwrites is checkpointed.
        """
        writer = self._writer
        with writer.lock:
            writer.check_idle()
            since = number_of(active_prompt(writer, message_id).id)
            return restoring.restore(writer, since, force, lambda step: writer.write("files", step))

    def _only_call(self) -> str | None:
        running = self._writer.underway.calls
        return next(iter(running)) if len(running) == 1 else None

    def _seen(self, name: str, digest: bytes) -> Note:
        return noted(_SEEN + _short(name), _Seen(digest, sorted(self._writer.underway.calls)), now_ms())


def _short(name: str) -> str:
    """A path can be longer than an index entry may be."""
    return digest_of(os.fsencode(name)).hex()[:24]


def _as_bytes(content: str | bytes) -> bytes:
    if isinstance(content, bytes):
        return content
    try:
        return content.encode("utf-8", "surrogateescape")
    except (AttributeError, UnicodeEncodeError) as error:
        raise InvalidInput(
            f"a file's content must be bytes, or text that encodes as UTF-8: {error}"
        ) from None


def _digest_on_disk(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with disk.operation("read", path), open(path, "rb") as file:
        return digest_of(file.read())
