"""The providers' real clients against a loopback server, recorded by a real store."""

import anthropic
import httpx
import pytest
from google.genai import types

import turnkeep
from tests.support.children import running_python
from tests.support.conversations import TOOLS, image
from tests.support.model_server import Call, Failure, ModelServer, Reply, signature
from turnkeep import File, Usage

FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
ASKS = Reply(
    "Let me read both — they’re short.",
    [Call("read", {"path": "naïve.txt"}), Call("read", {"path": "b"})],
    thinking="The answer is in the files.",
    cached_tokens=60,
)


def send(client, history, stream):
    request = history.request
    if history.format == "gemini":
        return (client.models.generate_content_stream if stream else client.models.generate_content)(
            **request
        )
    if history.format == "anthropic":
        return client.messages.create(**request, max_tokens=100, stream=stream)
    api = client.responses if history.format == "openai-responses" else client.chat.completions
    return api.create(**request, stream=stream)


def step(session, server, format, stream=True):
    history = session.history(format, model="model", system="Be brief.", tools=TOOLS)
    with server.client(format) as client, session.reply(history) as reply:
        answer = send(client, history, stream)
        for event in answer if stream else [answer]:
            reply.feed(event)
    return history, reply


def without(value, *keys):
    if isinstance(value, dict):
        return {
            key: without(item, *keys) for key, item in value.items() if key not in keys and item is not None
        }
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("format", FORMATS[:3])
@pytest.mark.parametrize("source", ["raw events", "helper events"])
def test_the_stored_message_equals_the_one_that_the_sdk_assembles(session, format, source):
    session.add_user("What do the files say?")
    history = session.history(format, model="model")
    with ModelServer([ASKS]) as server, server.client(format) as client, session.reply(history) as reply:
        if format == "anthropic":
            helper = client.messages.stream(**history.request, max_tokens=100)
        else:
            helper = (client.responses if "responses" in format else client.chat.completions).stream(
                **history.request
            )
        with helper as stream:
            for event in stream:
                if source == "helper events":
                    reply.feed(event)
            if format == "anthropic":
                expected = [{"role": "assistant", "content": stream.get_final_message().to_dict()["content"]}]
            elif format == "openai-chat":
                expected = [stream.get_final_completion().choices[0].message.to_dict()]
            else:
                expected = stream.get_final_response().to_dict()["output"]
        if source == "raw events":
            with ModelServer([ASKS]) as again, again.client(format) as other:
                for event in send(other, history, True):
                    reply.feed(event)
    helper_only = ("parsed", "parsed_output", "parsed_arguments", "index")
    assert without(session.items(format)[1:], *helper_only) == without(expected, *helper_only)
    assert (reply.text, reply.usage) == (ASKS.text, Usage(100, 20, 60))
    assert "parsed" not in str(session.history(format).messages)


def test_the_stored_gemini_message_holds_what_the_sdks_chat_records(session):
    session.add_user("What do the files say?")
    with ModelServer([ASKS, ASKS]) as server, server.client("gemini") as client:
        chat = client.chats.create(model="model")
        with session.reply(session.history("gemini")) as reply:
            for chunk in chat.send_message_stream("What do the files say?"):
                reply.feed(chunk)
    recorded = []  # the chat keeps each chunk's text apart
    for part in (part for content in chat.get_history()[1:] for part in content.parts):
        if recorded and part.text and recorded[-1].text and part.thought == recorded[-1].thought:
            recorded[-1].text += part.text
        else:
            recorded.append(part)
    assert types.Content.model_validate(session.items("gemini")[1]).parts == recorded


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_loop_sends_its_reasoning_back_and_each_request_extends_the_last(session, format, stream):
    session.add_user(["What is this?", File("image/png", image())])
    with ModelServer([ASKS, Reply("A square.")]) as server:
        first, reply = step(session, server, format, stream)
        for call in reply.tool_calls:
            session.run_tool(call, lambda path: {"path": path})
        second, reply = step(session, server, format, stream)
    assert (reply.text, session.needs_reply, server.rejections) == ("A square.", False, [])
    assert (second.repairs, second.divergence) == ([], None)
    assert second.messages[: len(first.messages)] == first.messages
    assert (ASKS.thinking if format == "openai-chat" else signature(1)) in str(server.requests[1].body)


