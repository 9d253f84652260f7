import pytest

import turnkeep
from tests.support.turns import ask_for_tools


def test_a_hook_runs_once_for_each_resume_and_sees_what_recovery_found(store):
    seen = []
    store.on_resume(lambda session: seen.append([call.name for call in session.recovery.unknown_calls]))
    tenant = store.namespace("tenant")
    with tenant.resume("s", create=True) as session:
        session.add_user("go")
        session.start_tool(ask_for_tools(session, "deploy")[0])
    assert seen == []
    tenant.resume_latest()
    assert seen == [["deploy"]]


def test_a_hook_that_raises_leaves_the_session_free(open_store, store, session):
    session.close()
    store.on_resume(lambda session: store.read("missing"))
    with pytest.raises(turnkeep.SessionNotFound, match="missing"):
        store.resume("s", create=True)
    assert open_store().resume("s").id == "s"


def test_an_asynchronous_hook_is_refused(store):
    async def hook(session):
        pass

    with pytest.raises(turnkeep.InvalidInput, match="aio"):
        store.on_resume(hook)
