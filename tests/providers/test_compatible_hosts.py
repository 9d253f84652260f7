"""What hosts that speak another's format really send, and what goes back to them."""

import base64
import subprocess
import sys

import pytest

import turnkeep
from tests.support.answering import answer, chunk, claude, completion, response, rules, runnable, use
from tests.support.conversations import image
from tests.support.judges import judge
from turnkeep import File

PORT = '{"port":"Brest"}'
TIDE = [("tide", {"port": "Brest"})]


@pytest.fixture
def quick():
    with turnkeep.open(":memory:") as store, store.create() as session:
        session.add_user("Go.")
        yield session


def piece(arguments, name=None, **rest):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return chunk(tool_calls=[{"index": 0, **rest, "function": function}])


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece("", "tide", id="a"), piece(PORT), piece(PORT)], TIDE),
        ([piece(PORT[:5], "tide", id="a"), piece(PORT[5:]), piece(PORT, "tide", id="a")], TIDE),
        ([piece(PORT[:1], "tide", id="a"), piece(PORT[:8]), piece(PORT)], TIDE),
        ([piece("{}", "tide", id="a"), piece(PORT[:5]), piece(PORT[5:])], TIDE),
        ([piece("null", "tide", id="a"), piece(PORT), piece("{}")], TIDE),
        (
            [piece("", "tide", id="a"), chunk("tool_calls"), piece(PORT[:5]), chunk("stop"), piece(PORT[5:])],
            TIDE,
        ),
        ([piece(PORT[:5], "tide", id="a"), piece(PORT[5:], id="b")], TIDE),
        ([piece(PORT[:5], "tide", id="a"), piece(PORT[5:], id="a", index=1)], TIDE),
        ([piece("", "ti", id="a"), piece(PORT, "de")], TIDE),
        ([piece(PORT, "tide"), piece('{"port":"Cork"}', "tide")], [*TIDE, ("tide", {"port": "Cork"})]),
        ([piece(PORT, "tide", id="a"), piece(PORT, "tide", id="a", index=1)], TIDE * 2),
        ([piece('{"a":', "f", id="a"), piece('{"a":1}'), piece("}")], [("f", {"a": {"a": 1}})]),
        ([piece('{"a":', "f", id="a"), piece("{}"), piece("}")], [("f", {"a": {}})]),
        ([piece("{}", "f", id="a"), piece(None, "g", id="b", index=1)], [("f", {}), ("g", {})]),
        ([piece('{"a":', "f", id="a"), piece('{"b":1}')], []),
        (
            [
                chunk(
                    tool_calls=[
                        {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sh", "input": "l"}}
                    ]
                ),
                chunk(tool_calls=[{"index": 0, "custom": {"input": "s"}}]),
            ],
            [("sh", {"input": "ls"})],
        ),
    ],
)
def test_a_calls_pieces_are_joined_however_the_host_cuts_them(quick, pieces, expected):
    assert runnable(answer(quick, "openai-chat", *pieces, chunk("tool_calls"))) == expected


def test_a_stream_cut_after_a_placeholder_leaves_no_call_to_run(quick):
    assert answer(quick, "openai-chat", piece("{}", "wipe", id="a")).tool_calls == []


def test_a_whole_response_may_lack_a_calls_id_and_arguments(quick):
    reply = answer(quick, "openai-chat", completion(tool_calls=[{"function": {"name": "tide"}}]))
    assert runnable(reply) == [("tide", {})]
    judge(quick.history("openai-chat").request, "openai-chat")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_legacy_function_call_is_run_and_answered_in_its_own_form(quick, streamed):
    call = {"name": "tide", "arguments": PORT}
    pieces = [
        chunk(function_call={**call, "arguments": ""}),
        chunk("function_call", function_call={"arguments": PORT}),
    ]
    reply = answer(
        quick, "openai-chat", *(pieces if streamed else [completion(content=None, function_call=call)])
    )
    quick.finish_tool(reply.tool_calls[0], "high")
    assert quick.history("openai-chat").messages[1:] == [
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "tide", "content": "high"},
    ]


