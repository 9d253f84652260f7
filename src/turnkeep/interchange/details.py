"""What an import knows about a session beside its log."""

from typing import Any

from msgspec import Struct, field

from turnkeep.history.transcript import title_from
from turnkeep.interchange.fields import Json, as_array, as_object, as_text
from turnkeep.model.messages import Message, Text, ToolCall

# The tools with which Claude Code, opencode, Codex and Gemini CLI replace their task list.
TODO_TOOLS = frozenset({"TodoWrite", "todowrite", "update_plan", "write_todos"})


class Details(Struct):
    title: str = ""
    title_source: str = "generated"  # or "user", or "prompt"
    summary: str = ""
    kind: str = "chat"
    channel: str = ""
    parent: str = ""  # as the source names it
    folders: list[str] = field(default_factory=list)
    created_ms: int = 0
    updated_ms: int = 0
    pinned: bool = False
    preferences: dict[str, Any] = field(default_factory=dict)
    grants: list[tuple[str, str]] = field(default_factory=list)  # kind and target
    todos: list[Json] | None = None
    goal: Json | None = None

    def work_in(self, folder: object) -> None:
        """Record the working directory. The first one named stands."""
        if not self.folders and as_text(folder):
            self.folders = [as_text(folder)]

    def use_model(self, provider: object, model: object) -> None:
        if as_text(model):
            self.preferences.update(provider=as_text(provider), model=model)

    def set_todos(self, items: object) -> None:
        self.todos = [
            {
                "content": content,
                "status": as_text(item.get("status")),
                "priority": as_text(item.get("priority")),
            }
            for item in map(as_object, as_array(items))
            if (content := as_text(item.get("content") or item.get("step") or item.get("description")))
        ]

    def take_todos_from(self, call: ToolCall) -> None:
        arguments = call.arguments
        self.set_todos(arguments.get("todos") or arguments.get("plan"))

    def name_after(self, prompt: Message) -> None:
        texts = [part.text.strip() for part in prompt.parts if isinstance(part, Text) and part.text.strip()]
        # Editors put tagged context ahead of what the person typed.
        typed = next((text for text in texts if not text.startswith("<")), texts[0] if texts else "")
        self.title, self.title_source = title_from(Message("user", [Text(typed)])), "prompt"

    def name(self, title: object, source: str = "generated") -> None:
        if as_text(title).strip() and (source == "user" or self.title_source != "user"):
            self.title, self.title_source = as_text(title).strip()[:500], source
