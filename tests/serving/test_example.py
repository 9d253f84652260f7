"""examples/chat_service, started as its docstring says and used in Chromium."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import turnkeep
from tests.support.children import ROOT, child_environment
from tests.support.postgres import free_port
from tests.support.waiting import wait_until
from tests.web.conftest import browser, tab  # noqa: F401

expect.set_options(timeout=20_000)


@contextmanager
def example(folder, port, **environment):
    def answers():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, ROOT / "examples/chat_service/app.py"]
    with subprocess.Popen(
        command, cwd=folder, env=child_environment(PORT=str(port), **environment)
    ) as process:
        try:
            wait_until(answers, 60)
            yield process
        finally:
            process.kill()


@pytest.fixture
def page(tab):  # noqa: F811
    return tab


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def test_the_page_through_a_reload_a_deploy_a_stop_and_an_approval(page, tmp_path):
    port, answer, stop = free_port(), page.locator("article.assistant").last, page.locator("#stop")

    def stored():
        with turnkeep.open(tmp_path / "chat.db", namespace="acme") as store:
            return store.read("c").transcript()

    # So slowly that no answer can end before the test has cut it.
    with example(tmp_path, port, SECONDS_A_WORD="0.5") as process:
        page.goto(f"http://127.0.0.1:{port}/?chat=c")
        send(page, "<b>Hello</b>")
        expect(answer).to_contain_text("I")
        stop.click()
        expect(stop).to_be_disabled()
        assert stored()[-1].stopped and "all I know" not in stored()[-1].text
        expect(answer).to_have_text(stored()[-1].text + "stopped")

        send(page, "Again")
        expect(page.locator("article")).to_have_count(4)
        expect(answer).to_contain_text("I")
        page.reload()
        expect(stop).to_be_enabled()
        expect(answer).to_contain_text("I")
        expect(answer).to_contain_text(re.compile(re.escape(answer.text_content()) + r" \S"))  # it goes on
        process.send_signal(signal.SIGTERM)
        process.wait(20)
    with example(tmp_path, port, SECONDS_A_WORD="0"):
        expect(answer).to_contain_text("That is all I know.")
        expect(stop).to_be_disabled()
        _, stopped, _, cut, rest = stored()
        whole = cut.text + rest.text
        shown = ["<b>Hello</b>", stopped.text + "stopped", "Again", whole]
        expect(page.locator("article")).to_have_text(shown)
        assert cut.interrupted and whole.count("I am a") == 1

        send(page, "Refund order 7")
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        page.reload()
        page.get_by_role("button", name="Approve").click()
        expect(answer).to_contain_text("Order 7 is refunded.")
        expect(answer).to_contain_text("on its way")

        def is_history_of_globex(response):
            return response.url.endswith("/chat/c") and "globex" in response.request.headers["authorization"]

        with page.expect_response(is_history_of_globex) as history:
            page.get_by_label("Tenant").select_option("globex")
        assert history.value.json() == []
