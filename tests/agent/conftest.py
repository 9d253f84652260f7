import pytest

import turnkeep
from tests.support.chatting import serving_every_provider


@pytest.fixture
def server(monkeypatch):
    with serving_every_provider(monkeypatch) as server:
        yield server


@pytest.fixture
def openai_first(server, monkeypatch):
    """For child processes to which the provider is all one: Anthropic's SDK takes twice as long to import."""
    monkeypatch.delenv("ANTHROPIC_BASE_URL")


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def local_store(db):
    """For what does not depend on the database."""
    with turnkeep.open(db, durability="process") as store:
        yield store


@pytest.fixture
def project(tmp_path):
    folder = (tmp_path / "project").resolve()
    folder.mkdir()
    (folder / "a.txt").write_text("one\ntwo\n")
    return folder
