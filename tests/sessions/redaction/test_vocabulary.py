import importlib
import pkgutil
from typing import Literal, get_args, get_origin

import msgspec

import turnkeep
from turnkeep.scrubbing.vocabulary import CHOICES

NEVER_STORED = {"turnkeep.agent.tools", "turnkeep.integrations.asgi._requests"}


def literals(hints):
    for hint in hints:
        yield from get_args(hint) if get_origin(hint) is Literal else literals(get_args(hint))


def structs(parent=msgspec.Struct):
    for child in parent.__subclasses__():
        if child.__module__.startswith("turnkeep.") and child.__module__ not in NEVER_STORED:
            yield child
        yield from structs(child)


def test_redaction_spares_every_fixed_choice_of_every_stored_type():
    for module in pkgutil.walk_packages(turnkeep.__path__, "turnkeep."):
        importlib.import_module(module.name)
    spoilt = {
        (struct.__qualname__, choice)
        for struct in structs()
        for choice in [struct.__struct_config__.tag, *literals(struct.__annotations__.values())]
        if isinstance(choice, str) and choice and choice not in CHOICES
    }
    assert not spoilt, "add these to CHOICES, or a redaction of that word makes the value unreadable"


def test_a_todo_list_survives_the_redaction_of_a_status(store):
    with store.create("s") as session:
        session.add_user("What does in_progress mean?")
        session.todos.set([turnkeep.Todo("explain in_progress", "in_progress")])

    store.redact("in_progress")

    [todo] = store.read("s").todos.get()
    assert todo.status == "in_progress"
    assert "in_progress" not in todo.content
