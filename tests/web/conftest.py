"""Starting a viewer takes most of a second, so the tests of a module share one, and its store."""

import os
import shutil
import uuid

import pytest

import turnkeep
from tests.conftest import skip_or_fail
from tests.support.children import run_cli
from tests.support.postgres import empty_schemas
from tests.support.viewer import running_viewer

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def database():
    return "sqlite"


@pytest.fixture(scope="module")
def shared_target(database, request, tmp_path_factory):
    if database == "sqlite":
        yield tmp_path_factory.mktemp("viewer") / "store.db"
        return
    with empty_schemas(request.getfixturevalue("postgres_url")) as make:
        yield make()


@pytest.fixture(scope="module")
def store(shared_target):
    with turnkeep.open(shared_target, durability="process") as store:
        yield store


@pytest.fixture(scope="module")
def viewer(store, shared_target):
    with running_viewer(shared_target) as viewer:
        yield viewer


@pytest.fixture
def session(store, tmp_path):
    """A session in a project of its own."""
    with store.create(uuid.uuid4().hex, directory=tmp_path) as session:
        yield session


@pytest.fixture(scope="module")
def browser():
    """Chromium, or the Firefox that TURNKEEP_TEST_FIREFOX names. Firefox 153 ESR needs Playwright 1.58."""
    firefox = os.environ.get("TURNKEEP_TEST_FIREFOX")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not (firefox or chromium):
        skip_or_fail("Chromium is not installed, so the viewer cannot be tested in a browser")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    # For one module only: while it runs, Playwright keeps an event loop in this thread.
    with sync_playwright() as playwright:
        if firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
            yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


@pytest.fixture(scope="session")
def corpus_store(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.db"
    run_cli("--db", path, "import", corpus)
    return path


@pytest.fixture
def tab(browser):
    """A script error, or anything that the content security policy had to block, fails the test."""
    problems = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield tab
    assert problems == []
