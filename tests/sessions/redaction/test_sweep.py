import base64
import json
import pickle

import pytest

import turnkeep
from tests.support.checker import violations
from tests.support.children import running_python
from tests.support.stored import decoded, nowhere
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep import File, InvalidInput, Message, Reasoning, StorageError, Text
from turnkeep.providers import FORMATS
from turnkeep.storage.maintenance import redacting
from turnkeep.testing import Fault, inject

SECRET = "zq7x9w4kv2secret"


def thinking_reply(thought, text="done", signature="c2lnbmVk"):
    blocks = [
        {"type": "thinking", "thinking": thought, "signature": signature},
        {"type": "text", "text": text},
    ]
    return {"role": "assistant", "content": blocks}


def assert_valid(store):
    for info in store.sessions(limit=0):
        for format in FORMATS:
            assert violations(store.read(info.id).history(format).request, format) == [], (info.id, format)


def spread(store, folder, secret=SECRET):
    """Put the secret wherever a store can hold text."""
    (folder / ".env").write_text(f"KEY={secret}\n")
    with store.create("s", directory=folder, summary=f"about {secret}", trace=f"t-{secret}") as session:
        session.add_user(f"{'x ' * 34}{secret} and on", key=f"key-{secret}")
        session.append([thinking_reply(f"I saw {secret}")], format="anthropic")
        session.append([Message("user", [Text(f"filler {n} {secret * (n == 150)}")]) for n in range(300)])
        session.add_user(["see", File("text/plain", f"{secret} {'.' * 5000}".encode(), f"{secret}.txt")])
        big, structured, binary = ask_for_tools(session, "big", "json", "zip", command=f"curl -H {secret}")
        session.finish_tool(big, "long " * 20_000 + secret)
        session.finish_tool(structured, {secret: [f"a\n{secret}"]})
        session.finish_tool(binary, [File("application/zip", b"\0\xff" + secret.encode())])
        session.append([Message("assistant", [Text(secret[:5]), Text(secret[5:])], metadata={"m": secret})])
        session.rewind(turn(session, f"rewound {secret}").id)
        session.compact(f"summary {secret}", keep_turns=2)
        session.inputs.admit(f"queued {secret}", id=f"input-{secret}")
        session.preferences.set_draft(f"draft {secret}")
        session.todos.set([{"content": f"rotate {secret}"}])
        session.entries.put(f"n-{secret}", f"k-{secret}", pickle.dumps({"token": secret}))
        session.update(metadata={"note": secret})
        session.fork(input=f"fork {secret}").close()
    store.prompts.add(f"typed {secret}")
    store.create("titled", title=f"title {secret}").close()


def test_the_secret_is_gone_from_every_payload_search_export_and_byte(store, target, tmp_path):
    spread(store, tmp_path)
    assert store.search(SECRET) and not nowhere(SECRET, store, target)
    before = decoded(store)
    preview = store.redact(SECRET, dry_run=True)
    assert decoded(store) == before

    report = store.redact(SECRET)
    assert report == preview and report.left == [] and SECRET not in repr(report)
    assert nowhere(SECRET, store, target) and nowhere(SECRET[:10], store, target)
    assert store.search(SECRET) == [] and store.search("filler 299") and store.search("redacted")
    for info in store.sessions():
        exported = turnkeep.export_session(store, info.id, "json")
        assert "REDACTED" in exported and SECRET not in exported
    assert_valid(store)
    assert store.redact(SECRET).findings == []

    session = store.resume("s")
    assert session.recovery.damaged == [] and "not the real value" in session.inputs.pending()[0].text
    assert "REDACTED" in session.preferences.get().draft and "REDACTED" in store.prompts.recent()[0].text
    [(_, state)] = session.entries.items(session.entries.names()[0])
    assert pickle.loads(state) == {"token": "[REDACTED]******"}


def test_every_text_column_is_redacted_or_known_to_hold_no_content(store):
    identifiers = {"namespace", "id", "parent_id", "forked_from", "holder", "title_source", "repository"}
    accounted_for = {
        "sessions": {*redacting.TEXT_COLUMNS["sessions"], *identifiers, "status", "source", "worker"},
        "usage": {
            *redacting.TEXT_COLUMNS["usage"],
            "key",
            "kind",
            "status",
            "turn",
            "service_tier",
        },
        "erased_usage": {"namespace", "key", "source", "kind", "name", "provider", "status", "service_tier"},
        "erased_logs": {"uid"},
        "data_keys": {"namespace", "wrapped"},
        "records": {"namespace", "kind", "key", "data"},
        "entries": {"data"},
        "deltas": {"data"},
        "blobs": {"namespace", "digest", "data"},
        "marks": {"name"},
        "search_index": {"words"},
        "blob_uses": {"namespace", "digest"},
        "logs": {"uid", "namespace"},
        "jumps": {"reason"},
        "unindexed": {"namespace"},
        "turnkeep_migrations": {"name", "checksum"},
    }
    db = store._db
    sql = (
        "SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c"
        " WHERE t.type <> 'shadow' AND t.name NOT LIKE 'sqlite%' AND c.type NOT IN ('INTEGER', 'BIGINT')"
        if db.dialect == "sqlite"
        else "SELECT table_name::text, column_name::text FROM information_schema.columns"
        " WHERE table_schema = current_schema() AND data_type NOT IN ('bigint', 'integer')"
    )
    found = {}
    for table, column in db.query(sql):
        found.setdefault(table, set()).add(column)
    assert found == accounted_for


