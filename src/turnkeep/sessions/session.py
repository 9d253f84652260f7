"""A session with its lease: the one writer of a conversation."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from turnkeep.engine import branching, closing, compaction, prompts, turns
from turnkeep.engine.calls import key_of
from turnkeep.engine.compaction import Compaction
from turnkeep.engine.content import Content, messages_from, prompt_from
from turnkeep.engine.journal import Journal
from turnkeep.engine.replies.reply import Reply
from turnkeep.engine.writer import Writer
from turnkeep.files import restoring
from turnkeep.files.handles import Files
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import Message, ToolCall, ToolResult
from turnkeep.providers import History
from turnkeep.sessions.log import SessionLog
from turnkeep.sessions.reader import SessionReader
from turnkeep.sessions.recovery import Recovery, recovery_of
from turnkeep.state import details
from turnkeep.state.shared_context import SharedContexts

Fork = Callable[..., "Session"]


class Session(SessionReader):
    """Get one from `Store.create` or `Store.resume`. It is safe to use from several threads."""

    files: Files
    _resumed = False  # as opposed to created or forked
    _lent = False

    def __init__(
        self,
        writer: Writer,
        fork: Fork,
        on_close: Callable[["Session"], None],
        found_file_rewind: bool = False,
    ) -> None:
        super().__init__(writer)
        self._writer, self._fork, self._on_close = writer, fork, on_close
        self._journal = Journal(writer)
        self.files = Files(writer)
        self.shared_context = SharedContexts(writer)
        self._state_at_resume = replace(writer.state)
        self._inputs_at_resume = self.inputs.pending() if writer.state.pending_inputs else []
        self._found_file_rewind = found_file_rewind
        self._recovery: Recovery | None = None

    @property
    def recovery(self) -> Recovery:
        """What this resume found: an interrupted reply, calls with an unknown outcome, damage."""
        writer, then = self._writer, self._state_at_resume
        with writer.lock:
            if self._recovery is None:
                conversation = writer.conversation() if writer.state.head == then.head else writer.load(then)
                writer.mark_abandoned(conversation)
                self._recovery = recovery_of(
                    conversation, writer.damage, self._found_file_rewind, self._inputs_at_resume
                )
            return self._recovery

    @property
    def lent(self) -> bool:
        """Whether this came from a `resume` inside a worker's turn. The worker closes it, and retries."""
        return self._lent

    def add_user(self, content: Content, *, key: str | None = None, attach: Sequence[str] = ()) -> Message:
        """Add a prompt: text or parts. A repeated `key` returns the first message and adds nothing.

        `attach` names pending shared contexts, which the model sees from this prompt on.
        """
        if attach:
            return self.shared_context._add_prompt(prompt_from(content, key), attach)
        return prompts.add(self._writer, [prompt_from(content, key)])[0]

    def append(self, messages: Sequence[Any], format: str | None = None) -> list[Message]:
        """Add a provider's own messages, or with no format `Message`s, all or nothing."""
        return prompts.add(self._writer, messages_from(messages, format))

    def reply(self, history: History | None = None) -> Reply:
        """A context manager that records the model's answer to `history` as it comes.

        With no history it records, through `write`, a reply that another program asked for.
        """
        return Reply(self._writer, history)

    def next_call(self) -> ToolCall | None:
        """The first call that may run now. Never a held, unknown or cut-off one."""
        with self._writer.lock:
            if self._writer.state.status == "waiting":  # running a call hears of all else
                self._writer.look()
            self._writer.sync()
            conversation = self._writer.conversation()
            ready = (call for call in conversation.open_calls.values() if call.status == "pending")
            return None if conversation.ending else next(ready, None)

    def run_tool(self, call: ToolCall | str, fn: Callable[..., Any], *, rerun: bool = False) -> ToolResult:
        """Call `fn(**call.arguments)` at most once, and store its output or its exception.

        A finished call returns its stored result. An unknown one raises `OutcomeUnknown` unless `rerun`.
        """
        return self._journal.run(key_of(call), fn, rerun)

    def start_tool(self, call: ToolCall | str, *, rerun: bool = False) -> None:
        """Record that the caller is about to run this call itself."""
        self._journal.start(key_of(call), rerun)

    def finish_tool(self, call: ToolCall | str, output: object, *, is_error: bool = False) -> ToolResult:
        """Store a call's output. Giving the same output again changes nothing."""
        return self._journal.finish(key_of(call), output, bool(is_error))

    def hold_tool(self, call: ToolCall | str) -> None:
        """Mark a call as waiting for an approval or a webhook. It stays so across a close."""
        self._journal.hold(key_of(call))

    def deny_tool(self, call: ToolCall | str, reason: str) -> ToolResult:
        """Answer a call with an error that gives `reason`, and run nothing."""
        return self._journal.deny(key_of(call), reason)

    def fail(self, reason: str) -> bool:
        """Give the turn up, so that its status is "failed". False if no turn is under way."""
        return turns.fail(self._writer, reason)

    def retry(self) -> bool:
        """Take a stopped or failed turn up again where it was. False if it is neither."""
        return turns.retry(self._writer)

    def regenerate(self, message_id: str) -> Message:
        """Take that reply's turn off the active branch, to answer its prompt anew. Returns the prompt."""
        from turnkeep.engine.alternatives import regenerate

        return regenerate(self._writer, message_id)

    def log(self, name: str) -> SessionLog:
        """For adapters: the messages and the entries called `name`, written under this lease."""
        return SessionLog(self._writer.scope, self.id, name, self._writer)

    def pop(self) -> Message | None:
        """Take the last item of the context off the active branch, and return it."""
        return branching.pop(self._writer)

    def rewind(self, message_id: str, *, files: bool = False, force: bool = False) -> Message:
        """Take that prompt and all after it off the active branch. Returns the prompt.

        With `files`, the edited files go back too, all or nothing; see `Files.rewind`.
        """
        if files:
            return restoring.rewind_both(self._writer, message_id, force)
        return branching.rewind(self._writer, message_id)

    def redo(self, *, files: bool = False, force: bool = False) -> None:
        """Undo the last rewind, if no message has been added since. With `files`, for the files too."""
        if files:
            restoring.redo_both(self._writer, force)
        else:
            branching.redo(self._writer)

    def switch(self, message_id: str) -> None:
        """Make the newest branch that holds this message the active one."""
        branching.switch(self._writer, message_id)

    def fork(
        self, *, before: str | None = None, key: str | None = None, input: Content | None = None
    ) -> "Session":
        """A new session that shares the history before that prompt (default: all). See `Store.fork`."""
        return self._fork(self.id, before=before, key=key, input=input)

    def compact(self, summary: str | Callable[[], str], *, keep_turns: int = 0) -> None:
        """Start the model's context from `summary` and the last `keep_turns` turns.

        Given a function, the store notes that a compaction began, then calls it for the summary.
        """
        pending = Compaction(self._writer, keep_turns)
        if callable(summary):
            pending.announce()
            summary = summary()
        pending.finish(summary)

    def clear_context(self) -> None:
        """Give the model a fresh start. The transcript stays whole."""
        compaction.clear(self._writer)

    def evict(self, message_id: str, part: int | tuple[int, int] = 0) -> None:
        """Hide one part from the model. A pair of indexes names a part inside a tool result."""
        compaction.set_evicted(self._writer, message_id, part, True)

    def unevict(self, message_id: str, part: int | tuple[int, int] = 0) -> None:
        """Show an evicted part to the model again."""
        compaction.set_evicted(self._writer, message_id, part, False)

    def update(self, **changes: Unpack[details.Update]) -> SessionInfo:
        """Change the title or other metadata, all or nothing. None clears a value.

        A title given with `title_source="generated"` never replaces the user's. `metadata` is merged.
        """
        return details.update(self._view, changes)

    def remind(self) -> Message | None:
        """Tell the model of its goal and todos, in a stored message that only it sees.

        Returns None, and adds nothing, if there is nothing to tell or the model's context already says it.
        """
        from turnkeep.state import reminder

        return reminder.remind(self._writer)

    def close(self) -> None:
        """Release the lease. A reply in progress is kept as interrupted, and running calls as unknown."""
        if self._lent:
            return
        try:
            closing.close(self._writer)
        except BaseException:
            closing.close(self._writer)  # a Ctrl-C may have come between two of its steps
            raise
        finally:
            self._on_close(self)
