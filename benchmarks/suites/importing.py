"""Import: its cost beside parsing alone, a second run, and a gigabyte beside a live writer."""

import json
import random
import subprocess
import sys
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import Any

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, Messages, bytes_in, interleaved, timed

_IMPORT = """
import resource, sys, turnkeep
with turnkeep.open(sys.argv[1]) as store:
    outcome = turnkeep.import_sessions(store, sys.argv[2])
try:  # on Linux, ru_maxrss starts from the peak of the parent process
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
except OSError:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(len(outcome.imported), len(outcome.damaged) + len(outcome.skipped), peak)
"""


def run(bench: Bench) -> None:
    folder = bench.corpus
    if folder is None:
        folder = bench.folder / "small"
        _write_folder(folder, bench.sessions, [200_000] * bench.scaled(100, 10))
    _beside_parsing(bench, folder)
    megabyte = bench.scaled(10**6, 20_000)
    _write_folder(bench.folder / "large", bench.sessions, [200 * megabyte] + [5 * megabyte] * 160)
    _beside_a_writer(bench, bench.folder / "large")


def _beside_parsing(bench: Bench, folder: Path) -> None:
    filled = bench.new_path()
    with turnkeep.open(filled) as store:
        outcome = turnkeep.import_sessions(store, folder)
    # Only what `json.loads` can read is compared.
    paths = [file.path for file in outcome.files if file.format and file.path.suffix != ".db"]

    def parse() -> None:
        for path in paths:
            with path.open("rb") as file:
                for text in file if path.suffix == ".jsonl" else [file.read()]:
                    if text.strip():
                        json.loads(text)

    def import_into(target: Path) -> float:
        with turnkeep.open(target) as store:
            return timed(turnkeep.import_sessions, store, paths)

    trials = {
        "json.loads": lambda: timed(parse),
        "import": lambda: import_into(bench.new_path()),
        "import again, unchanged": lambda: import_into(filled),
    }
    samples = interleaved(trials, bench.scaled(9, 3))
    size = sum(path.stat().st_size for path in paths)
    report.times(f"Import {len(paths)} files, {size / 1e6:.1f} MB", samples)
    parsing, first, again = (own.p50 for own in samples.values())
    report.target("import over json.loads", first / parsing, at_most=5)
    report.target("second import over first", again / first, at_most=0.1)


def _beside_a_writer(bench: Bench, folder: Path) -> None:
    target = bench.new_path()
    waits = []
    with turnkeep.open(target) as store, store.create("live") as session:
        start = datetime.now(UTC)
        command = [sys.executable, "-c", _IMPORT, str(target), str(folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as importer:
            while True:
                waits.append(timed(session.add_user, f"Prompt {len(waits)}"))
                try:
                    output, _ = importer.communicate(timeout=0.02)
                    break
                except subprocess.TimeoutExpired:
                    continue
        seconds = (datetime.now(UTC) - start).total_seconds()
    imported, troubled, peak = map(int, output.split())
    if troubled or imported != len(list(folder.iterdir())):
        raise SystemExit(f"the import took {imported} sessions and had trouble with {troubled} files")
    largest = max(path.stat().st_size for path in folder.iterdir())
    print(f"\nImport {bytes_in(folder) / 1e6:,.0f} MB, with a file of {largest / 1e6:,.0f} MB")
    stored = bytes_in(target.parent) / 1e6
    report.note(f"{imported} sessions in {report.duration(seconds)}; the store has {stored:,.0f} MB")
    report.target("peak memory", peak / 1e6, at_most=500, unit=" MB")
    report.target(
        f"longest of a live writer's {len(waits):,} appends", max(waits) * 1000, at_most=1000, unit=" ms"
    )


def _write_folder(folder: Path, sessions: list[Messages], sizes: list[int]) -> None:
    """Claude Code transcripts of about these sizes."""
    folder.mkdir()
    rng = random.Random(1)
    messages = cycle(message for session in sessions for message in session)
    for size in sizes:
        session = str(uuid.UUID(int=rng.getrandbits(128)))
        with (folder / f"{session}.jsonl").open("w") as file:
            for record in _records(rng, session, messages):
                size -= file.write(json.dumps(record, separators=(",", ":")) + "\n")
                if size <= 0 and record["type"] == "user":
                    break


def _records(
    rng: random.Random, session: str, messages: Iterator[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """As Claude Code writes them: a line for each block of a reply, and a display copy of each result."""
    parent, time = None, datetime(2026, 1, 1, tzinfo=UTC)
    for message in messages:
        blocks, extra = message["content"], {}
        if message["role"] == "assistant":
            usage = {"input_tokens": rng.randint(1, 9), "cache_read_input_tokens": rng.randint(1, 10**5)}
            reply = {"id": f"msg_{rng.getrandbits(96):x}", "model": "claude-sonnet-4-5", "type": "message"}
            reply |= {"role": "assistant", "usage": usage | {"output_tokens": rng.randint(1, 900)}}
            pieces = [reply | {"content": [block]} for block in blocks]
            extra = {"requestId": f"req_{rng.getrandbits(96):x}"}
        else:
            pieces = [message]
            if isinstance(blocks, list) and blocks and blocks[0]["type"] == "tool_result":
                extra = {"toolUseResult": {"stdout": blocks[0]["content"][0]["text"], "stderr": ""}}
        for piece in pieces:
            id, time = str(uuid.UUID(int=rng.getrandbits(128))), time + timedelta(seconds=2)
            yield {
                "parentUuid": parent,
                "isSidechain": False,
                "userType": "external",
                "cwd": "/home/dev/project",
                "sessionId": session,
                "version": "2.1.0",
                "gitBranch": "main",
                "type": message["role"],
                "message": piece,
                "uuid": id,
                "timestamp": time.isoformat(),
                **extra,
            }
            parent = id