def test_a_message_beside_a_delta_is_read_once(quick):
    def both(delta, whole, finish=None):
        choice = {"delta": {"content": delta}, "message": {"content": whole}, "finish_reason": finish}
        return {"object": "chat.completion", "choices": [choice]}

    assert answer(quick, "openai-chat", both("", "Noon.", "stop")).text == "Noon."
    stream = [both("", ""), both("No", "No"), both("on.", "Noon."), both("", "Noon.", "stop")]
    assert answer(quick, "openai-chat", *stream).text == "Noon."
    assert not quick.needs_reply


def test_content_that_the_host_parsed_as_json_is_text_again(quick):
    assert answer(quick, "openai-chat", completion(content={"a": 1})).text == '{"a":1}'
    assert answer(quick, "openai-chat", chunk(content="No. "), chunk("stop", content=0)).text == "No. 0"


TEXT = {"type": "reasoning.text", "index": 0}
SEALED = {"type": "reasoning.encrypted", "index": 0}
THINKING = {"type": "thinking"}


@pytest.mark.parametrize(
    ("field", "pieces", "whole"),
    [
        (
            "reasoning_details",
            [[{**TEXT, "text": "a", "signature": ""}], [{**TEXT, "text": "a"}], [{**TEXT, "signature": "s"}]],
            [{**TEXT, "text": "aa", "signature": "s"}],
        ),
        (
            "reasoning_details",
            [
                [{**TEXT, "text": "a"}],
                [{**SEALED, "data": "x"}],
                [{**SEALED, "data": "y"}],
                [{**TEXT, "text": "b"}],
            ],
            [{**TEXT, "text": "a"}, {**SEALED, "data": "x"}, {**SEALED, "data": "y"}, {**TEXT, "text": "b"}],
        ),
        (
            "thinking_blocks",
            [
                [{**THINKING, "thinking": text, "signature": signature}]
                for text, signature in [("a", ""), ("b", ""), ("ab", "s"), ("c", ""), ("", "t")]
            ],
            [
                {**THINKING, "thinking": "ab", "signature": "s"},
                {**THINKING, "thinking": "c", "signature": "t"},
            ],
        ),
        ("reasoning_opaque", ["c2VhbGVkIGFuZCBzaWduZWQ="] * 2, "c2VhbGVkIGFuZCBzaWduZWQ="),
    ],
)
def test_sealed_reasoning_goes_back_whole_and_only_to_its_model(quick, field, pieces, whole):
    events = [chunk(**{field: one}, channel="analysis") for one in pieces]
    answer(quick, "openai-chat", *events, chunk("stop", content="Hi"), model="one")
    plain = {"role": "assistant", "content": "Hi"}
    assert quick.history("openai-chat", model="one").messages[1] == {**plain, field: whole}
    assert quick.history("openai-chat", model="other").messages[1] == plain


def encoded(data):
    return base64.b64encode(data).decode()


PNG, WAV = image(), b"RIFF....WAVE"
PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(PNG)}"}}
DRAWN = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": encoded(PNG)}


def block(kind, **body):
    return {f"contentBlock{kind}": {"contentBlockIndex": 0, **body}}


