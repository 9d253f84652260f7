"""The viewer as its users run it: a child process, read over HTTP."""

import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urljoin

import httpx
from playwright.sync_api import expect

from tests.support.children import child_environment
from tests.support.pages import Page
from turnkeep import Message, Text


class Viewer:
    def __init__(self, process):
        self.process = process
        self.address = process.stdout.readline().strip()
        self.origin, _, self.token = self.address.partition("/?token=")
        self.client = httpx.Client(trust_env=False, timeout=60)

    def url(self, path, **parameters):
        return str(httpx.URL(self.origin + path, params={**parameters, "token": self.token}))

    def get(self, path, **parameters):
        return self.client.get(self.url(path, **parameters))

    def follow(self, link):
        return self.client.get(urljoin(self.origin, link))

    def page(self, path, **parameters):
        return Page(self.get(path, **parameters).raise_for_status().text)


@contextmanager
def running_viewer(target, *options, **process_options):
    command = [sys.executable, "-m", "turnkeep", "--db", str(target), *options, "web", "--port", "0"]
    with subprocess.Popen(
        command, env=child_environment(), stdout=subprocess.PIPE, text=True, **process_options
    ) as process:
        try:
            viewer = Viewer(process)
            with viewer.client:
                yield viewer
        finally:
            process.kill()


def add_numbered(session, count):
    session.append([Message(("user", "assistant")[n % 2], [Text(f"number {n}")]) for n in range(count)])


def open_tab(tab, name):
    tab.locator(".tabs").get_by_role("link", name=name).click()
    expect(tab.locator(".tabs [aria-current]")).to_have_text(name)