@pytest.mark.parametrize(
    "secret", ['p"ä\\ss/w\nörd😀', "4111111111111111", '"pin":"9', "text", "user", "pending"]
)
def test_a_secret_that_looks_like_structure_leaves_the_history_valid(store, session, secret):
    session.inputs.admit(f"say {secret}")
    session.append([{"role": "user", "content": [{"text": secret, "type": "text"}]}], format="anthropic")
    arguments = json.dumps({"pin": "9", "card": 4111111111111111, "s": secret}, separators=(",", ":"))
    call = {"id": "call_1", "type": "function", "function": {"name": "pay", "arguments": arguments}}
    session.append([{"role": "assistant", "content": None, "tool_calls": [call]}], format="openai-chat")
    session.finish_tool(session.open_calls[0], {"nested": arguments})
    store.redact(secret)
    assert_valid(store)
    prompt, reply, result = store.read("s").transcript()
    seen = [prompt.text, reply.tool_calls[0].raw_arguments, result.text, session.inputs.pending()[0].text]
    assert reply.tool_calls[0].arguments and result.parts[0].output
    for _ in range(3):
        assert not any(secret in text for text in seen)
        secret = json.dumps(secret)[1:-1]


def test_signed_reasoning_is_dropped_and_evictions_stay_on_their_part(store, session):
    session.add_user("go")
    reply = thinking_reply(SECRET, "hidden from the model")
    reply["content"].append({"type": "text", "text": "shown"})
    [message] = session.append([reply], format="anthropic")
    session.evict(message.id, 1)
    session.append([{"role": "user", "content": "on"}, thinking_reply("clean")], format="anthropic")
    store.redact(SECRET)
    _, first, _, second = session.transcript()
    assert [type(part) for part in first.parts] == [Text, Text]
    assert second.parts[0] == Reasoning("clean", "c2lnbmVk")
    request = json.dumps(session.history("anthropic").request)
    assert "shown" in request and "hidden from" not in request


def test_a_scan_leaves_signatures_and_ordinary_code_alone(store, session):
    key = "AKIA" + "IOSFODNN7EXAMPLE"
    session.add_user(f"use {key}; token = get_token(user1); password = settings.db2.password")
    session.append([thinking_reply("hm", signature=f"x/{key}/y")], format="anthropic")
    report = store.redact(secrets=True)
    assert {(finding.kind, finding.session_id) for finding in report.findings} == {("AWS access key", "s")}
    prompt, reply = session.transcript()
    assert prompt.text.startswith("use [REDACTED AWS access key") and prompt.text.endswith("db2.password")
    assert reply.parts[0].signature == f"x/{key}/y"


def test_a_file_kept_as_unusual_base64_loses_the_secret_too(store, session, target):
    data = base64.encodebytes(f"{SECRET} {'pad ' * 30}".encode()).decode()
    file = {"type": "file", "file": {"filename": "a.txt", "file_data": f"data:text/plain;base64,{data}"}}
    session.add_user([file])
    store.redact(SECRET)
    assert data[:20].encode() not in decoded(store)
    assert_valid(store)


def test_a_redacted_checkpoint_refuses_to_restore(store, tmp_path):
    path = tmp_path / ".env"
    path.write_text(SECRET)
    session = store.create(directory=tmp_path)
    prompt = session.add_user("clean it up")
    with session.files.edit(path):
        path.write_text("clean")
    store.redact(SECRET)
    with pytest.raises(turnkeep.TurnkeepError):
        session.rewind(prompt.id, files=True)
    assert path.read_text() == "clean"


def test_other_tenants_keep_their_text_and_the_trash_loses_it(store):
    for name in ("", "other"):
        with store.namespace(name).create("s") as session:
            session.add_user("long " * 20_000 + SECRET)
    store.delete("s")
    store.redact(SECRET)
    assert SECRET not in texts(store.read("s"))[0]
    assert SECRET in texts(store.namespace("other").read("s"))[0]


def test_a_log_that_only_a_fork_keeps_alive_is_redacted(store, session, target):
    turn(session, SECRET)
    fork = session.fork()
    session.close()
    store.delete("s", permanently=True)
    assert {finding.session_id for finding in store.redact(SECRET).findings} == {fork.id}
    assert SECRET not in json.dumps(fork.history("anthropic").request) and nowhere(SECRET, store, target)


def test_what_cannot_be_reached_is_reported(store):
    store.create(f"id-{SECRET}").add_user("hello")
    store._db.write("test", lambda tx: tx.run("UPDATE entries SET data = ?", b"garbled"))
    left = store.redact(SECRET).left
    assert ["id cannot change" in left[0], "damaged" in left[1], SECRET in repr(left)] == [True, True, False]


