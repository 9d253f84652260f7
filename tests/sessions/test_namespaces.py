import pytest

from tests.support.turns import texts, turn
from turnkeep import File, NotFound, SessionNotFound, Text
from turnkeep.storage import codec
from turnkeep.storage.log import blobs

PDF = File("application/pdf", bytes(range(256)) * 20)


@pytest.mark.parametrize("stranger", ["", "ACME", "acm%", "acme\0"], ids=ascii)
def test_a_tenant_reaches_nothing_of_another_by_id_list_search_blob_or_fork(store, stranger):
    acme, other = store.namespace("acme"), store.namespace(stranger)
    with acme.create("s") as session:
        secret = session.add_user([Text("confidential"), PDF])
    for reach in (other.read, other.resume, other.fork, other.control, other.delete):
        with pytest.raises(SessionNotFound):
            reach("s")
    with pytest.raises(SessionNotFound):
        other.create(parent="s")
    assert other.sessions(subagents=True) == other.search("confidential") == []
    assert blobs.fetch(store._db, other._scope.codec, [codec.digest_of(PDF.data)]) == {}

    with acme.resume("s"), other.create("s") as own:  # the same id, and a lease of its own
        turn(own, "mine")
        own.add_user([PDF])
        with pytest.raises(NotFound):
            own.fork(before=secret.id)
    other.delete("s", permanently=True)
    assert acme.read("s").transcript() == [secret] and texts(acme.fork("s")) == ["confidential"]
