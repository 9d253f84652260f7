"""What an import knows about a session beside its log."""

import os
from typing import Any

from msgspec import Struct, field

from turnkeep.engine.budget import GOAL_NOTE, StoredGoal
from turnkeep.engine.view import noted
from turnkeep.history.transcript import title_from
from turnkeep.interchange.fields import as_array, as_object, as_text
from turnkeep.model.entries import Note
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, Text, ToolCall
from turnkeep.state.checks import is_foreign, normal_directory
from turnkeep.state.grants import Kind
from turnkeep.state.preferences import CHOICES_NOTE
from turnkeep.state.todos import TODOS_NOTE, Todo

# The tools with which Claude Code, opencode, Codex and Gemini CLI replace their task list.
TODO_TOOLS = frozenset({"TodoWrite", "todowrite", "update_plan", "write_todos"})
_MAX_TITLE_LENGTH = 500


class Details(Struct):
    title: str = ""
    title_source: str = "generated"  # or "user", or "prompt"
    summary: str = ""
    kind: str = "chat"
    channel: str = ""
    source: str = ""
    parent: str = ""
    forked_from: str = ""
    folders: list[str] = field(default_factory=list)
    created_ms: int = 0
    updated_ms: int = 0
    pinned: bool = False
    choices: dict[str, str | bool] = field(default_factory=dict)  # the preferences that follow the branch
    mode: str = ""
    draft: str = ""
    grants: list[tuple[Kind, str]] = field(default_factory=list)  # each with its target
    todos: list[Todo] | None = None  # only where the source keeps a list apart from its messages
    goal: StoredGoal | None = None
    goal_tokens: int = 0

    def work_in(self, folder: object) -> None:
        """Record the working directory. The first one named stands."""
        if not self.folders and as_text(folder):
            self.folders = [as_text(folder)]

    def use_model(self, provider: object, model: object) -> None:
        if as_text(model):
            self.choices.pop("provider", None)
            self.choose(provider=provider, model=model)

    def choose(self, **choices: object) -> None:
        self.choices.update({name: text for name, value in choices.items() if (text := as_text(value))})

    def name_after(self, prompt: Message) -> None:
        texts = [part.text.strip() for part in prompt.parts if isinstance(part, Text) and part.text.strip()]
        # Editors put tagged context ahead of what the person typed.
        typed = next((text for text in texts if not text.startswith("<")), texts[0] if texts else "")
        self.title, self.title_source = title_from(Message("user", [Text(typed)])), "prompt"

    def name(self, title: object, source: str = "generated") -> None:
        if as_text(title).strip() and (source == "user" or self.title_source != "user"):
            self.title, self.title_source = as_text(title).strip()[:_MAX_TITLE_LENGTH], source

    def notes(self) -> dict[str, Note]:
        """The state that travels with the branch, by the name of its field."""
        names = {"choices": CHOICES_NOTE, "todos": TODOS_NOTE, "goal": GOAL_NOTE}
        return {
            field: noted(name, value, self.updated_ms)
            for field, name in names.items()
            if (value := getattr(self, field))
        }


def todos_from(items: object) -> list[Todo]:
    todos = []
    for item in map(as_object, as_array(items)):
        status: Any = item.get("status")
        priority: Any = item.get("priority")
        if (content := as_text(item.get("content") or item.get("step") or item.get("description"))).strip():
            status = status if status in ("in_progress", "completed", "cancelled") else "pending"
            todos.append(Todo(content, status, priority if priority in ("high", "low") else "medium"))
    return todos


def todos_note(call: ToolCall, time_ms: int) -> Note | None:
    """The list that a call to one of `TODO_TOOLS` set."""
    arguments = call.arguments
    items = arguments.get("todos", arguments.get("plan"))
    return noted(TODOS_NOTE, todos_from(items), time_ms) if isinstance(items, list) else None


def listed_form(folder: str) -> str:
    """A source's folder as lists filter on it."""
    # Even looking at a UNC path would contact the host that the transcript names.
    if folder.startswith(("//", "\\\\")) or "\0" in folder:
        return folder
    try:
        return normal_directory(folder) if os.path.isabs(folder) or is_foreign(folder) else folder
    except InvalidInput:
        return folder
