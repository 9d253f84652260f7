"""The first page of a transcript, fetched over HTTP from a real `turnkeep web`."""

import subprocess
import sys
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, interleaved, timed

SHORT = 100


def run(bench: Bench) -> None:
    lengths = [SHORT, bench.scaled(100_000, 10_000)]
    path = bench.new_path()
    for length in lengths:
        _write(bench, path, length)

    command = [sys.executable, "-m", "turnkeep", "--db", str(path), "web", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
        try:
            assert viewer.stdout
            address = urlsplit(viewer.stdout.readline().strip())
            connection = HTTPConnection(address.netloc)
            for title, place in (("Open a session, at its end", ""), ("Go to its start", "&after=0")):
                trials = {
                    f"{length:,} messages": partial(
                        timed, _fetch, connection, f"/session?id={length}{place}&{address.query}"
                    )
                    for length in lengths
                }
                samples = interleaved(trials, bench.scaled(40, 8))
                report.times(title, samples)
                short, long = samples.values()
                report.target(
                    f"a page of {lengths[1]:,} messages over {SHORT}", long.p50 / short.p50, at_most=2
                )
        finally:
            viewer.terminate()
    report.note("Both sessions begin and end with the same messages. Nothing is cached between requests.")


def _write(bench: Bench, path: Path, length: int) -> None:
    """Equal pages leave the session's length as the only difference."""
    messages = bench.sessions[0]
    ends = messages[:SHORT]
    whole = ends if length == SHORT else [*islice(cycle(messages), length - SHORT), *ends]
    with turnkeep.open(path, durability="process") as store, store.create(str(length)) as session:
        for start in range(0, length, 1000):
            session.append(whole[start : start + 1000], "anthropic")


def _fetch(connection: HTTPConnection, path: str) -> None:
    connection.request("GET", path)
    response = connection.getresponse()
    if response.read().count(b"<article") < 20 or response.status != 200:
        raise SystemExit(f"the viewer did not serve a full page (status {response.status})")
