"""Replays exchanges that live APIs answered. Set TURNKEEP_TRAFFIC, or keep `traffic` beside the corpus.

Run with `-s` for the figures. An exception must be of a kind that is listed here, and lose no content.
"""

import json
import os
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

import turnkeep
from tests.support import traffic
from tests.support.traffic import as_on_the_wire, events_of, messages_of, said, substance, tools_of

# Repairs of requests that were accepted, each with the reason why it is made all the same.
NEEDLESS_REPAIRS = {
    "empty_text": "some models and hosts refuse an empty text",
    "empty_message": "the same, where that text was the whole message",
    "role_order": "some models refuse a first turn of the assistant's, or none of the user's",
    "misplaced_result": "results follow their own call, though the host joins two replies in a row",
    "repeated_id": "Anthropic refuses a repeated id in most places",
    "null_fields": "the API refuses a null in most items",
    "reasoning_required": "DeepSeek needs it when thinking is on, which a history cannot tell",
    "result_media": "OpenAI refuses media in a Chat result, though some hosts take it",
    "media_type": "the bytes are an image, labelled as a video",
    "orphan_result": "the call is in a conversation that the host keeps, and we send whole histories",
}
TOO_LONG = re.compile(r"(?i)too long|context (length|window)|exceed")  # which is the caller's to window
ABOUT_THE_HISTORY = re.compile(r"messages|input\b|content block|s3Uri|tool call call|toolResult|\bItem '")


@pytest.fixture(scope="module")
def recordings():
    corpus = os.environ.get("TURNKEEP_CORPUS")
    folder = os.environ.get("TURNKEEP_TRAFFIC") or (corpus and Path(corpus).with_name("traffic"))
    if not (folder and Path(folder).is_dir()):
        pytest.skip("TURNKEEP_TRAFFIC is not set")
    return list(traffic.recordings(Path(folder)))


@pytest.fixture
def memory():
    with turnkeep.open(":memory:") as store:
        yield store


def exchanges(recordings, status=200):
    return [
        (one["source"], each) for one in recordings for each in one["exchanges"] if each["status"] == status
    ]


def history_for(session, exchange):
    return session.history(exchange["format"], model=exchange["model"], tools=tools_of(exchange))


def record(session, history, exchange):
    with session.reply(history) as reply:
        for event in events_of(exchange):
            reply.feed(event)
    return reply


def tell(name, total, exceptions):
    print(f"\n{name}: {total - sum(exceptions.values())} of {total}; exceptions: {dict(exceptions)}")


def is_within(few, many):
    """Whether all of `few` is in `many`, where a repair may have added text or moved a result."""
    texts = "".join(value for kind, value in many if kind == "text")
    return all(value in texts if kind == "text" else (kind, value) in many for kind, value in few)


def test_every_reply_has_the_recorded_text_calls_stop_reason_and_usage(recordings, memory):
    wrong, exceptions, all = [], Counter(), exchanges(recordings)
    for source, exchange in all:
        expected = said(exchange)
        with memory.create() as session:
            session.add_user("Go.")
            try:
                reply = record(
                    session, session.history(exchange["format"], model=exchange["model"]), exchange
                )
            except turnkeep.InvalidInput as error:
                assert expected == traffic.Said(), source
                exceptions[error.code] += 1
                continue
        calls = [(call.name, call.arguments) for call in reply.message.tool_calls] if reply.message else []
        usage = reply.usage
        tokens = usage and (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)
        got = traffic.Said(reply.text, calls, reply.stop_reason, tokens if any(tokens or ()) else None)
        expected.tokens = expected.tokens if any(expected.tokens or ()) else None
        ends_in_usage = exchange["format"] in traffic.CHAT and expected.tokens
        has_ended = expected.stop not in ("queued", "failed") and (expected.stop or ends_in_usage)
        if got != expected or bool(has_ended) != bool(reply.message and not reply.message.interrupted):
            wrong.append((source, got, expected))
    tell("replies", len(all), exceptions)
    assert not wrong


