"""Tools with rules of their own: those that a provider defines, those that it runs, and those that go on."""

import jsonschema
import pytest

import turnkeep
from tests.support.answering import CLAUDE, answer, claude, response, rules, runnable, use
from tests.support.checker import violations
from tests.support.conversations import image
from tests.support.judges import judge
from turnkeep import File

RESPONSES = "openai-responses"
GO = {"role": "user", "content": "Go."}
WAIT = [{"name": "build", "input_schema": {"type": "object"}}, {"type": "wait_20261101", "name": "wait"}]


@pytest.fixture
def asked(session):
    session.add_user("Go.")
    return session


@pytest.fixture
def quick():
    with turnkeep.open(":memory:") as store, store.create() as session:
        session.add_user("Go.")
        yield session


def item(kind, **fields):
    return {"type": kind, "id": "x_1", "call_id": "a", "status": "completed", **fields}


SHELL = item("shell_call", action={"commands": ["ls"], "max_output_length": 9})
PATCH = item("apply_patch_call", operation={"type": "delete_file", "path": "a"})
COMPUTER = item("computer_call", action={"type": "screenshot"}, pending_safety_checks=[])
SEARCH = item("tool_search_call", execution="client", arguments={"query": "tide"})
APPROVAL = {
    "type": "mcp_approval_request",
    "id": "mcpr_1",
    "name": "f",
    "arguments": "{}",
    "server_label": "s",
}
FOUND = [{"type": "function", "name": "tide", "parameters": {}, "strict": False}]
EXIT = {"type": "exit", "exit_code": 0}


@pytest.mark.parametrize(
    ("call", "name", "output", "expected"),
    [
        (SHELL, "shell", "a.py", {"output": [{"stdout": "a.py", "stderr": "", "outcome": EXIT}]}),
        (SHELL, "shell", [{"stderr": "no", "outcome": {"type": "timeout"}}], {"max_output_length": 9}),
        (PATCH, "apply_patch", "gone", {"type": "apply_patch_call_output", "status": "completed"}),
        (COMPUTER, "computer", File("image/png", image()), {"type": "computer_call_output"}),
        (COMPUTER, "computer", "no screen", {"type": "function_call_output"}),
        (SEARCH, "tool_search", FOUND, {"type": "tool_search_output", "tools": FOUND}),
        (SEARCH, "tool_search", "none", {"type": "function_call_output"}),
        (APPROVAL, "mcp_approval_request", True, {"approval_request_id": "mcpr_1", "approve": True}),
        (APPROVAL, "mcp_approval_request", "yes?", {"approve": False}),
    ],
)
def test_a_built_in_tool_of_the_callers_is_run_once_and_answered_in_its_own_form(
    quick, call, name, output, expected
):
    (opened,) = answer(quick, RESPONSES, response(call)).tool_calls
    assert (opened.name, quick.needs_reply) == (name, True)
    judge(quick.history(RESPONSES).request, RESPONSES)
    quick.run_tool(opened, lambda **arguments: output)
    quick.run_tool(opened, pytest.fail)
    history = quick.history(RESPONSES)
    judge(history.request, RESPONSES)
    assert expected.items() <= history.messages[-1].items()
    assert history.messages[1] == call or rules(history) == ["server_tool"]
    assert turnkeep.convert(history.messages, RESPONSES, RESPONSES).messages == history.messages
    assert violations(quick.history("anthropic").request, "anthropic") == []


@pytest.mark.parametrize("appended", [False, True])
def test_a_shell_call_in_the_providers_container_is_not_ours_to_run(quick, appended):
    hosted = {**SHELL, "environment": {"type": "container_reference", "container_id": "c"}}
    items = [hosted, {"type": "shell_call_output", "call_id": "a", "output": []}]
    if appended:
        quick.append(items[:1], format=RESPONSES)
        assert quick.open_calls == []
        quick.append(items[1:], format=RESPONSES)
    else:
        assert answer(quick, RESPONSES, response(*items)).tool_calls == []
    assert quick.history(RESPONSES).messages[1:] == items