def test_one_conversation_moves_through_every_provider_with_cut_streams(session):
    cut = Reply(ASKS.text, ASKS.calls, ASKS.thinking, piece=4, cut_after=10)
    session.add_user("Go.")
    with ModelServer([ASKS, cut] * 4 + [Reply("Done.")]) as server:
        for format, following in zip(FORMATS, FORMATS[1:] + FORMATS[:1], strict=True):
            _, reply = step(session, server, format)
            session.run_tool(reply.tool_calls[0], lambda path: "read")
            with pytest.raises(Exception, match=r"(?i)connection|closed"):
                step(session, server, following)
        _, reply = step(session, server, "anthropic")
    assert (reply.text, server.rejections) == ("Done.", [])


def test_after_a_rejection_a_safer_history_is_accepted_and_later_ones_extend_it(open_store):
    def fussy(request):
        if signature(1) in str(request.body):
            return Failure(400, "Invalid `signature` in `thinking` block")
        return Reply("Fine.", thinking="Hmm.")

    with ModelServer(fussy) as server, server.client("anthropic") as client:
        with open_store().create("s") as session:
            session.add_user("One.")
            step(session, server, "anthropic")
            session.add_user("Two.")
            history = session.history("anthropic", model="model", system="Be brief.", tools=TOOLS)
            with pytest.raises(anthropic.BadRequestError), session.reply(history):
                send(client, history, False)
            safer = history.safer()
            with session.reply(safer) as reply:
                reply.feed(send(client, safer, False))
        resumed = open_store().resume("s")
        resumed.add_user("Three.")
        later, _ = step(resumed, server, "anthropic")
    assert later.messages[: len(safer.messages)] == safer.messages
    assert later.divergence is None
    assert signature(3) in str(later.messages)


AGENT = """
    import sys, anthropic, openai, turnkeep
    target, format, url = sys.argv[1:]
    session = turnkeep.open(target).resume("s")
    history = session.history(format, model="model")
    if format == "anthropic":
        create = anthropic.Anthropic(api_key="test", base_url=url).messages.create
    else:
        create = openai.OpenAI(api_key="test", base_url=url).chat.completions.create
    with session.reply(history) as reply:
        for event in create(**history.request, max_tokens=100, stream=True):
            reply.feed(event)
            print(reply.text)
"""


@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
def test_the_request_after_a_kill_extends_the_one_that_the_dead_process_sent(tmp_path, format):
    path = tmp_path / "agent.db"
    script = [
        Reply("Looking.", ASKS.calls, "Hmm."),
        Reply("0123456789" * 9, piece=10, hang_after=6),
        Reply("Done."),
    ]
    with ModelServer(script) as server, turnkeep.open(path) as store:
        with store.create("s") as session, server.client(format) as client:
            session.add_user("Go.")
            history = session.history(format, model="model")
            with session.reply(history) as reply:
                reply.feed(send(client, history, False))
            session.start_tool(reply.tool_calls[0])
        with running_python(AGENT, path, format, server.base_url(format)) as child:
            assert any(len(line) > 30 for line in child.stdout)
        sent = server.requests[1].body["messages"]
        session = store.resume("s")
        history = session.history(format, model="model")
        assert history.messages[: len(sent)] == sent
        assert history.divergence is None
        assert "0123456789" * 3 in str(history.messages[len(sent)])
        with server.client(format) as client, session.reply(history) as reply:
            reply.feed(send(client, history, False))
        session.add_user("Thanks.")
        assert session.history(format, model="model").messages[: len(history.messages)] == history.messages
    assert server.rejections == []


def test_the_server_rejects_an_illegal_history():
    with ModelServer([Reply("Unused.")]) as server:
        body = {"model": "m", "messages": [{"role": "tool", "tool_call_id": "a", "content": "x"}]}
        assert httpx.post(f"{server.url}/v1/chat/completions", json=body, trust_env=False).status_code == 400


def test_the_nulls_of_a_dumped_response_are_stored_and_not_sent(session):
    session.add_user("Go.")
    with ModelServer([ASKS]) as server, server.client("openai-responses") as client:
        response = send(client, session.history("openai-responses", model="model"), False)
    dumped = [item.model_dump() for item in response.output]
    session.append(dumped, format="openai-responses")
    history = session.history("openai-responses")
    assert session.items("openai-responses")[1:] == dumped
    assert history.messages[1:5] == [item.model_dump(exclude_none=True) for item in response.output]
    assert "null_fields" in [repair.rule for repair in history.repairs]
