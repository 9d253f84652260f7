import threading
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkeep
from tests.support.turns import context_texts, texts, turn
from turnkeep.testing import Fault, inject

SETTLING = {"cancel": "cancelled", "discard": "discarded", "fail": "failed", "promote": "promoted"}
STEPS = st.tuples(
    st.sampled_from(["admit", "admit", "edit", "reorder", "resume", *SETTLING]),
    st.sampled_from("abc"),
    st.booleans(),
)


def ids(inputs):
    return [item.id for item in inputs]


@settings(max_examples=20)
@given(steps=st.lists(STEPS, min_size=6, max_size=25))
def test_the_ledger_follows_its_model_and_a_settled_input_never_changes(store, steps):
    session = store.create(uuid.uuid4().hex)
    status, text, queue, said = {}, {}, [], []
    for number, (verb, id, from_outside) in enumerate(steps):
        inputs = (store.control(session.id) if from_outside and verb != "promote" else session).inputs
        arguments = {"edit": (id, f"edit {number}"), "reorder": ([id],)}.get(verb, (id,))
        if verb == "resume":
            session.close()
            session = store.resume(session.id)
            assert ids(session.recovery.pending_inputs) == queue
        elif verb == "admit":
            inputs.admit(id, id)
            if id not in status:
                status[id], text[id] = "admitted", id
                queue.append(id)
        elif id not in status or status[id] not in ("admitted", SETTLING.get(verb)):
            with pytest.raises(turnkeep.InvalidState if id in status else turnkeep.NotFound):
                getattr(inputs, verb)(*arguments)
        else:
            getattr(inputs, verb)(*arguments)
            if verb == "edit":
                text[id] = arguments[1]
            elif verb == "reorder":
                queue.sort(key=lambda other: other != id)
            elif status[id] == "admitted":
                status[id] = SETTLING[verb]
                queue.remove(id)
                said += [text[id]] * (verb == "promote")
        everything = session.inputs.pending() + session.inputs.settled()
        assert ids(everything)[: len(queue)] == queue
        assert {item.id: (item.status, item.text) for item in everything} == {
            id: (status[id], text[id]) for id in status
        }
    assert texts(session) == said
    session.close()


def test_promotion_and_its_message_are_one_transaction(session):
    image = turnkeep.File("image/png", b"\x89PNG" * 1000)
    session.inputs.admit(["look", image], "i", "now")
    with inject(Fault("db.append.commit")), pytest.raises(turnkeep.StorageError):
        session.inputs.promote("i")
    assert (ids(session.inputs.pending("now")), texts(session)) == (["i"], [])
    message = session.inputs.promote("i")
    assert message.parts == [turnkeep.Text("look"), image]
    assert session.inputs.get("i").message_id == message.id
    assert session.needs_reply


def test_an_id_cannot_be_admitted_again_with_other_content(session):
    session.inputs.admit("one", "i")
    with pytest.raises(turnkeep.InvalidInput, match="other content"):
        session.inputs.admit("two", "i")
    with pytest.raises(turnkeep.InvalidInput, match="delivery"):
        session.inputs.admit("two", delivery="later")
    assert [item.text for item in session.inputs.pending()] == ["one"]


def test_another_worker_queues_in_mid_reply_and_promotion_waits_for_its_end(open_store, session):
    session.add_user("hi")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("hel")
        steer = open_store().control("s").inputs.admit("shorter", delivery="steer")
        assert session.inputs.pending("steer") == [steer]
        with pytest.raises(turnkeep.InvalidState):
            session.inputs.promote(steer.id)
    session.inputs.promote(steer.id)
    assert texts(session) == ["hi", "hel", "shorter"]


def test_of_a_racing_cancel_and_promotion_exactly_one_wins(open_store, session):
    control, cancelled = open_store().control("s"), []
    names = [session.inputs.admit(str(number), str(number)).id for number in range(20)]
    together = threading.Barrier(2, timeout=30)

    def race(act, won):
        for name in names:
            together.wait()
            try:
                act(name)
                won.append(name)
            except turnkeep.InvalidState:
                pass

    other, promoted = threading.Thread(target=race, args=(control.inputs.cancel, cancelled)), []
    other.start()
    race(session.inputs.promote, promoted)
    other.join()
    assert sorted(promoted + cancelled) == sorted(names)
    assert texts(session) == promoted


def test_recovery_shows_the_queue_as_it_was_at_resume(store, session):
    session.inputs.admit("only an input", "i")
    session.close()
    resumed = store.resume_latest()
    resumed.inputs.promote("i")
    assert ids(resumed.recovery.pending_inputs) == ["i"]


def test_a_damaged_input_is_reported_and_spares_the_others(store, session):
    session.inputs.admit("one", "a")
    session.inputs.admit("two", "b")
    session.close()
    key = store._scope.codec.label("a")
    store._db.write("test", lambda tx: tx.run("UPDATE records SET data = ? WHERE key = ?", b"garbage", key))
    recovery = store.resume("s").recovery
    assert ids(recovery.pending_inputs) == ["b"]
    assert "'a'" in recovery.damaged[0].reason


def test_promotion_attaches_shared_context(store, session):
    turn(store.create("other"), "the secret is 7")
    shared = session.shared_context.add("other")
    session.inputs.admit("what is it?", "i")
    session.inputs.promote("i", attach=[shared.id])
    assert "the secret is 7" in context_texts(session)[1]
    assert session.inputs.get("i").status == "promoted"
