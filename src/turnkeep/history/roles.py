"""The order of roles. Gaps are filled, never merged away: merging would change what was already sent."""

from itertools import groupby, zip_longest

from msgspec.structs import replace

from turnkeep.history import notices
from turnkeep.history.passes import Pass, Passes
from turnkeep.history.repairs import Report
from turnkeep.history.screening import Target
from turnkeep.model.messages import Message, Opaque, Role, Text, ToolResult


def synthetic(role: Role, text: str) -> Message:
    return Message(role, [Text(text)], synthetic=True, audience="model")


def split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The system messages that open the conversation, and all after them."""
    count = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    return messages[:count], messages[count:] if count else messages


def in_legal_order(messages: list[Message], target: Target, passes: Passes, report: Report) -> list[Message]:
    """`messages` are those after the opening system messages."""
    quirks = target.quirks
    if not quirks.system_later:
        messages = passes.each(_with_system_placed, messages, target)
    if messages and messages[0].role == "assistant" and not quirks.assistant_first:
        report.add("role_order", "added a user turn before the assistant's first", messages[0])
        messages = [synthetic("user", notices.OPENING), *messages]
    banned = set()
    if not quirks.assistant_twice:
        banned.add(("assistant", "assistant"))
    if not quirks.user_twice:
        banned.add(("user", "user"))
    if not quirks.user_after_results:
        banned.add(("tool", "user"))
    return passes.run(_Fillers, messages, banned)[0] if banned else messages


def _with_system_placed(messages: list[Message], target: Target, report: Report) -> list[Message]:
    """At most, the target's own system messages may stand between the user's turn and the reply."""
    if "system" not in [message.role for message in messages]:
        return messages
    out: list[Message] = []
    runs = [list(run) for _, run in groupby(messages, lambda message: message.role == "system")]
    for run, following in zip_longest(runs, runs[1:]):
        if run[0].role != "system":
            out += run
            continue
        is_taken = target.quirks.system_after_user and all(one.format in target.formats for one in run)
        follows_user = out and out[-1].role in ("user", "tool")
        is_placed = follows_user and (not following or following[0].role == "assistant")
        for message in run:
            only_sets = message.parts == [Opaque(None)]  # such as the effort, which may change anywhere
            if is_taken and (is_placed or only_sets):
                out.append(message)
            elif only_sets:
                report.add("late_system", "left out a system message that has only settings", message)
            else:
                out.append(_as_user(message, report))
    return out


def _as_user(message: Message, report: Report) -> Message:
    report.add("late_system", "sent a system message from mid-conversation as user text", message)
    return replace(message, role="user", wire=None)


class _Fillers(Pass[Message]):
    def __init__(self, banned: set[tuple[str, str]], report: Report) -> None:
        self._banned = banned
        self._report = report
        self._previous = ""

    def run(self, messages: list[Message]) -> list[Message]:
        filled = []
        previous = self._previous
        for message in messages:
            # A user message that opens with results continues its round.
            if (previous, message.role) in self._banned and type(message.parts[0]) is not ToolResult:
                if message.role == "assistant":
                    filled.append(synthetic("user", notices.USER_FILLER))
                else:
                    filled.append(synthetic("assistant", notices.ASSISTANT_FILLER))
                why = f"added a filler between {previous} and {message.role} turns"
                self._report.add("role_order", why, message)
            filled.append(message)
            previous = message.role
        self._previous = previous
        return filled
