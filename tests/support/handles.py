"""Everything that can be done with the handles on one session, for tests of whose rows they reach."""

import turnkeep
from tests.support.turns import ask_for_tools, turn


def furnish(session, owner):
    """Give the session some of every kind of state, all of it naming `owner`."""
    session.update(title=owner, metadata={"owner": owner})
    turn(session, owner)
    [call] = ask_for_tools(session, "look", owner=owner)
    session.run_tool(call, lambda owner: owner)
    session.entries.put("notes", "", owner)
    session.inputs.admit(owner)
    session.preferences.set_draft(owner)
    session.preferences.flush()


def reads(handle):
    return {
        "info": handle.info,
        "entries": lambda: handle.entries.get("notes"),
        "inputs": lambda: handle.inputs.pending(),
        "grants": lambda: handle.grants.all(),
    } | (
        {
            "history": lambda: handle.history("openai-chat").request,
            "context": handle.context,
            "transcript": handle.transcript,
            "draft": lambda: handle.preferences.get(),
            "usage": lambda: handle.usage.facts(),
        }
        if isinstance(handle, turnkeep.SessionReader)
        else {}
    )


def writes(handle, owner):
    if isinstance(handle, turnkeep.Session):
        return {
            "add_user": lambda: handle.add_user(owner),
            "set": lambda: handle.entries.put("notes", "", owner),
            "update": lambda: handle.update(title=owner),
        }
    if isinstance(handle, turnkeep.Control):
        return {
            "update": lambda: handle.update(title=owner),
            "input": lambda: handle.inputs.admit(owner),
            "stop": handle.stop,
        }
    return {}


def outcomes(handle, owner):
    """By name, what each read and write gave as text, or the error."""
    found = {}
    for name, action in (reads(handle) | writes(handle, owner)).items():
        try:
            found[name] = repr(action())
        except turnkeep.TurnkeepError as error:
            found[name] = error
    return found
