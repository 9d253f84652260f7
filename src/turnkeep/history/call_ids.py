"""Legal, unique ids and names for tool calls."""

import re

from msgspec.structs import replace

from turnkeep.history.passes import Forkable
from turnkeep.history.quirks import Quirks
from turnkeep.history.repairs import Report
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, ToolCall


class CallIds(Forkable):
    """A call's id depends only on the calls before it, so a longer history keeps the earlier ids."""

    def __init__(self, quirks: Quirks, report: Report) -> None:
        self.used: set[str] = set()
        self.good_names: set[str] = set()
        self.is_legal = re.compile(quirks.id_pattern).fullmatch
        self._is_legal_name = re.compile(quirks.name_pattern).fullmatch
        self._attempts: dict[str, int] = {}
        self._quirks = quirks
        self._report = report

    def admit(self, call: ToolCall, message: Message, *, is_issued: bool) -> ToolCall:
        """The call itself, or a copy with a legal name and a free id. A host takes the ids it issued."""
        id, name = call.id, call.name
        if self._is_legal_name(name):
            self.good_names.add(name)
        else:
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed_tool"
            if not self._is_legal_name(name):
                name = f"_{name}"[:64]
            self._report.add("illegal_name", f"renamed the tool {call.name!r:.80} to {name}", message)
        has_no_id = self._quirks.optional_ids and id == call.name != ""  # its name stands in
        if not has_no_id and (id in self.used or not ((is_issued and id) or self.is_legal(id))):
            rule = "repeated_id" if id in self.used else "illegal_id"
            id = self._free_id(id)
            self._report.add(rule, f"renamed the tool call {call.id!r:.80} to {id}", message)
        self.used.add(id)
        return call if (id, name) == (call.id, call.name) else replace(call, id=id, name=name)

    def was_seen(self, original: str) -> bool:
        return original in self.used or original in self._attempts

    def _free_id(self, original: str) -> str:
        from hashlib import sha256  # most histories need no new id, and the import is slow

        while True:
            attempt = self._attempts[original] = self._attempts.get(original, 0) + 1
            digest = sha256(f"{attempt}:{original}".encode()).hexdigest()
            id = self._quirks.id_prefix + digest[: max(6, self._quirks.id_hash_length)]
            if not self.is_legal(id):
                raise InvalidInput(f"the quirk id_pattern refuses {id}; set id_prefix and id_hash_length too")
            if id not in self.used:
                return id
