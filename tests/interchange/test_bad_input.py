"""Reading does not depend on the database, so these use one store in memory."""

import bz2
import copy
import gzip
import io
import json
import lzma
import random
import sqlite3
import zipfile
from contextlib import closing

import pytest
import zstandard

import turnkeep
from tests.interchange import test_atif, test_codex, test_gemini_cli, test_pi, test_zed
from tests.interchange import test_opencode_and_zcode as opencode
from tests.interchange.test_chat import CHAT
from tests.support.transcripts import (
    claude_chain,
    claude_line,
    jsonl,
    kept_records,
    take,
    tool_result,
    tool_use,
    write,
)
from tests.support.turns import texts
from turnkeep.interchange.reading import records
from turnkeep.model import limits

TEXTS = ["héllo \u2028 \x85 世界", "1", "two", "2"]
LINES = jsonl(claude_chain(*TEXTS)).split(b"\n")[:-1]
MESSAGES = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(TEXTS)]
DOCUMENT = json.dumps({"messages": MESSAGES}, indent=1, ensure_ascii=False).encode()


@pytest.fixture
def store():
    with turnkeep.open(":memory:") as store:
        yield store


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("inner", data)
    return archive.getvalue()


PACKAGINGS = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "utf-16-be-unmarked": lambda data: data.decode().encode("utf-16-be"),
    "utf-32": lambda data: data.decode().encode("utf-32"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blank-lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\n\t\n"),
    "gzip": gzip.compress,
    "zstd-frames": lambda data: zstandard.compress(data[:50]) + zstandard.compress(data[50:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "gzip-of-utf-16": lambda data: gzip.compress(data.decode().encode("utf-16")),
}


@pytest.mark.parametrize("clean", [b"\n".join(LINES), DOCUMENT], ids=["lines", "document"])
@pytest.mark.parametrize("packaging", PACKAGINGS)
def test_packaging_changes_nothing(store, tmp_path, clean, packaging):
    session = take(store, write(tmp_path / "file.txt", PACKAGINGS[packaging](clean)))
    assert texts(session) == TEXTS
    assert turnkeep.import_sessions(store, write(tmp_path / "clean.jsonl", clean)).unchanged == [session.id]


@pytest.mark.parametrize(
    ("lines", "kept", "problem"),
    [
        ([*LINES[:3], LINES[3][:-30]], TEXTS[:3], "line 4: "),
        ([*LINES[:3], LINES[3][:-1]], TEXTS[:3], "line 4: "),  # it ends on a whole inner object
        ([LINES[0][40:], *LINES[1:]], TEXTS[1:], "line 1: "),
        ([LINES[0], LINES[1][:99] + LINES[1], *LINES[2:]], TEXTS, "line 2: a torn record"),
        ([LINES[0], b'{"message":' + LINES[1], *LINES[2:]], TEXTS, "line 2: a torn record"),
        ([LINES[0], b"\0" * 5000 + LINES[1], *LINES[2:]], TEXTS, "line 2: a run of 5,000 NUL"),
        ([b"\0" * 100_000 + LINES[0], *LINES[1:]], TEXTS, "line 1: a run of 100,000 NUL"),
        ([*LINES[:2], LINES[3]], [*TEXTS[:2], "2"], "line 3: its parent u2 is missing"),
        ([LINES[0].replace(b"null", b'"u3"'), *LINES[1:]], TEXTS, "line 1: its parent u3"),
        ([*LINES[:2], LINES[2].replace(b'"u1"', b'"u2"'), LINES[3]], TEXTS, "line 3: its parent u2"),
        ([*LINES[:2], b"[" * 100_000, b"42", *LINES[2:]], TEXTS, "line 3: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_all_that_can_be_read_is_kept_and_the_gap_is_reported(store, tmp_path, lines, kept, problem):
    report = turnkeep.import_sessions(store, write(tmp_path / "s.jsonl", b"\n".join(lines)))
    assert (texts(store.read("cc")), report.failed) == (kept, [])
    assert report.files[0].problems[0].startswith(problem)


def test_a_file_torn_at_any_byte_keeps_every_whole_record(store, tmp_path):
    for cut in range(1, len(LINES[2])):
        space = store.namespace(str(cut))
        joined = b"\n".join([*LINES[:2], LINES[2][:cut] + LINES[2], LINES[3][:cut]])
        assert turnkeep.import_sessions(space, write(tmp_path / "s.jsonl", joined)).damaged
        assert texts(space.read("cc")) == TEXTS[:3]


def test_a_cut_off_document_or_archive_keeps_its_start(store, tmp_path):
    cut = DOCUMENT[: DOCUMENT.index(b"two")]
    assert texts(take(store, write(tmp_path / "a.json", cut), damaged=True)) == TEXTS[:2]
    archive = gzip.compress(b"\n".join(LINES), 0)[:-100]
    assert texts(take(store, write(tmp_path / "b.gz", archive), damaged=True)) == TEXTS[:3]


def test_a_trailing_comma_is_reported_and_costs_nothing(store, tmp_path):
    document = DOCUMENT.replace(b'"1"', b'"1",').replace(b'"2"', b'"2,]"')
    assert texts(take(store, write(tmp_path / "a.json", document), damaged=True)) == [*TEXTS[:3], "2,]"]
    lines = b"\n".join([LINES[0], LINES[1][:-1] + b",}", *LINES[2:]])
    assert texts(take(store, write(tmp_path / "b.jsonl", lines), damaged=True)) == TEXTS


def test_records_gathered_into_an_array_read_the_same(store, tmp_path):
    assert texts(take(store, write(tmp_path / "s.json", claude_chain(*TEXTS)))) == TEXTS


@pytest.mark.parametrize("as_document", [False, True])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café"),
        ("cp1252", "Où est l'hôtel ? C’est “naïve”, à 5 €"),
        ("cp1251", 'Привет, исправь "ошибку" в этом файле'),
        ("shift_jis", "このファイルのバグを直してください"),
        ("shift_jis", "表示する機能"),  # two of these end in the byte of a backslash
        ("gbk", "请修复这个文件中的错误"),
    ],
)
def test_text_that_is_not_utf_8_is_kept_and_reported(store, tmp_path, encoding, text, as_document):
    said = [*["plain words"] * 21, text]
    lines = claude_chain(*said)
    content = json.dumps(lines, indent=1, ensure_ascii=False) if as_document else jsonl(lines).decode()
    assert texts(take(store, write(tmp_path / "s.jsonl", content.encode(encoding)), damaged=True)) == said


def test_a_line_torn_inside_a_character_leaves_the_rest_as_utf_8(store, tmp_path):
    first, second = jsonl(claude_chain("one", "你好, café")).splitlines()
    torn = second[: second.index("好".encode()) + 1]
    path = write(tmp_path / "s.jsonl", first + b"\n" + torn + second)
    assert texts(take(store, path, damaged=True)) == ["one", "你好, café"]


def test_lone_surrogates_nul_and_big_integers_survive(store, tmp_path):
    lines = claude_chain("a\ud800\0", [tool_use("x", n=10**30)])
    session = take(store, write(tmp_path / "s.jsonl", "\n".join(map(json.dumps, lines)).encode()))
    assert (texts(session)[0], session.open_calls[0].arguments) == ("a\ud800\0", {"n": 10**30})


def test_a_record_of_the_wrong_shape_is_set_aside(store, tmp_path):
    bad = claude_line("u2", "u1", "user", 42)
    session = take(store, write(tmp_path / "s.jsonl", [*claude_chain("one", "1"), bad]), damaged=True)
    assert (texts(session), kept_records(store, "cc")) == (["one", "1"], [bad])


@pytest.mark.parametrize(
    ("content", "reason", "failed"),
    [
        (b"Dear diary,\n{not json}\n", "unknown format (not JSON or SQLite)", True),
        (random.Random(1).randbytes(5000), "unknown format (not JSON or SQLite)", True),
        (b'{"name": "package"}', "unknown format (JSON)", True),
        (b'{"messages": [{"role": "us', "no whole record", True),
        (b"SQLite format 3\0" + b"x" * 5000, "the database cannot be read", True),
        (b'{"format": "turnkeep", "version": 2}', "it is a turnkeep export of version 2", True),
        (b"", "it is empty", False),
        (b" \n\n", "it is empty", False),
        (b"[]", "it is empty", False),
        (b'{"type": "summary", "summary": "s", "leafUuid": "u"}\n', "it is empty", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_nothing_to_import_says_why(store, tmp_path, content, reason, failed):
    [file] = turnkeep.import_sessions(store, write(tmp_path / "file", content)).files
    assert (file.skipped[0][: len(reason)], file.failed) == (reason, failed)
    assert not turnkeep.import_sessions(store, tmp_path).failed


def test_another_programs_database_is_an_unknown_format(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    assert (
        "unknown format (a SQLite database)" in turnkeep.import_sessions(store, tmp_path).files[0].skipped[0]
    )


@pytest.mark.parametrize("packaging", ["gzip", "zstd-frames", "bzip2", "xz", "zip"])
def test_a_file_that_decompresses_past_the_limit_is_refused_whole(store, tmp_path, monkeypatch, packaging):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 2**20)
    report = turnkeep.import_sessions(
        store, write(tmp_path / "bomb", PACKAGINGS[packaging](LINES[0] + b"\n" * 2**21))
    )
    assert "decompresses to over 1 MiB" in report.failed[0].skipped[0]
    assert store.sessions() == []


def test_a_large_document_is_read_an_element_at_a_time(store, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_LAZY_BYTES", 0)
    messages = [{"role": "user", "content": "x" * 2**20}, *CHAT[1:]]
    for content in (messages, {"messages": messages, "extra": messages}):
        turnkeep.import_sessions(store, write(tmp_path / "big.json", content))
        assert store.read(store.sessions()[0].id).items("openai-chat") == messages


SAMPLES = [
    claude_chain("a", [tool_use("x", "TodoWrite", todos=[{"content": "c"}])], [tool_result("x", "r")], "b"),
    [
        test_codex.HEADER,
        test_codex.said("user", "a"),
        test_codex.said("assistant", "b"),
        test_codex.tokens(1, 1),
    ],
    [test_pi.HEADER, *test_pi.linked(*test_pi.TWO_TURNS, {"type": "compaction", "summary": "s"})],
    [
        test_gemini_cli.HEADER,
        *test_gemini_cli.TWO_TURNS,
        {"$set": {"messages": test_gemini_cli.TWO_TURNS[2:]}},
    ],
    [{"info": {"id": "s"}, "messages": [opencode.message("u1"), opencode.message("a1", opencode.tool("x"))]}],
    [test_atif.trajectory(test_atif.step("user", "a"), test_atif.step("agent", "b", {"content": "c"}))],
    [{"updated_at": "", "messages": [test_zed.user("a"), test_zed.agent(test_zed.use("x", {}))]}],
    [{"messages": CHAT}],
]


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        yield from places_in(item) if isinstance(item, dict | list) else ()


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_no_wrong_value_anywhere_stops_an_import_or_spoils_the_store(store, tmp_path, caplog, sample):
    rng = random.Random(7)
    for index in range(len(list(places_in(sample)))):
        for wrong in rng.sample([None, 7, -1e30, "", "x\0", [], [7], {}, {"a": []}, True], 2):
            spoilt = copy.deepcopy(sample)
            holder, key = list(places_in(spoilt))[index]
            holder[key] = wrong
            space = store.namespace(f"{index} {wrong}")
            report = turnkeep.import_sessions(space, write(tmp_path / "s.jsonl", spoilt))
            assert "unexpected shape (" not in str(report.files[0].skipped), spoilt
            assert "the rest was left out" not in str(report.files[0].problems), spoilt
            for id in report.imported:
                space.read(id).history("gemini")
                turnkeep.export_session(space, id, "markdown")
    assert caplog.records == []  # a stored entry that does not decode would be logged
