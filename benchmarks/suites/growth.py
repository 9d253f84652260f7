"""At ten times the size, nothing may cost much more than ten times as much."""

import gc
import time
import tracemalloc
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import turnkeep
from benchmarks import report
from benchmarks.bench import Bench, Messages, quieten_collector
from benchmarks.stores import MODEL

# Given a session and a size, it prepares, and returns the action to measure.
Case = Callable[[turnkeep.Store, turnkeep.Session, int], Callable[[], object]]


def run(bench: Bench) -> None:
    def messages(size: int) -> Messages:
        return list(islice(cycle(bench.sessions[0]), size))

    def on_messages(action: Callable[[turnkeep.Store], object]) -> Case:
        def case(store, session, size):
            session.append(messages(size), format="anthropic")
            session.close()
            return lambda: action(store)

        return case

    def appends(store, session, size):
        def append_each(given=messages(size)):  # noqa: B008
            for message in given:
                session.append([message], format="anthropic")

        return append_each

    def imports(store, session, size):
        session.append(messages(size), format="anthropic")
        file = Path(bench.new_path().parent, "chat.json")
        file.write_text(turnkeep.export_session(store, "s", "anthropic"))
        return lambda: turnkeep.import_sessions(store, file)

    cases: dict[str, Case] = {
        "append 1,000 messages one by one": appends,
        "resume 1,000 messages": on_messages(lambda store: store.resume("s").history("gemini")),
        "read a transcript of 1,000": on_messages(lambda store: store.read("s").transcript()),
        "import 1,000": imports,
        "export 1,000": on_messages(lambda store: turnkeep.export_session(store, "s")),
        "index and search 1,000": on_messages(lambda store: store.search("the")),
        "redact in 1,000": on_messages(lambda store: store.redact("return")),
        "doctor on 1,000": on_messages(lambda store: store.doctor()),
        "stream 1,000 deltas": _deltas,
        "run 100 tool calls of one reply": _calls,
        "store and resume a prompt of 1 MB": _large_prompt,
    }
    small, rows, worst = bench.scaled(1000, 200), {}, [0.0, 0.0]
    quieten_collector()
    for name, case in cases.items():
        usual, tenfold = (_cost(bench, case, size) for size in (small, 10 * small))
        ratios = [large / little for little, large in zip(usual, tenfold, strict=True)]
        rows[name] = [report.duration(usual[0]), report.size(usual[1]), *(f"{one:.1f}×" for one in ratios)]
        worst = list(map(max, worst, ratios))
    report.table(
        "Processor time and peak of Python objects", ["time", "memory", "time ×10", "memory ×10"], rows
    )
    report.target("the worst growth in time", worst[0])
    report.target("the worst growth in memory", worst[1])


def _deltas(store, session, size):
    def stream():
        with session.reply() as reply:
            for _ in range(size):
                reply.write("a few tokens")

    return stream


def _calls(store, session, size):
    calls = [turnkeep.ToolCall(f"call_{number}", "tool") for number in range(size // 10)]
    session.append([turnkeep.Message("assistant", list(calls))])
    return lambda: [session.run_tool(call, lambda: "done") for call in session.open_calls]


def _large_prompt(store, session, size):
    text = "".join(f"{number * 2654435761 % 10**9:09} " for number in range(size * 100))

    def round_trip():
        session.add_user(text)
        return store.read("s").history("anthropic", model=MODEL)

    return round_trip


def _cost(bench: Bench, case: Case, size: int) -> tuple[float, int]:
    """The least of three times, and then the memory: tracing it would slow the action down."""
    seconds = []
    for traced in (False, False, False, True):
        with turnkeep.open(bench.new_path(), durability="process") as store:
            action = case(store, store.create("s"), size)
            gc.collect()
            if traced:
                tracemalloc.start()
            began = time.process_time()
            action()
            seconds.append(time.process_time() - began)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return min(seconds), peak