def test_a_redaction_that_fails_half_way_can_be_run_again(store, target, tmp_path):
    spread(store, tmp_path)
    with inject(Fault("db.redact.commit", skip=3)), pytest.raises(StorageError):
        store.redact(SECRET)
    assert_valid(store)
    store.redact(SECRET)
    assert nowhere(SECRET, store, target)


@pytest.mark.parametrize("text", [None, "", "  a ", 12345, ["long enough", 5], "x" * 30_000])
def test_text_that_cannot_be_a_secret_is_refused(text):
    with turnkeep.open(":memory:") as store, pytest.raises(InvalidInput):
        store.redact(text)


LIVE_WRITER = """
    import json, sys, turnkeep
    from tests.support.turns import ask_for_tools
    secret = sys.argv[2]
    def pause():
        print("paused"); input()
    with turnkeep.open(sys.argv[1], delta_window=0) as store, store.create("s") as session:
        session.add_user(f"my key is {secret}")
        [call] = ask_for_tools(session, "env")
        session.run_tool(call, lambda: (pause(), f"KEY={secret}")[1])
        history = session.history("anthropic")
        with session.reply(history) as reply:
            print(secret in json.dumps(history.request))
            for piece in ("It is ", secret[:7], secret[7:], " as I said. " * 20):
                reply.write(piece)
            pause()
"""


def test_a_writer_in_another_process_stops_sending_it_and_never_writes_it_back(store, target):
    with running_python(LIVE_WRITER, target, SECRET) as child:
        assert child.stdout.readline() == "paused\n"
        store.redact(SECRET)
        print(file=child.stdin, flush=True)
        assert [child.stdout.readline(), child.stdout.readline()] == ["False\n", "paused\n"]
        assert nowhere(SECRET[:7], store, target) and texts(store.read("s"))[-1].startswith("It is [REDACTED")
        print(file=child.stdin, flush=True)
        assert child.wait() == 0
    assert nowhere(SECRET, store, target)
    assert store._db.query("SELECT 1 FROM records WHERE kind = 'redaction'") == []
    assert_valid(store)


@pytest.mark.parametrize("window", [0, 60])
@pytest.mark.parametrize("pieces_before", [1, 2])
def test_a_secret_split_across_deltas_is_removed_in_mid_reply(store, open_store, window, pieces_before):
    session = open_store(delta_window=window).create("s")
    session.add_user("tell me")
    pieces = [f"it is {SECRET[:6]}", SECRET[6:], " and so on" * 9]
    with session.reply(session.history("anthropic")) as reply:
        for number, piece in enumerate(pieces):
            if number == pieces_before:
                store.redact(SECRET)
                assert SECRET not in "".join(texts(store.read("s")))
            reply.write(piece)
        reply._deltas._save()
        assert texts(store.read("s"))[-1].startswith("it is [REDACTED text")
        assert SECRET[:6].encode() not in decoded(store)
    assert reply.message.text.endswith("value]" + " and so on" * 9)


def test_a_history_built_before_the_redaction_is_renewed_when_its_reply_begins(store, session):
    session.add_user(SECRET)
    history = session.history("anthropic")
    request = history.request
    request["max_tokens"] = 5
    store.redact(SECRET)
    with session.reply(history) as reply:
        assert history.request is request and request["max_tokens"] == 5 and SECRET not in json.dumps(request)
        reply.write("ok")
    assert session.history("anthropic").divergence is None


def test_a_draft_still_in_memory_is_not_saved_with_the_secret(store, session, target, monkeypatch):
    monkeypatch.setattr("turnkeep.state.preferences.WINDOW_SECONDS", 60)
    session.preferences.set_draft(f"typing {SECRET}")
    store.redact(SECRET)
    session.close()
    assert store.read("s").preferences.get().draft.startswith("typing [RED") and nowhere(
        SECRET, store, target
    )


def test_the_write_filter_keeps_the_secret_off_the_disk(open_store, target, tmp_path):
    store = open_store(redact=[SECRET], redact_secrets=True, delta_window=0)
    token = "ghp_" + "a1B2" * 9
    with store.create("s", title=SECRET, summary=SECRET) as session:
        assert "REDACTED GitHub token" in session.add_user(f"{SECRET} {token}").text
        [call] = ask_for_tools(session, "env")
        assert session.finish_tool(call, SECRET) == session.finish_tool(call, SECRET)
        with session.reply(session.history("anthropic")) as reply:
            for character in f"{token} then {SECRET} and the rest " * 3:
                reply.write(character)
        session.inputs.admit(SECRET)
        session.fork(input=SECRET).close()
        say(session, "done")
    store.control("s").update(title=token)
    store.prompts.add(token)
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": SECRET}]))
    turnkeep.import_sessions(store, [tmp_path / "chat.json"])
    assert len(store.sessions()) == 3 and nowhere(SECRET, store, target) and nowhere(token, store, target)
