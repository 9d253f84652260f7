"""The command, and who gets an answer from it."""

import signal
import socket
import subprocess

import pytest

import turnkeep
from tests.support.children import run_cli, run_python
from tests.support.pages import HOSTILE_SVG, png
from tests.support.turns import ask_for_tools, turn
from tests.support.viewer import running_viewer
from turnkeep import File
from turnkeep.web.app import PAGES


def test_the_printed_address_and_its_links_work_with_no_cookie(viewer, session):
    turn(session, "hello")
    assert viewer.address.startswith("http://127.0.0.1:")
    response = viewer.client.get(viewer.address)
    assert response.status_code == 200 and "set-cookie" not in response.headers
    page = viewer.page("/")
    links = {tag.get("href") or tag.get("src") for tag in page.find()} - {None, "#content"}
    assert all(link.startswith("/") and viewer.follow(link).status_code == 200 for link in links)


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_nothing_is_served_without_the_token(viewer, session, token):
    for path in [*PAGES, "/viewer.js", "/unknown"]:
        parameters = {"id": session.id} | ({} if token is None else {"token": token})
        response = viewer.client.get(viewer.origin + path, params=parameters)
        assert response.status_code == 403 and viewer.token not in response.text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("other.test", 403),
        ("127.0.0.1.other.test", 403),
        ("localhost@x", 403),
        ("", 403),
    ],
)
def test_only_a_loopback_host_header_is_answered(viewer, host, status):
    assert viewer.client.get(viewer.address, headers={"Host": host}).status_code == status


def test_every_answer_carries_a_strict_policy(viewer):
    for response in (viewer.get("/"), viewer.get("/unknown"), viewer.client.get(viewer.origin)):
        policy = response.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert response.headers["referrer-policy"] == "no-referrer"
        assert response.headers["cache-control"] == "no-store"


def test_only_reading_is_allowed(viewer):
    assert viewer.client.post(viewer.address).status_code == 405


def test_no_attachment_is_served_as_a_page(viewer, session):
    files = [
        File("text/html", png()),
        File("image/png", b"<script></script>"),
        File("image/svg+xml", HOSTILE_SVG),
    ]
    message = session.add_user(files)
    image, *others = (
        viewer.get("/session/file", id=session.id, message=message.id, index=n) for n in range(3)
    )
    assert (image.headers["content-type"], image.content) == ("image/png", png())
    for response in [*others, viewer.get("/session/export", id=session.id)]:
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"].startswith("attachment")
        assert response.headers["x-content-type-options"] == "nosniff"


def test_an_unknown_id_is_a_404(viewer, session):
    message = turn(session, "hello")
    for path in (path for path in PAGES if path.startswith("/session")):
        for id in ("nobody", "", "\0", "x" * 2000):
            assert viewer.get(path, id=id).status_code == 404
    for wrong in ("1-wrong", "999-x", "0", "nonsense"):
        assert viewer.get("/session", id=session.id, at=wrong).status_code == 404
        assert viewer.get("/session", id=session.id, branch=wrong).status_code == 404
        assert viewer.get("/session/file", id=session.id, message=wrong).status_code == 404
    assert viewer.get("/session/file", id=session.id, message=message.id, index=3).status_code == 404
    assert viewer.get("/unknown").status_code == 404


def test_no_parameter_breaks_a_page(viewer, session):
    turn(session, "hello")
    parameters = {
        "/": "after days show project status source find",
        "/search": "after start days project role tool source find q",
        "/usage": "days",
        "/session": "after before place mark",
        "/session/live": "cursor first last open writer",
        "/session/news": "after",
        "/session/request": "start format model",
    }
    for path, names in parameters.items():
        for name in names.split():
            for value in ("0", "999999999", "%00%22%ff", "%ed%a0%80"):
                response = viewer.follow(f"{viewer.url(path, id=session.id, q='hello')}&{name}={value}")
                assert response.status_code in (200, 400), (path, name, value)


def test_a_port_in_use_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_cli("--db", tmp_path / "a.db", "web", "--port", port)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert f"port {port} is already in use" in line and "--port" in line


def test_a_missing_extra_gives_the_install_command():
    result = run_python(
        "import sys; sys.modules['uvicorn'] = None; import turnkeep.cli; turnkeep.cli.main()", "web"
    )
    assert result.returncode == 1 and "pip install 'turnkeep[web]'" in result.stderr


def test_each_page_shows_its_own_namespace_on_both_databases_and_ctrl_c_ends_it(target):
    with turnkeep.open(target) as store:
        turn(store.create("other"), "another tenant's words")
        session = store.namespace("ours").create("own")
        message = session.add_user("our words")
        session.run_tool(ask_for_tools(session, "look")[0], lambda: "seen")
    with running_viewer(target, "--namespace", "ours", stderr=subprocess.PIPE) as viewer:
        for path in PAGES.keys() - {"/session/file"}:
            response = viewer.get(path, id="own", q="words", message=message.id)
            assert response.status_code == 200 and "another tenant" not in response.text, path
        assert "our words" in viewer.page("/search", q="words").text
        assert viewer.get("/session", id="other").status_code == 404
        viewer.process.send_signal(signal.SIGINT)
        output, errors = viewer.process.communicate(timeout=60)
    assert (viewer.process.returncode, output) == (0, "")
    assert "Traceback" not in errors and viewer.token not in errors


def test_looking_changes_no_byte_of_the_store(tmp_path):
    with turnkeep.open(tmp_path / "a.db") as store:
        turn(store.create("s"), "hello")
    before = (tmp_path / "a.db").read_bytes()
    with running_viewer(tmp_path / "a.db") as viewer:
        for path in PAGES:
            viewer.get(path, id="s", q="hello")
        viewer.process.send_signal(signal.SIGINT)
        viewer.process.wait(60)
    assert (tmp_path / "a.db").read_bytes() == before