def test_an_output_names_the_program_that_called_as_long_as_that_is_sent(quick):
    caller = {"type": "program", "caller_id": "p"}
    program = {"type": "program", "id": "cm_1", "call_id": "p", "code": "f()", "fingerprint": "x"}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}", "caller": caller}
    reply = answer(quick, RESPONSES, response(program, call))
    quick.finish_tool(reply.tool_calls[0], "done")
    assert quick.history(RESPONSES).messages[-1]["caller"] == caller
    quick.evict(reply.message.id, 0)
    assert "caller" not in str(quick.history(RESPONSES).messages)


def test_the_container_is_named_while_its_code_waits_and_no_longer(store, asked):
    code = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    call = use(
        "a", caller={"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}, toolset_name="browser"
    )
    answer(asked, "anthropic", claude([code, call], "tool_use", container={"id": "box"}))
    asked.close()
    with store.resume(asked.id) as session:
        session.finish_tool(session.open_calls[0], "done")
        request = session.history("anthropic").request
        assert (request["container"], request["messages"][1]["content"]) == ("box", [code, call])
        assert request["messages"][2]["content"][0]["toolset_name"] == "browser"
        session.add_user("Never mind.")
        request = session.history("anthropic").request
        assert "container" not in request
        assert "caller" not in request["messages"][1]["content"][1]


def test_an_async_call_stays_open_through_turns_and_a_resume(store, asked):
    call = {"type": "function_call", "call_id": "a", "name": "build", "arguments": "{}", "async": True}
    said = {"role": "assistant", "content": "Four."}
    assert runnable(answer(asked, RESPONSES, response(call))) == [("build", {})]
    asked.start_tool(asked.next_call())
    assert (asked.status, asked.needs_reply) == ("waiting", False)
    asked.add_user("And 2 + 2?")
    assert asked.status == "running"
    answer(asked, RESPONSES, response(said))
    asked.close()
    with store.resume(asked.id) as session:
        assert session.status == "idle"
        session.finish_tool(session.open_calls[0], "built")
        assert store.read(session.id).status == "running"
        history = session.history(RESPONSES)
        assert history.messages[3:] == [
            said,
            {"type": "function_call_output", "call_id": "a", "output": "built"},
        ]
        assert (history.repairs, history.divergence, session.status) == ([], None, "running")
        other = session.history("anthropic")
        assert rules(other) == ["background_call", "late_result"]
        assert violations(other.request, "anthropic") == []
        assert "built" in str(other.messages[-1])


def test_a_running_result_keeps_its_call_open_for_the_real_one(asked):
    def report(text):
        result = {"type": "tool_result", "tool_use_id": "a", "content": text, "status": "running"}
        return {"role": "user", "content": [result]}

    answer(asked, "anthropic", claude([use("a", "build")], "tool_use"), tools=WAIT)
    asked.append([report("Begun.")], format="anthropic")
    assert (asked.next_call(), asked.status) == (None, "running")
    answer(asked, "anthropic", claude([{"type": "text", "text": "It runs."}]), tools=WAIT)
    assert asked.status == "idle"
    asked.append([report("Half.")], format="anthropic")
    asked.finish_tool(asked.open_calls[0], "Built.")
    history = asked.history("anthropic", tools=WAIT)
    assert [block["content"] for block in history.messages[-1]["content"]] == ["Half.", "Built."]
    assert (history.messages[2], history.divergence) == (report("Begun."), None)
    without = asked.history("anthropic", tools=WAIT[:1])
    assert violations(without.request, "anthropic") == []
    assert "running" not in str(without.messages)
    assert "Built." in str(without.messages)


def test_references_name_only_tools_that_are_declared():
    known, gone, inline = ({"type": "tool_reference", "tool_name": name} for name in ("build", "gone", "new"))
    definition = {"type": "tool_definition", "definition": {"name": "new", "input_schema": {}}}
    changes = [
        {"type": "tool_addition", "tool": one}
        for one in (definition, {"type": "tool_reference", "name": "gone"})
    ]
    results = [[known, gone, inline], [gone]]
    messages = [
        GO,
        {"role": "system", "content": changes},
        {"role": "assistant", "content": [use("0"), use("1")]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": str(id), "content": one} for id, one in enumerate(results)
        ]},
    ]  # fmt: skip
    sent = turnkeep.convert(messages, "anthropic", "anthropic", model=CLAUDE, tools=WAIT).messages
    assert [block["type"] for block in sent[1]["content"]] == ["tool_addition", "text"]
    first, second = (block["content"] for block in sent[3]["content"])
    assert first == [known, inline]
    assert [block["type"] for block in second] == ["text"]


