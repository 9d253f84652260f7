"""A tenant that makes session after session, and goes on using the handles of the last few.

All that it writes names the session. Its arguments are those of `fleet_worker`.
"""

import itertools
import json
import os
import re
import sys

import turnkeep
from tests.support.handles import furnish, outcomes

KEPT = 6


def owners_in(results):
    return set(
        re.findall(r"tenant-[\d-]+/\d+", " ".join(got for got in results.values() if type(got) is str))
    )


def main(url, path, _sessions, seed):
    journal, namespace, held = os.open(path, os.O_WRONLY | os.O_APPEND), f"tenant-{seed}", {}

    def note(*facts):
        os.write(journal, json.dumps(facts).encode() + b"\n")

    store = turnkeep.open(url, namespace=namespace, timeout=60)
    for number in itertools.count():
        for id, handles in list(held.items()):
            results = [outcomes(handle, id) for handle in handles]
            note("looked", id)
            if strangers := set().union(*map(owners_in, results)) - {id}:
                note("crossed", id, sorted(strangers))
            got = [one for result in results for one in result.values()]
            if all(isinstance(one, turnkeep.TurnkeepError) for one in got):
                note("refused", id, sorted({error.code for error in got}))
        if held.pop(oldest := f"{namespace}/{number - KEPT}", None):
            note("retired", oldest)
        id = f"{namespace}/{number}"
        try:
            furnish(session := store.create(id), id)
            held[id] = session, store.read(id), store.control(id)
            note("message", id, session._view.state.log)
        except (turnkeep.LeaseLost, turnkeep.SessionNotFound):
            pass  # the failover came in the midst of it


if __name__ == "__main__":
    main(*sys.argv[1:])