def test_every_accepted_request_comes_back_equal(recordings, memory):
    wrong, exceptions = [], Counter()
    all = [(source, one) for source, one in exchanges(recordings) if messages_of(one)]
    for source, exchange in all:
        accepted = messages_of(exchange)
        with memory.create() as session:
            session.append(accepted, format=exchange["format"])
            history = history_for(session, exchange)
        ours = as_on_the_wire(history.messages)
        if ours != accepted:
            rules = {repair.rule for repair in history.repairs}
            exceptions["+".join(sorted(rules))] += 1
            kept = [one for one in substance(accepted) if "orphan_result" not in rules or one[0] != "result"]
            if not (rules and rules <= NEEDLESS_REPAIRS.keys() and is_within(kept, substance(ours))):
                wrong.append((source, history.repairs))
    tell("requests", len(all), exceptions)
    assert not wrong
    assert sum(exceptions.values()) < len(all) / 50


def continues(first, second):
    """The client's copy of the first reply, and what it added, if the second request goes on from there."""
    if any(one["status"] != 200 or not messages_of(one) for one in (first, second)):
        return None
    before, after = messages_of(first), messages_of(second)
    if (first["format"], first["model"]) != (second["format"], second["model"]) or len(after) <= len(before):
        return None
    if substance(after[: len(before)]) != substance(before):
        return None

    def is_the_models(item):
        is_output = item.get("type", "").endswith("_output") and item.get("execution") != "server"
        return item.get("role", "assistant") in ("assistant", "model") and not is_output

    rest = after[len(before) :]
    start = next((at for at, item in enumerate(rest) if not is_the_models(item)), len(rest))
    return (rest[:start], rest[start:]) if start else None


def is_faithful(copy, reply):
    """Some clients edit a reply, make up calls, or send its reasoning back as text."""
    found = substance(copy)
    text = "".join(value for kind, value in found if kind == "text")
    calls = [value for kind, value in found if kind == "call"]
    return text == "".join(reply.text.split()) and calls == reply.calls


def with_our_ids(added, copy, calls):
    """Some clients make up their own ids for the calls."""
    theirs = [
        one.get("call_id") or one.get("id", "")
        for item in copy
        for one in item.get("tool_calls") or [item]
        if "function" in one or one.get("type") == "function_call"
    ]
    text = json.dumps(added)
    for id, call in zip(theirs, calls, strict=False):
        text = text.replace(json.dumps(id), json.dumps(call.id)) if len(theirs) == len(calls) else text
    return json.loads(text)


def test_the_next_request_has_the_substance_of_the_accepted_one(recordings, memory):
    wrong, exceptions, total = [], Counter(), 0
    for recording in recordings:
        for first, second in pairwise(recording["exchanges"]):
            copy, added = continues(first, second) or (None, None)
            if copy is None or not is_faithful(copy, said(first)):
                continue
            total += 1
            with memory.create() as session:
                session.append(messages_of(first), format=first["format"])
                reply = record(session, history_for(session, first), first)
                session.append(with_our_ids(added, copy, reply.message.tool_calls), format=first["format"])
                history = history_for(session, second)
            ours, theirs = substance(as_on_the_wire(history.messages)), substance(messages_of(second))
            if ours == theirs:
                continue
            rules = {repair.rule for repair in history.repairs}
            exceptions["+".join(sorted(rules)) or "we send back more than the client did"] += 1
            if not (rules <= NEEDLESS_REPAIRS.keys() - {"orphan_result"} and is_within(theirs, ours)):
                wrong.append((recording["source"], rules, ours, theirs))
    tell("turns", total, exceptions)
    assert not wrong
    assert sum(exceptions.values()) < total / 20


def test_what_a_provider_refused_for_its_history_is_not_what_we_would_send(recordings):
    refused = [
        (source, one)
        for source, one in exchanges(recordings, 400)
        if ABOUT_THE_HISTORY.search(error := str(one["response"])) and not TOO_LONG.search(error)
    ]
    repeated = []
    for source, exchange in refused:
        format, messages = exchange["format"], messages_of(exchange)
        history = turnkeep.convert(
            messages, format, format, model=exchange["model"], tools=tools_of(exchange)
        )
        if not history.repairs or as_on_the_wire(history.messages) == messages:
            repeated.append(source)
    tell("refusals", len(refused), Counter(repeated))
    if not refused:
        pytest.skip("these recordings hold no such refusal")
    assert not repeated
