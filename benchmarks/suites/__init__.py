"""A suite is a module here with `run(bench)`, and one line in `SUITES`."""

# Module name to what it measures.
SUITES = {
    "turn": "a whole turn, with the session open, resumed, and in a new store, beside SQLiteSession",
    "core": "append, resume, size, deltas and start-up, beside SQLiteSession and the disk's floor",
    "peers": "append, resume and size, beside the stores that save a whole thread at each step",
    "branches": "whether fork and resume stay flat as a session grows",
    "growth": "time and memory at ten times the usual size",
    "importing": "import beside json.loads, a second import, and a gigabyte beside a live writer",
    "search": "listing, resuming and searching as the store grows, beside grep; size with the index",
    "encryption": "what a key adds to a turn and to the file",
    "postgres": "append, resume, size and round trips, beside SQLAlchemySession and PostgresSaver",
    "serving": "workers behind HTTP: first text, hand-overs, 500 chats; streams beside those of DBOS",
    "following": "a delta's way to a follower, a thousand followers, and finding unfinished sessions",
    "crowd": "2,000 asyncio sessions streaming at once: errors, leases, threads and stalls of the loop",
    "viewer": "whether a page of a transcript stays as quick as the session grows",
    "frameworks": "the OpenAI Agents SDK and LangGraph adapters, beside SQLiteSession and SqliteSaver",
    "adapters": "a whole turn through each adapter, late in a long session, beside the framework's own store",
}
