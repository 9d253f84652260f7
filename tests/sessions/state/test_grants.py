import pytest

import turnkeep
from tests.support.turns import turn
from turnkeep.state.grants import store_grants
from turnkeep.testing import Fault, inject


@pytest.fixture
def tree(tmp_path):
    for name in ("a/b/deep", "a/bc", "a/c"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "a/b/out").symlink_to(tmp_path / "a/c")
    (tmp_path / "a/b/dangling").symlink_to(tmp_path / "a/c/new")
    (tmp_path / "a/b/loop").symlink_to("loop")
    (tmp_path / "in").symlink_to(tmp_path / "a/b")
    return tmp_path


def test_a_write_grant_covers_its_subtree_and_nothing_else(store, tree):
    grants = store.create(directory=tree).grants
    assert grants.allow_write("in").target == str(tree / "a/b")
    for inside in ("a/b", "a/b/new/file", "a/b/deep/../x", "in/x"):
        assert grants.can_write(inside) and grants.can_write(tree / inside), inside
    outside = ["a", "a/bc", "a/b/../c", "a/b/out/x", "a/b/out/../x", "a/b/dangling", "a/b/loop/../out/x"]
    for path in [*outside, "a/b/\0", ""]:
        assert not grants.can_write(path), path


def test_repointing_a_granted_link_does_not_move_the_grant(session, tree):
    session.grants.allow_write(tree / "in")
    (tree / "in").unlink()
    (tree / "in").symlink_to(tree / "a/c")
    assert not session.grants.can_write(tree / "in/x")
    assert session.grants.revoke_write(tree / "in")
    assert not session.grants.can_write(tree / "a/b/x")


def test_host_patterns_match_whole_labels(session):
    for pattern in ("*.Example.com", "github.com.", "faß.de", "[::1]"):
        session.grants.allow_host(pattern)
    for host in ("a.example.com", "A.B.EXAMPLE.COM.", "github.com", "xn--fa-hia.de", "0:0::1"):
        assert session.grants.can_reach(host), host
    others = ["evilexample.com", "example.com", ".example.com", "a.example.com.evil.org", "api.github.com"]
    no_hosts = ["evil.org/.example.com", "evil.org／.example.com", "x@a.example.com", "github.com\n", "", "*"]
    for host in [*others, *no_hosts, "fass.de"]:
        assert not session.grants.can_reach(host), host


def test_what_is_no_host_pattern_is_refused(session):
    for bad in ("", "*example.com", "a.*.com", "*.", "https://a.com", "a.com:443", "*.0.0.1", None):
        with pytest.raises(turnkeep.InvalidInput):
            session.grants.allow_host(bad)
    assert session.grants.all() == []


def test_full_access_is_atomic_and_a_retry_does_not_undo_a_revocation(session):
    grants = session.grants
    with inject(Fault("db.grant.statement", skip=3)), pytest.raises(turnkeep.StorageError):
        grants.allow_all(key="click")
    assert grants.all() == []
    grants.allow_all(key="click")
    assert grants.can_write("/etc/x") and grants.can_reach("any.org") and grants.can_run_unsandboxed()
    grants.revoke_all()
    grants.allow_all(key="click")
    assert grants.all() == []


def test_a_revocation_holds_at_once_and_no_rewind_or_fork_brings_a_grant(open_store, session):
    session.grants.allow_host("a.com")
    prompt = turn(session, "hi")
    assert not session.fork().grants.can_reach("a.com")
    assert open_store().control("s").grants.revoke_host("A.com")
    session.rewind(prompt.id)
    assert not session.grants.can_reach("a.com")


def test_a_session_has_one_temp_directory_and_may_write_in_it(session, tree):
    session.grants.set_temp_directory(tree / "a/c")
    grant = session.grants.set_temp_directory(tree / "a/b")
    assert session.grants.temp_directory() == str(tree / "a/b")
    assert session.grants.can_write(tree / "a/b/x") and not session.grants.can_write(tree / "a/c/x")
    assert session.grants.revoke(grant)
    assert session.grants.temp_directory() is None


def test_an_imported_grant_allows_nothing_until_it_is_granted_again(store, session):
    imported = turnkeep.Grant("host", "a.com", active=False)
    store._db.write(
        "import", lambda tx: store_grants(tx, session._view.codec, session._view.state.log, [imported])
    )
    assert session.grants.all() == [imported]
    assert not session.grants.can_reach("a.com")
    assert [session.grants.allow_host("a.com")] == session.grants.all()
    assert session.grants.can_reach("a.com")
