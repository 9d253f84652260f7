"""Each format's own messages: parsed, given back, checked and converted, with no store."""

import copy
import json

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.conversations import PDF, TOOLS, b64, image, native_conversation, render, rules, user
from tests.support.judges import judge
from turnkeep import InvalidInput, providers

FORMATS = providers.FORMATS
PDF_URL = f"data:application/pdf;base64,{b64(PDF)}"

# Valid conversations made of each provider's rarer shapes, with fields that turnkeep does not know.
UNUSUAL = {
    "anthropic": [
        {
            "content": [
                {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "é"}},
                {"type": "document", "source": {"type": "file", "file_id": "file_1"}, "title": "T"},
                {"type": "image", "source": {"type": "url", "url": "https://example.org/a"}},
                {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
            ],
            "role": "user",
        },
        {
            "role": "assistant",
            "content": [
                {"type": "redacted_thinking", "data": "opaque"},
                {"signature": "s", "thinking": "", "type": "thinking"},
                {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
                {"id": "a", "input": {"z": 2**70, "a": 1.5}, "name": "f", "type": "tool_use", "novel": [1]},
                {"type": "tool_use", "id": "b", "name": "f", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "b"},
                {"tool_use_id": "a", "type": "tool_result", "content": [], "is_error": False},
                {"type": "text", "text": "And then?"},
            ],
        },
    ],
    "openai-chat": [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "name": "ada", "content": [{"type": "file", "file": {"file_data": PDF_URL}}]},
        {"role": "assistant", "content": "No.", "refusal": None, "annotations": [], "reasoning": "Hm."},
        {"role": "system", "content": "Allow it."},
        {
            "content": "",
            "role": "assistant",
            "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
            "tool_calls": [
                {"function": {"arguments": '{ "a" : 1 }', "name": "f"}, "id": "a", "type": "function"},
                {"id": "b", "type": "custom", "custom": {"name": "sql", "input": "select 1"}},
            ],
        },
        {"role": "tool", "name": "f", "tool_call_id": "a", "content": [{"type": "text", "text": "1"}]},
        {"role": "tool", "tool_call_id": "b", "content": ""},
    ],
    "openai-responses": [
        {"role": "developer", "content": "Be brief."},
        {"type": "message", "role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": text} for text in "ab"],
            "encrypted_content": "e",
        },
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}},
        {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "phase": "commentary",
            "content": [
                {"type": "output_text", "text": "So", "annotations": []},
                {"type": "refusal", "refusal": "no"},
            ],
        },
        {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "1"}]},
        {"type": "shell_call", "id": "sh_1", "call_id": "b", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "b", "output": []},
    ],
    "gemini": [
        {"parts": [{"fileData": {"fileUri": "gs://b/a.pdf", "mimeType": "application/pdf"}}, {"text": "Hi"}]},
        {
            "parts": [
                {"executable_code": {"code": "1", "language": "PYTHON"}},
                {"thought_signature": b"\xff\0", "function_call": {"name": "f"}, "text": None},
                {"function_call": {"name": "f", "args": {"a": 1}}},
            ],
            "role": "model",
        },
        {
            "role": "user",
            "parts": [
                {"function_response": {"name": "f", "response": {"error": "no"}}},
                {"function_response": {"name": "f", "response": {"a": [1]}}},
            ],
        },
        {"role": "model", "parts": [{"text": "Done"}, {"text": "", "thoughtSignature": "c2ln"}]},
    ],
    "bedrock": [
        {
            "role": "user",
            "content": [
                {"document": {"format": "txt", "name": "notes", "source": {"bytes": b"text"}}},
                {"text": "Hi"},
                {"cachePoint": {"type": "default"}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"redactedContent": b"\xff"}},
                {"citationsContent": {"content": [{"text": "So"}], "citations": []}},
                {"toolUse": {"name": "f", "input": {}, "toolUseId": "a"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "a", "content": [{"json": {"a": 1}}], "status": "success"}},
                {"text": "And then?"},
            ],
        },
    ],
}
SAMPLES = [(format, native_conversation(format)) for format in FORMATS] + list(UNUSUAL.items())
samples = pytest.mark.parametrize(("format", "messages"), SAMPLES, ids=[format for format, _ in SAMPLES])


def scramble(value):
    """Change every container in place, as a careless caller might."""
    for item in list(value.values() if isinstance(value, dict) else value):
        if isinstance(item, dict | list):
            scramble(item)
    value.clear()


