"""The agent's todo list."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from turnkeep.engine import access
from turnkeep.engine.view import View, noted
from turnkeep.model.entries import now_ms
from turnkeep.model.errors import InvalidInput
from turnkeep.state import checks

TODOS_NOTE = "turnkeep.todos"


class Todo(Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed", "cancelled"] = "pending"
    priority: Literal["high", "medium", "low"] = "medium"


class Todos:
    """`session.todos`. The list follows rewind and fork."""

    def __init__(self, view: View) -> None:
        self._view = view

    def get(self) -> list[Todo]:
        return access.current_note(self._view, TODOS_NOTE, list[Todo]) or []

    def set(self, todos: Sequence[Todo | Mapping[str, Any] | str]) -> list[Todo]:
        """Replace the whole list. An item is a `Todo`, a dict of its fields, or just its content."""
        if not isinstance(todos, list | tuple):
            raise InvalidInput(f"todos must be a list, not {todos!r:.60}")
        items = checks.storable([Todo(todo) if isinstance(todo, str) else todo for todo in todos])
        checked: list[Todo] = checks.as_type(items, list[Todo], "the todo list")
        for item in items:
            checks.only_known(item, Todo.__struct_fields__, "a todo's field")
        if not all(todo.content.strip() for todo in checked):
            raise InvalidInput("a todo is blank; say what is to be done")
        access.leased(self._view).commit("todos", [noted(TODOS_NOTE, checked, now_ms())])
        return checked