def test_anthropics_system_messages_stay_where_the_model_takes_them():
    system = {"role": "system", "content": "Read only.", "clear_at": "next_user_message"}
    effort = {"role": "system", "output_config": {"effort": "low"}}
    reply = {"role": "assistant", "content": "Yes."}

    def roles(*messages, model=CLAUDE):
        return [
            one["role"] for one in turnkeep.convert(messages, "anthropic", "anthropic", model=model).messages
        ]

    taken = [GO, system, reply, effort, GO, system]
    assert turnkeep.convert(taken, "anthropic", "anthropic", model=CLAUDE).messages == taken
    assert roles(*taken, model="claude-sonnet-4-5") == ["user", "user", "assistant", "user", "user"]
    assert roles(GO, reply, system, GO) == ["user", "assistant", "user", "user"]


def test_a_space_between_cited_blocks_reaches_every_provider():
    blocks = [{"type": "text", "text": text} for text in ("High.", " ", "Turning.")]
    messages = [GO, {"role": "assistant", "content": blocks}, GO]
    assert turnkeep.convert(messages, "anthropic", "anthropic").messages == messages
    sent = turnkeep.convert(messages, "anthropic", "bedrock").messages[1]["content"]
    assert sent == [{"text": "High. "}, {"text": "Turning."}]


def declared(tool, format):
    request = turnkeep.convert([GO], "openai-chat", format, tools=[tool]).request
    judge(request, format)
    return (request.get("toolConfig") or request.get("config") or request)["tools"][0]


def test_a_custom_tool_keeps_its_grammar_or_becomes_a_function_of_one_text():
    grammar = {"syntax": "regex", "definition": "ls.*"}
    flat = {"type": "custom", "name": "sh", "format": {"type": "grammar", **grammar}}
    nested = {"type": "custom", "custom": {"name": "sh", "format": {"type": "grammar", "grammar": grammar}}}
    assert (declared(flat, "openai-chat"), declared(nested, RESPONSES)) == (nested, flat)
    for tool in (flat, nested):
        schema = declared(tool, "anthropic")["input_schema"]
        assert schema["required"] == ["input"]
        assert "ls.*" in schema["properties"]["input"]["description"]


def test_strict_goes_to_every_provider_that_has_it():
    tool = {"name": "f", "input_schema": {"type": "object"}, "strict": True}
    assert declared(tool, "openai-chat")["function"]["strict"]
    assert declared(tool, RESPONSES)["strict"]
    assert declared(tool, "bedrock")["toolSpec"]["strict"]
    assert "strict" not in declared(tool, "gemini")["function_declarations"][0]


def test_alternatives_at_the_top_of_a_schema_become_one_object_that_accepts_them_all():
    def choice(kind, name, type):
        return {"properties": {"kind": {"const": kind}, name: {"type": type}}, "required": ["kind", name]}

    schema = {
        "anyOf": [{"$ref": "#/$defs/A"}, choice("b", "size", "integer"), {"$ref": "#/$defs/Loop"}],
        "$defs": {
            "A": choice("a", "path", "string"),
            "Loop": {"$ref": "#/$defs/Loop", **choice("c", "x", "null")},
        },
    }
    flat = declared({"name": "f", "parameters": schema}, "anthropic")["input_schema"]
    assert (flat["type"], flat["required"], "anyOf" in flat) == ("object", ["kind"], False)
    validator = jsonschema.Draft202012Validator(flat)
    assert validator.is_valid({"kind": "a", "path": "/"})
    assert validator.is_valid({"kind": "b", "size": 1})
    assert not validator.is_valid({"kind": "b", "size": "1"})
