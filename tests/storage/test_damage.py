import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checker import violations
from tests.support.turns import ask_for_tools, say, texts, turn
from turnkeep import File, Message, Text
from turnkeep.model.entries import Note
from turnkeep.storage import codec


def spoil(store, table, key, index):
    """Flip one byte in the payload of that row."""
    value, data = store._db.query(f"SELECT {key}, data FROM {table} ORDER BY {key}")[index]
    spoilt = data[:-1] + bytes([data[-1] ^ 1])
    store._db.write("test", lambda tx: tx.run(f"UPDATE {table} SET data = ? WHERE {key} = ?", spoilt, value))


def test_one_damaged_row_is_reported_and_the_rest_resumes(store, open_store, session, caplog):
    session.add_user("go")
    session.run_tool(ask_for_tools(session, "t")[0], lambda: "result")
    say(session, "done")
    session.close()
    spoil(store, "entries", "position", 2)
    resumed = open_store().resume("s")  # the first store still has it whole in memory
    assert [(found.first, found.last, found.reason) for found in resumed.recovery.damaged] == [
        (3, 3, "checksum mismatch")
    ]
    assert texts(resumed) == ["go", "result", "done"]
    assert violations(resumed.history("anthropic").request, "anthropic") == []
    assert "damaged" in caplog.text


def test_sealing_leaves_a_damaged_row_as_it_is(store, session):
    session.append([Message("user", [Text(str(number))]) for number in range(3)])
    spoil(store, "entries", "position", 1)
    damaged = store._db.query("SELECT * FROM entries ORDER BY position")[1]
    session.append([Message("user", [Text("more")])] * 300)
    assert damaged in store._db.query("SELECT * FROM entries")
    assert texts(store.read("s")) == ["0", "2", *["more"] * 300]


def test_a_damaged_segment_does_not_take_its_neighbours(store, session):
    session.append([Message("user", [Text(str(number))]) for number in range(600)])
    session.close()
    spoil(store, "entries", "position", 1)
    resumed = store.resume("s")
    assert [(found.first, found.last) for found in resumed.recovery.damaged] == [(257, 512)]
    assert texts(resumed) == [str(number) for number in [*range(256), *range(512, 600)]]


def test_a_damaged_blob_becomes_a_placeholder(store, session):
    session.add_user(["look", File("image/png", bytes(5000), name="shot.png")])
    session.close()
    spoil(store, "blobs", "digest", 0)
    resumed = store.resume("s")
    assert "blob" in resumed.recovery.damaged[0].reason
    assert [block["type"] for block in resumed.history("anthropic").messages[0]["content"]] == [
        "text",
        "text",
    ]


def test_a_damaged_delta_is_reported(open_store):
    store = open_store(delta_window=0)
    session = store.create("s")
    turn(session, "hi")
    reply = session.reply(session.history("anthropic")).__enter__()
    for text in "abc":
        reply.write(text)
    spoil(store, "deltas", "position", 1)
    recovery = store.resume("s", takeover=True).recovery
    assert (recovery.interrupted_reply.text, len(recovery.damaged)) == ("ac", 1)


def test_an_entry_from_a_newer_release_does_not_hide_its_neighbours():
    known = codec.encode_entry(Note("n", 1)).payload
    with_new_field = bytes([known[0] + 1]) + known[1:] + b"\xc3"
    first, unknown, last = codec.decode_row(codec.join_row([known, b"\x91\x63", with_new_field], 1), 1)
    assert first == last == Note("n", 1) and isinstance(unknown, codec.Damaged)


def test_a_payload_that_decompresses_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "MAX_DECOMPRESSED_BYTES", 1000)
    sizeless = zstandard.ZstdCompressor(write_content_size=False).compress(bytes(2000))
    for data in (codec.frame(bytes(2000), compress_from=0), codec.frame(sizeless, flags=1)):
        with pytest.raises(codec.Damaged, match="limit"):
            codec.unframe(data)


any_text = st.text(st.characters(codec=None) | st.sampled_from("\0\ud800\udc00\x1b"), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)


@given(values, any_text)
def test_any_value_comes_back_exactly(value, text):
    assert repr(codec.unpack(codec.pack(value), object)) == repr(value)
    assert repr(codec.decode_own(codec.encode_entry(Note(text, value)))) == repr(Note(text, value))
    assert codec.from_column(codec.to_column(text).encode().decode()) == text
