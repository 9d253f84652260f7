"""Kills a working agent at random instants, and audits the store after each kill.

It runs as a process of its own, so that it can fork its victims cheaply: `main(targets, kills, seed)`.
"""

import json
import mmap
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import turnkeep
from tests.support.encryption import KEY
from tests.support.following import Screen
from tests.torture.audit import broken_promises
from tests.torture.workload import Agent
from turnkeep.engine import recent
from turnkeep.following import watcher
from turnkeep.history import rounds
from turnkeep.model.turn import TURN_NOTE
from turnkeep.storage import identity, leases, migrate
from turnkeep.storage.database import Database
from turnkeep.storage.log import appending
from turnkeep.storage.log.reading import clip

_doing = mmap.mmap(-1, 32)  # shared with the victim: the write that it is in


def _traced(function, name=None):
    def traced(*arguments, **options):
        outer = _doing[:]
        _doing[:] = (name or arguments[1]).encode().ljust(32)
        try:
            return function(*arguments, **options)
        finally:
            _doing[:] = outer

    return traced


def _remove_commit():
    write = Database.write
    Database.write = lambda db, name, *rest, **options: name == "delta" or write(db, name, *rest, **options)


def _remove_fence():
    leases._FENCE = leases._FENCE.replace("token = ?", "? >= 0")


def _remove_repair():
    rounds.Rounds._end_round = lambda self: self._open.clear()


def _remove_identity():
    identity._SAME_LOG = "SELECT 1 WHERE ? > 0 AND length(?) > 0 AND ? >= 0"


def _remove_cache_check():
    recent.Closed.news = lambda closed, log, now: []


def _remove_event():
    take_step = watcher.take_step
    watcher.take_step = lambda *arguments: (step := take_step(*arguments))._replace(changes=step.changes[:-1])


SABOTAGE = {
    "": lambda: None,
    "commit": _remove_commit,
    "fence": _remove_fence,
    "repair": _remove_repair,
    "identity": _remove_identity,
    "cache check": _remove_cache_check,
    "event": _remove_event,
}


def _open(target, folder, **options):
    return turnkeep.open(target, key=KEY if (folder / "encrypted").exists() else None, **options)


def _work(target, folder, seed):
    told = os.open(folder / "told", os.O_WRONLY | os.O_APPEND)
    try:
        with _open(target, folder, delta_window=0) as store:
            agent = Agent(store, folder, random.Random(seed), lambda *fact: os.write(told, _line(fact)))
            while True:
                agent.step()
    except (turnkeep.LeaseLost, turnkeep.SessionBusy):
        pass
    except BaseException:
        os.write(told, _line(["crash", traceback.format_exc()]))
    os._exit(0)


def _line(fact):
    return b"\n" + json.dumps(fact).encode() + b"\n"


def _told(folder):
    lines = (folder / "told").read_bytes().split(b"\n")
    return [json.loads(line) for line in lines if line.endswith(b"]")]  # a kill can tear the last one


def _wait_for_work(folder, size):
    deadline = time.monotonic() + 30
    while (folder / "told").stat().st_size == size and time.monotonic() < deadline:
        time.sleep(0.001)


def _take_over(target, folder):
    try:
        with (
            _open(target, folder, timeout=60) as store,
            store.resume("s", create=True, takeover=True) as taker,
        ):
            head = taker._view.state.head
            time.sleep(0.05)
            view = store.read("s")._view
            added = [
                one for run in view.log.read(clip([(1, view.state.head)], head + 1)) for one in run.entries
            ]
            moved = not _are_decisions(added)
    except turnkeep.TurnkeepError as error:
        return [f"interleaved: the new writer failed: {error}"]
    return ["interleaved: the old writer wrote after a takeover"] if moved else []


def _are_decisions(entries):
    """These need no lease, so the old writer may still make them through a control."""
    return all(
        getattr(entry, "decision", None)
        or getattr(before, "decision", None)
        or getattr(entry, "name", "") == TURN_NOTE
        for before, entry in zip([None, *entries], entries, strict=False)
    )


def _strike(target, folder, rng, *, is_first, take_over):
    """Run one victim and end it. Returns what it was doing, and any write that it made without the lease."""
    _doing[:] = b" " * 32
    seed, size, faults = rng.getrandbits(64), (folder / "told").stat().st_size, []
    if not (victim := os.fork()):
        _work(target, folder, seed)
    if not is_first and rng.random() < 0.9:  # the other kills land in opening, migration and recovery
        _wait_for_work(folder, size)
        time.sleep(rng.uniform(0, 0.06))
    else:
        time.sleep(rng.uniform(0, 0.03))
    if take_over:
        faults += _take_over(target, folder)
    os.kill(victim, signal.SIGKILL)
    os.waitpid(victim, 0)
    return _doing[:].decode().strip() or "between writes", faults


def _warm_up():
    """Import all that a victim needs now, so that kills land in work and not in imports."""
    with (
        tempfile.TemporaryDirectory() as folder,
        turnkeep.open(Path(folder, "w.db"), durability="process", key=KEY) as store,
    ):
        agent = Agent(store, Path(folder), random.Random(0), lambda *_: None)
        for _ in range(60):
            agent.step()


def main(targets, kills, seed, sabotage=""):
    """Share the kills out over the targets, which are empty. Prints a JSON report."""
    _warm_up()
    SABOTAGE[sabotage]()
    Database.write = _traced(Database.write)
    appending.seal = _traced(appending.seal, "seal")
    migrate.bring_up_to_date = _traced(migrate.bring_up_to_date, "open and migrate")
    rng, during, faults, acknowledged, takeovers = random.Random(seed), Counter(), [], 0, 0
    for number, target in enumerate(targets):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            (folder / "told").touch()
            if number % 3 == 1:
                (folder / "encrypted").touch()
            screen = Screen()
            for index in range(kills // len(targets)):
                if index % 5 == 4:
                    takeovers += 1
                    faults += _strike(target, folder, rng, is_first=False, take_over=True)[1]
                during[_strike(target, folder, rng, is_first=index == 0, take_over=False)[0]] += 1
                told = _told(folder)
                faults += [f"crash: {fact[1]}" for fact in told if fact[0] == "crash"]
                # Half the time, recovery is left to the next victim, who may be killed in it.
                if not faults and (rng.random() < 0.5 or index == kills // len(targets) - 1):
                    with _open(target, folder) as store:
                        faults += broken_promises(store, told, screen=screen)
                if faults:
                    print(json.dumps({"faults": faults}))
                    return
            acknowledged += len(told)
    report = {"faults": [], "during": dict(during.most_common()), "acknowledged": acknowledged}
    print(json.dumps({**report, "takeovers": takeovers}))