@samples
def test_what_came_from_a_provider_goes_back_unchanged(format, messages):
    history = turnkeep.convert(messages, format, format, tools=TOOLS)
    assert repr(history.messages) == repr(messages)
    assert history.repairs == []
    assert violations(history.request, format) == []


@samples
def test_a_store_gives_back_the_same_whatever_the_caller_changes(open_store, format, messages):
    given = copy.deepcopy(messages)
    with open_store().create("s") as session:
        session.append(given, format)
        for value in (given, session.items(format), session.history(format, tools=TOOLS).request):
            scramble(value)
        assert repr(session.history(format).messages) == repr(messages)
    resumed = open_store().resume("s")
    assert repr(resumed.items(format)) == repr(resumed.history(format).messages) == repr(messages)


@samples
def test_every_format_converts_to_every_other(format, messages):
    for target in FORMATS:
        history = turnkeep.convert(messages, format, target, system="Be kind.", tools=TOOLS)
        assert violations(history.request, target) == []
        if target not in (format, "deepseek", "kimi"):  # those take Chat's unknown fields as they are
            judge(history.request, target)


@pytest.mark.parametrize("source", FORMATS)
def test_conversion_keeps_the_words_the_calls_and_the_image(source):
    for target in FORMATS:
        parsed = providers.parse(
            turnkeep.convert(native_conversation(source), source, target).messages, target
        )
        assert [call.arguments for one in parsed for call in one.tool_calls] == [{"path": "a"}, {"path": "b"}]
        text = " ".join(message.text for message in parsed)
        places = [
            text.index(words) for words in ("What is this?", "Let me look.", "alpha", "beta", "Thanks.")
        ]
        assert places == sorted(places)
        if "deepseek" not in (source, target):
            assert parsed[0].parts[1].data == image()


@pytest.mark.parametrize(
    ("format", "message", "field"),
    [
        ("anthropic", "hello", "messages[1] must be an object"),
        ("anthropic", {"role": "robot", "content": "x"}, "messages[1].role"),
        ("anthropic", {"role": "user"}, "messages[1].content"),
        (
            "anthropic",
            {"role": "user", "content": [{"type": "text", "text": 5}]},
            "messages[1].content[0].text",
        ),
        ("anthropic", {"role": "user", "content": [{"type": "tool_result"}]}, "content[0].tool_use_id"),
        ("anthropic", {"role": "user", "content": [{"type": "text", "text": object()}]}, "messages[1]"),
        ("anthropic", {"role": "assistant", "content": "", "tool_calls": [{}]}, "'openai-chat'"),
        ("openai-chat", {"role": "tool", "content": "x"}, "messages[1].tool_call_id"),
        (
            "openai-chat",
            {"role": "assistant", "tool_calls": [{"id": "a"}]},
            "messages[1].tool_calls[0].function",
        ),
        ("openai-chat", {"role": "user", "content": [{"type": "tool_result"}]}, "'anthropic'"),
        ("openai-responses", {"type": "function_call", "name": "f"}, "messages[1].call_id"),
        ("gemini", {"role": "user", "parts": "x"}, "messages[1].parts"),
        ("gemini", {"role": "model", "parts": [{"functionCall": {}}]}, "parts[0].functionCall.name"),
        ("bedrock", {"role": "user", "content": [{"image": {}}]}, "content[0].image.source"),
    ],
)
def test_a_wrong_shape_is_refused_by_index_and_field_and_nothing_is_stored(session, format, message, field):
    with pytest.raises(InvalidInput) as refusal:
        session.append([native_conversation(format)[-1], message], format)
    assert field in str(refusal.value)
    assert session.transcript() == []


def variants(value):
    """`value` with one field, at any depth, missing or of another type."""
    yield from (None, 7, "x", "", [], {}, [None], {"x": None})
    if isinstance(value, dict):
        for key in value:
            yield {other: item for other, item in value.items() if other != key}
            yield from ({**value, key: variant} for variant in variants(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], variant, *value[index + 1 :]] for variant in variants(item))


