"""Coverage-guided fuzzing: whatever goes in, only a `TurnkeepError` may come out.

Run as `python -m tests.torture.fuzz TARGET [libFuzzer options]`. Random bytes rarely get past a parser, so
most inputs are recipes for changing a sound sample. `--unguided` tries 200 random recipes instead, which
take less time than instrumenting the code does.
"""

import copy
import itertools
import json
import logging
import os
import random
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import atheris
import msgspec

from tests.torture.scale import SEED

UNGUIDED_RUNS = 200
IS_GUIDED = "--unguided" not in sys.argv

with atheris.instrument_imports(include=["turnkeep"]) if IS_GUIDED else nullcontext():
    import turnkeep
    from tests.support import model_events
    from tests.support.checker import violations
    from tests.support.conversations import native_conversation
    from tests.support.model_server import Call, Reply
    from tests.support.turns import ask_for_tools, turn
    from turnkeep import providers
    from turnkeep.following import cursors
    from turnkeep.integrations.asgi import _requests
    from turnkeep.interchange.registry import AGENTS, importers
    from turnkeep.model.deltas import Delta
    from turnkeep.providers.registry import format_named
    from turnkeep.storage import codec

    importers()
    SAMPLES = {format: native_conversation(format) for format in providers.FORMATS}
    for name, sample in SAMPLES.items():
        turnkeep.convert(sample, name, name)

ODD = [
    None,
    True,
    -1,
    2**70,
    1e400,
    float("nan"),
    "",
    " ",
    "\0",
    "\ud800",
    "{",
    "x" * 300,
    [],
    [[]],
    {},
    {"": {}},
]


def places(value):
    """Every (container, key) inside `value`."""
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(value[key])


def changed(value, data):
    value = copy.deepcopy(value)
    for _ in range(data.ConsumeIntInRange(1, 4)):
        if not (found := list(places(value))):
            break
        container, key = data.PickValueInList(found)
        action = data.ConsumeIntInRange(0, 3)
        if action == 0:
            del container[key]
        elif action == 1:
            other, other_key = data.PickValueInList(found)
            container[key] = copy.deepcopy(other[other_key])
        else:
            container[key] = copy.deepcopy(data.PickValueInList(ODD))
    return value


def spliced(raw, data):
    at = data.ConsumeIntInRange(0, len(raw))
    return (
        raw[:at] + data.ConsumeBytes(data.ConsumeIntInRange(0, 8)) + raw[at + data.ConsumeIntInRange(0, 8) :]
    )


def check_history(session, data):
    format = data.PickValueInList(list(providers.FORMATS))
    history = session.history(format, model="model")
    # Unknown blocks and fields go back to their own provider as they came, so only another's view is judged.
    sources = {message.format for message in session._view.context().messages}
    if history.messages and sources.isdisjoint(format_named(format).formats):
        # Of an image, turnkeep reads only the header.
        problems = [one for one in violations(history.request, format) if "unreadable image" not in one]
        assert not problems, (format, problems, history.request)


def codec_target():
    awkward = turnkeep.Message(
        "user", [turnkeep.Text("\ud800", {"\ud800": 2**80}), turnkeep.File("a", bytes(3000))]
    )
    payloads = [
        codec.encode_entry(one).payload
        for one in [awkward, *providers.parse(SAMPLES["anthropic"], "anthropic")]
    ]
    body = bytes(codec.unframe(codec.join_row(payloads, 1), seed=1))

    def fuzz(data):
        # A right checksum takes the input on to the decoders behind it.
        choice = data.ConsumeIntInRange(0, 2)
        if choice == 0:
            row = spliced(codec.join_row(payloads, 1), data)
        else:
            row = codec.frame(spliced(body, data) if choice == 1 else data.ConsumeBytes(200), seed=1)
        with suppress(turnkeep.TurnkeepError):
            codec.unpack(codec.frame(data.ConsumeBytes(60), flags=data.ConsumeIntInRange(0, 3)), list[Delta])
        for entry in codec.decode_row(row, 1):
            if isinstance(entry, codec.Escaped):
                codec.resolve(entry, {})

    return fuzz


def streams_target():
    reply = Reply("Some text.", [Call("tool", {"a": [1]})], thinking="Hmm.")
    scripts = [(format, *model_events.script(format, reply)) for format in providers.FORMATS]
    store = turnkeep.open(":memory:")

    def fuzz(data):
        format, whole, events = data.PickValueInList(scripts)
        with store.create() as session:
            session.add_user("Go.")
            with suppress(turnkeep.TurnkeepError):
                if data.ConsumeIntInRange(0, 3) == 0:
                    session.append(changed(SAMPLES[format], data), format=format)
                else:
                    with session.reply(session.history(format, model="model")) as recording:
                        for event in changed(events if data.ConsumeBool() else [whole], data):
                            recording.feed(event)
            session.items(format)
            check_history(session, data)

    return fuzz


