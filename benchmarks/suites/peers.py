"""The stores whose cost for each message grows with the conversation."""

from importlib.util import find_spec

from benchmarks import report, stores
from benchmarks.bench import Bench
from benchmarks.race import race


def run(bench: Bench) -> None:
    contestants = {
        "turnkeep": stores.turnkeep_sync,
        "openai-agents SQLiteSession": stores.sqlite_session,
        "LangGraph SqliteSaver, put alone": stores.langgraph_saver,
        "LangGraph SqliteSaver, DeltaChannel through a graph": stores.langgraph_delta,
        "Pydantic AI SqliteStepStore": stores.pydantic_steps,
        "whole-thread zstd blob, as Zed writes it": stores.zstd_blob,
        "floor: write + fdatasync, json.loads": stores.floor,
    }
    if not find_spec("pydantic_ai_harness"):
        # It pins another release of pydantic-ai than the integration is tested with.
        report.note("Pydantic AI is left out; to add it: pip install --no-deps pydantic-ai-harness==0.81.0")
        del contestants["Pydantic AI SqliteStepStore"]
    length = bench.scaled(300, 40)
    report.note(f"The first {length} messages of each session. Longer ones would cost these peers more.")
    race(bench, contestants, [messages[:length] for messages in bench.sessions])