@pytest.mark.parametrize(("format", "messages"), UNUSUAL.items(), ids=UNUSUAL)
def test_whatever_is_accepted_can_be_rendered_and_given_back(format, messages):
    accepted = 0
    for variant in variants(messages):
        try:
            parsed = providers.parse(variant, format)
        except InvalidInput:
            continue
        accepted += 1
        assert providers.items(parsed, format) == list(variant)
        turnkeep.convert(variant, format, format)
        other = "gemini" if format == "anthropic" else "anthropic"
        request = turnkeep.convert(variant, format, other).request
        assert not variant or violations(request, other) == []
    assert accepted > 50


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(InvalidInput, match=", ".join(FORMATS)) as refusal:
        turnkeep.check([], "claude")
    assert refusal.value.code == "unknown_format"


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 5},
        {"turns": 0},
        {"context_tokens": "many"},
        {"system": 5},
        {"system": [{"type": "text", "txt": "Be kind."}]},
        {"tools": ["read"]},
        {"tools": [{"description": "nameless"}]},
        {"quirks": {"novel": 1}},
        {"quirks": {"max_images": "few"}},
        {"quirks": {"id_pattern": "("}},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(InvalidInput):
        render("anthropic", user("Hi"), **options)


@pytest.mark.parametrize("target", FORMATS)
def test_system_and_tools_are_taken_in_the_targets_shape_or_any_other(target):
    def fields(format, **options):
        request = render(format, user("Hi"), **options).request
        config = request.get("config", request)
        return request, config.get("tools") or request["toolConfig"]

    expected, _ = fields(target, system="Be kind.", tools=TOOLS)
    judge(expected, target)
    assert "Be kind." in json.dumps(expected) and "Read a file." in json.dumps(expected)
    for source in FORMATS:
        assert fields(target, system="Be kind.", tools=fields(source, tools=TOOLS)[1])[0] == expected


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize(
    "message", [{"role": "system", "content": "Be kind."}, {"parts": [{"text": "Be kind."}]}]
)
def test_a_system_prompt_given_as_messages_is_not_lost(target, message):
    request = render(target, user("Hi"), system=[message]).request
    judge(request, target)
    assert "Be kind." in json.dumps(request)


def test_geminis_own_schema_becomes_json_schema_for_others():
    paths = {"type": "ARRAY", "min_items": 1, "items": {"type": "STRING", "nullable": True}}
    schema = {"type": "OBJECT", "properties": {"file_paths": paths}, "required": ["file_paths"]}
    tools = [{"function_declarations": [{"name": "read", "parameters": schema}]}]
    assert render("gemini", user("Hi"), tools=tools).request["config"]["tools"] == tools
    assert render("anthropic", user("Hi"), tools=tools).request["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"file_paths": {"type": "array", "minItems": 1, "items": {"type": ["string", "null"]}}},
        "required": ["file_paths"],
    }


@pytest.mark.parametrize("target", FORMATS)
def test_a_window_that_keeps_nothing_still_gives_a_valid_request(target):
    assert violations(render(target, user(""), text_only=True).request, target) == []


def test_the_targets_own_system_blocks_and_built_in_tools_pass_unchanged():
    system = [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}]
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    request = render("anthropic", user("Hi"), system=system, tools=tools).request
    assert (request["system"], request["tools"]) == (system, tools)
    with pytest.raises(InvalidInput, match="another provider"):
        render("openai-chat", user("Hi"), tools=tools)


def test_a_stored_system_message_follows_the_given_one_and_is_not_repeated():
    messages = [{"role": "system", "content": "Stored."}, {"role": "user", "content": "Hi"}]

    def system(**options):
        return turnkeep.convert(messages, "openai-chat", "anthropic", **options).request["system"]

    assert system() == system(system="Stored.") == "Stored."
    assert [block["text"] for block in system(system="Given.")] == ["Given.", "Stored."]


def test_only_the_newest_cache_marks_are_kept():
    marked = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [marked]}] * 5
    history = turnkeep.convert(messages, "anthropic", "anthropic", system=[marked])
    assert ["cache_control" in one["content"][0] for one in history.messages] == [
        False,
        False,
        True,
        True,
        True,
    ]
    assert rules(history) == ["cache_marks"] * 2


def test_real_transcripts_come_back_exactly_and_render_validly_everywhere(corpus):
    runs = json.loads((corpus / "openai-chat/tau-bench/gpt-4o-airline.json").read_text())
    for run in runs[::10]:
        assert providers.items(providers.parse(run["traj"], "openai-chat"), "openai-chat") == run["traj"]
        for target in FORMATS:
            assert violations(turnkeep.convert(run["traj"], "openai-chat", target).request, target) == []