def importers_target():
    samples = [[SAMPLES["anthropic"]], [SAMPLES["openai-chat"]]]
    with turnkeep.open(":memory:") as store, store.create() as session:
        session.append(SAMPLES["anthropic"], format="anthropic")
        session.compact("Summary.", keep_turns=1)
        samples += [
            [json.loads(turnkeep.export_session(store, session.id, format))] for format in ("json", "atif")
        ]
        for format in AGENTS:
            text = turnkeep.export_session(store, session.id, format)
            samples.append(msgspec.json.Decoder().decode_lines(text))
    if corpus := os.environ.get("TURNKEEP_CORPUS"):
        for path in sorted(Path(corpus).rglob("*.json*")):
            if 0 < path.stat().st_size < 20_000:
                texts = path.read_bytes().split(b"\n") if path.suffix == ".jsonl" else [path.read_bytes()]
                samples.append([msgspec.json.decode(text) for text in texts if text.strip()])
    path = Path("sample.jsonl").resolve()

    def fuzz(data):
        records = data.PickValueInList(samples)
        by_bytes = data.ConsumeIntInRange(0, 4) == 0
        raw = "\n".join(map(json.dumps, records if by_bytes else changed(records, data))).encode()
        path.write_bytes(spliced(raw, data) if by_bytes else raw)
        with turnkeep.open(":memory:") as store:
            turnkeep.import_sessions(store, path)
            for info in store.sessions(subagents=True):
                store.read(info.id).transcript()
                check_history(store.read(info.id), data)

    return fuzz


def cursors_target():
    store = turnkeep.open(":memory:")
    session = store.create("s")
    session.regenerate(turn(session, "one").id)
    session.run_tool(ask_for_tools(session, "a", "b")[0], str)
    session.reply(session.history("anthropic")).__enter__().write("so far")
    sound, uid = [event.cursor for event in store.follow("s", timeout=0)], session._view.state.uid

    def fuzz(data):
        cursor = data.PickValueInList(sound)
        if data.ConsumeBool():
            cursor = spliced(cursor.encode(), data).decode("latin-1")
        else:  # a right tag takes the input on to the follower
            place = msgspec.to_builtins(cursors.place_of(cursor, uid, "s"))
            with suppress(UnicodeError, OverflowError):
                cursor = cursors.cursor_of(changed(json.loads(json.dumps(place)), data), uid)
        assert len(list(itertools.islice(store.follow("s", after=cursor, timeout=0), 100))) < 100

    return fuzz


def web_target():
    text, image = {"type": "text", "text": "Hi."}, "data:image/png;base64,AAAA"
    answer = {"type": "tool-a", "state": "approval-responded", "approval": {"id": "3-a-0", "approved": True}}
    parts = [text, {"type": "file", "mediaType": "image/png", "url": image, "filename": "a.png"}]
    messages = [
        {"id": "1", "role": "assistant", "parts": [answer]},
        {"id": "2", "role": "user", "parts": parts},
    ]
    content = [text, {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}]
    run = {"threadId": "s", "runId": "r", "messages": [{"id": "1", "role": "user", "content": content}]}
    run["resume"] = [{"interruptId": "3-a-0", "status": "resolved", "payload": {"approved": False}}]
    samples = [
        (
            _requests.from_ai_sdk,
            {"id": "s", "trigger": "submit-message", "messageId": "2", "messages": messages},
        ),
        (_requests.from_ai_sdk, {"id": "s", "trigger": "submit-message", "messages": messages[:1]}),
        (_requests.from_ag_ui, run | {"forwardedProps": {"regenerate": True}}),
    ]
    for parse, body in samples:
        parse(body)

    def fuzz(data):
        parse, body = data.PickValueInList(samples)
        by_bytes = data.ConsumeIntInRange(0, 3) == 0
        raw = json.dumps(body if by_bytes else changed(body, data)).encode()
        parse(_requests.json_object(spliced(raw, data) if by_bytes else raw))

    return fuzz


def main():
    logging.disable()
    os.chdir(tempfile.mkdtemp(dir="."))
    fuzz = globals()[f"{sys.argv.pop(1)}_target"]()

    def one_input(raw):
        with suppress(turnkeep.TurnkeepError):
            fuzz(atheris.FuzzedDataProvider(raw))

    if IS_GUIDED:
        atheris.Setup(sys.argv, one_input)
        atheris.Fuzz()
    else:
        rng = random.Random(SEED)
        for _ in range(UNGUIDED_RUNS):
            one_input(rng.randbytes(rng.randrange(300)))
        print(f"Done {UNGUIDED_RUNS} runs", file=sys.stderr)


if __name__ == "__main__":
    main()
