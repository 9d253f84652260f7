"""A worker that takes any session it can get and works on it. It writes down what the store acknowledged.

Arguments: the store's URL, the file to write to, the number of sessions, and a seed.
"""

import itertools
import json
import os
import random
import sys
import time

import turnkeep
from tests.support.turns import ask_for_tools

LEASE_SECONDS = 1
EXPECTED = {"session_busy", "lease_lost", "connection_failed", "commit_unknown", "lock_timeout"}


def main(url, path, sessions, seed):
    rng, journal = random.Random(seed), os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(*facts):
        os.write(journal, json.dumps(facts).encode() + b"\n")

    store = None
    for number in itertools.count():
        try:
            store = store or turnkeep.open(url, lease_seconds=LEASE_SECONDS, timeout=2)
            with store.resume(f"s{rng.randrange(int(sessions))}", create=True) as session:
                _work(session, f"{seed}.{number}", rng, note)
        except turnkeep.TurnkeepError as error:
            note("error", error.code)
            if error.code not in EXPECTED:
                raise
            time.sleep(0.01)


def _work(session, tenure, rng, note):
    """All that is written under one lease carries `tenure`, so that interleaving would show."""

    def run(call):
        def tool(**_):
            note("ran", session.id, call.key)
            time.sleep(rng.uniform(0, 0.02))
            return f"{tenure} result of {call.key}"

        note("result", session.id, call.key, session.run_tool(call, tool).output)

    for call in session.open_calls:
        if call.status == "pending":
            run(call)
    for step in range(rng.randint(1, 3)):
        message = session.add_user(f"{tenure} prompt {step}")
        note("message", session.id, message.id, message.text)
        for call in ask_for_tools(session, "first", "second", tenure=tenure):
            run(call)
        with session.reply(session.history("anthropic")) as reply:
            for piece in (f"{tenure} ", "answer ", str(step)):
                reply.write(piece)
                time.sleep(rng.uniform(0, 0.03))
        note("message", session.id, reply.message.id, reply.message.text)


if __name__ == "__main__":
    main(*sys.argv[1:])