@pytest.mark.parametrize(
    ("format", "events", "media_type", "data"),
    [
        (
            "openai-chat",
            [completion(audio={"id": "a", "data": encoded(WAV), "transcript": "Hi"})],
            "audio/wav",
            WAV,
        ),
        (
            "openai-chat",
            [
                chunk(audio={"data": encoded(b"1"), "transcript": "Hi"}),
                chunk("stop", audio={"data": encoded(b"2")}),
            ],
            "audio/pcm",
            b"12",
        ),
        ("openai-chat", [completion(content="", images=[PICTURE])], "image/png", PNG),
        ("openai-chat", [chunk(images=[PICTURE]), chunk("stop")], "image/png", PNG),
        ("mistral", [chunk("stop", content=[PICTURE])], "image/png", PNG),
        ("openai-responses", [response(DRAWN)], "image/png", PNG),
        (
            "openai-responses",
            [{"type": "response.audio.delta", "delta": encoded(WAV)}, response()],
            "audio/wav",
            WAV,
        ),
        (
            "bedrock",
            [
                block("Start", start={"image": {"format": "png"}}),
                *(
                    block("Delta", delta={"image": {"source": {"bytes": half}}})
                    for half in (PNG[:9], PNG[9:])
                ),
                block("Stop"),
                {"messageStop": {"stopReason": "end_turn"}},
            ],
            "image/png",
            PNG,
        ),
    ],
)
def test_media_in_a_reply_is_a_file_of_which_every_provider_hears(quick, format, events, media_type, data):
    reply = answer(quick, format, *events)
    assert [(one.media_type, one.data) for one in reply.message.parts if type(one) is File] == [
        (media_type, data)
    ]
    quick.add_user("Thanks.")
    for target in ("anthropic", "openai-chat", "openai-responses", "gemini", "bedrock"):
        history = quick.history(target)
        judge(history.request, target)
        assert history.messages[1] == DRAWN or (reply.text or media_type) in str(history.messages[1])


def test_a_spoken_reply_is_stored_as_it_came_and_goes_back_as_its_transcript(quick):
    spoken = {
        "role": "assistant",
        "audio": {"id": "a", "data": encoded(WAV), "transcript": "Hi", "expires_at": 1},
    }
    named = {"role": "assistant", "audio": {"id": "b"}}
    quick.append([spoken, {"role": "user", "content": "And?"}, named], format="openai-chat")
    assert quick.items("openai-chat")[1::2] == [spoken, named]
    assert quick.history("openai-chat").messages[1::2] == [{"role": "assistant", "content": "Hi"}, named]


def message(id, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}


def test_items_replace_their_deltas_whatever_indexes_the_host_gave(quick):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}
    events = [
        {"type": "response.output_item.added", "item": thought},
        {"type": "response.output_item.done", "item": thought},
        {"type": "response.output_item.added", "item": {**message("msg_1", ""), "content": []}},
        {"type": "response.output_text.delta", "content_index": 3, "delta": "No"},
        {"type": "response.output_text.delta", "content_index": 4, "delta": "on."},
        {"type": "response.output_item.done", "item": message("msg_1", "Noon.")},
        {"type": "response.completed", "response": response()},
    ]
    assert answer(quick, "openai-responses", *({"output_index": 0, **one} for one in events)).text == "Noon."
    assert quick.history("openai-responses").messages[1:] == [thought, message("msg_1", "Noon.")]


@pytest.mark.parametrize("model", ["deepseek-v4", "gpt-5"])
def test_a_hosts_own_ids_and_reasoning_go_back_to_it_alone(quick, model):
    content = [{"type": "reasoning_text", "text": "Hm."}]
    items = [{"type": "reasoning", "id": "7f/" * 40, "summary": [], "content": content}, message("8e=", "Hi")]
    answer(quick, "openai-responses", response(*items), model=model)
    quick.add_user("And?")
    assert quick.history("openai-responses", model=model).messages[1:3] == items
    assert quick.history("openai-responses", model="gpt-4o").messages[1] == {
        "role": "assistant",
        "content": "Hi",
    }


def test_a_call_id_that_the_host_issued_is_not_renamed_for_it(quick):
    reply = answer(quick, "openai-chat", piece(PORT, "tide", id="x" * 90), chunk("tool_calls"), model="house")
    quick.finish_tool(reply.tool_calls[0], "high")
    assert rules(quick.history("openai-chat", model="house")) == []
    assert rules(quick.history("openai-chat", model="gpt-5")) == ["illegal_id"]


