"""Tells the model of its goal and todos, in a stored message, so that later requests keep their prefix."""

from collections.abc import Iterator

from turnkeep.engine import prompts
from turnkeep.engine.writer import Writer
from turnkeep.model.messages import Message, Text
from turnkeep.state.goal import Goal, SessionGoal
from turnkeep.state.todos import Todo, Todos

_OPENING, _CLOSING = "<session-reminder>", "</session-reminder>"


def remind(writer: Writer) -> Message | None:
    with writer.lock:
        lines = list(_lines(SessionGoal(writer).get(), Todos(writer).get()))
        if not lines:
            return None
        text = "\n".join([_OPENING, *lines, _CLOSING])
        earlier = (message.text for message in reversed(writer.conversation().messages) if message.synthetic)
        if text == next((said for said in earlier if said.startswith(_OPENING)), None):
            return None
        return prompts.add(writer, [Message("user", [Text(text)], synthetic=True, audience="model")])[0]


def _lines(goal: Goal | None, todos: list[Todo]) -> Iterator[str]:
    """Nothing that changes with every request, or each resume would add another reminder."""
    if goal is not None and goal.status != "complete":
        yield f"Your goal ({goal.status.replace('_', ' ')}): {goal.objective}"
        yield "Finishing a plan or a todo list does not by itself reach the goal."
    if any(todo.status in ("pending", "in_progress") for todo in todos):
        yield "Your todo list:"
        yield from (f"- [{todo.status.replace('_', ' ')}] {todo.content}" for todo in todos)