def test_gemini_behind_its_openai_endpoint_gets_signatures_and_others_do_not(quick):
    def signatures(model):
        replies = quick.history("openai-chat", model=model).messages[1::2]
        return [str(one["tool_calls"][0].get("extra_content")) for one in replies]

    quick.finish_tool(answer(quick, "anthropic", claude([use("a")], "tool_use")).tool_calls[0], "done")
    signed = piece(PORT, "tide", id="b", extra_content={"google": {"thought_signature": "real"}})
    reply = answer(quick, "openai-chat", signed, chunk("stop"), model="gemini-3-pro")
    quick.finish_tool(reply.tool_calls[0], "high")
    first, second = signatures("gemini-3-pro")
    assert "skip_thought_signature_validator" in first
    assert "real" in second
    assert signatures("gpt-5") == ["None", "None"]


def test_gemini_pairs_a_result_with_its_call_when_only_one_has_an_id():
    for call, result in (({}, {"id": "made_up"}), ({"id": "issued"}, {})):
        contents = [
            {"role": "user", "parts": [{"text": "Go."}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f", **call}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"a": 1}, **result}}]},
        ]
        history = turnkeep.convert(contents, "gemini", "gemini", model="gemini-2.5-pro")
        assert (history.messages, history.repairs) == (contents, [])


def test_a_dialect_has_its_own_rules_and_a_store_is_readable_without_it(tmp_path):
    turnkeep.register_format(
        "acme", "openai-chat", {"id_pattern": r"ac_\w{6}", "id_prefix": "ac_", "id_hash_length": 6}
    )
    with turnkeep.open(tmp_path / "s.db") as store, store.create("s") as session:
        session.append([{"role": "user", "content": "Go."}], format="acme")
        session.append([{"role": "assistant", "content": [use("toolu_1")]}], format="anthropic")
        history = session.history("acme")
        assert (history.format, history.messages[1]["tool_calls"][0]["id"][:3]) == ("acme", "ac_")
        reply = answer(session, "acme", chunk(reasoning_content="Hm."), chunk("stop", content="Hi"))
        assert (reply.message.format, reply.message.origin.provider) == ("openai-chat", "acme")
        assert session.history("acme").messages[-1]["reasoning_content"] == "Hm."
        assert session.history("acme").divergence is None
    reader = "turnkeep.open(sys.argv[1]).read('s')"
    program = f"import sys, turnkeep; print({reader}.history('openai-chat').messages[-1])"
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "s.db"], text=True)
    assert printed == "{'role': 'assistant', 'content': 'Hi'}\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("gemini", "openai-chat"), "built-in"),
        (("Two words", "openai-chat"), "name"),
        (("new", "cohere"), "base must be"),
        (("new", "gemini", {"max_imagez": 1}), "unknown quirk"),
        (("new", "gemini", {"max_images": "many"}), "wrong value"),
        (("taken", "gemini", {"max_images": 2}), "registered already"),
    ],
)
def test_a_wrong_dialect_is_refused(arguments, complaint):
    turnkeep.register_format("taken", "gemini", {"max_images": 1})
    with pytest.raises(turnkeep.InvalidInput, match=complaint):
        turnkeep.register_format(*arguments)


def test_an_installed_package_can_bring_a_dialect(tmp_path, monkeypatch):
    (tmp_path / "some_host.py").write_text(
        'RULES = {"base": "openai-chat", "quirks": {"system_later": False}}'
    )
    (info := tmp_path / "some_host-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: some-host\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[turnkeep.formats]\nsome-host = some_host:RULES\nbroken = some_host:NO\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    messages = [{"role": "user", "content": "Go."}, {"role": "system", "content": "Stop."}]
    assert [repair.rule for repair in turnkeep.check(messages, "some-host")] == ["late_system"]
    with pytest.raises(turnkeep.InvalidInput, match="some_host:NO"):
        turnkeep.check(messages, "broken")
