"""Holds a store to what it acknowledged."""

import os
from collections import Counter

import turnkeep
from tests.support.checker import violations
from tests.support.following import Screen, stored
from tests.torture.workload import IMPORTED_MESSAGES
from turnkeep.model.entries import Boundary, Note, number_of
from turnkeep.model.turn import TURN_NOTE
from turnkeep.providers import FORMATS
from turnkeep.storage import statuses

_FLAGS = {"stale", "crossed"}


def broken_promises(store, told, *, screen=None, survives_power_loss_only=False):
    """Resume the session, and list whatever differs from the acknowledgements in `told`.

    `screen` is a follower's, from before the kill.
    """
    astray = _astray(store, screen or Screen())
    with store.resume("s", create=True) as session:
        audit = _Audit(store, session, {facts[0] for kind, *facts in told if kind == "effect"})
        faults = [f"damaged: {damage}" for damage in session.recovery.damaged]
        faults += astray + [
            f"{kind}: so the writer saw" for kind, *facts in told if kind in _FLAGS and facts[0]
        ]
        effects = Counter(facts[0] for kind, *facts in told if kind == "effect")
        faults += [f"rerun: {key}" for key, count in effects.items() if count > 1]
        # Files and stream deltas are not the database's to keep through a power loss.
        skipped = {"delta", "files", "importing"} if survives_power_loss_only else set()
        faults += [
            f"lost: {kind} {facts!r:.120}"
            for kind, *facts in told
            if kind not in skipped | _FLAGS and not getattr(audit, kind)(*facts)
        ]
        if session.items("anthropic"):
            for format in FORMATS:
                faults += [f"invalid: {format}: {problem}" for problem in _problems(session, format)]
    return faults


def _astray(store, screen):
    """As the kill left it, before any writer has settled it."""
    faults = []
    for info in store.sessions(limit=0):
        view = store.read(info.id)._view
        if not view.state.stopping and view.state.status != statuses.worked_out(
            view.db, view.codec, view.state
        ):
            faults.append(f"status: {info.id} is listed as {info.status}")
        if info.id == "s" and screen.catch_up(store, "s").shown() != stored(store.read("s")):
            faults.append("follower: its events do not add up to the transcript")
    return faults


def _problems(session, format):
    try:
        return violations(session.history(format, model="model").request, format)
    except Exception as error:
        return [repr(error)]


class _Audit:
    """One method for each kind of acknowledgement."""

    def __init__(self, store, session, ran):
        self.ran = ran
        self.store, self.session, view = store, session, session._view
        self.entries = [entry for run in view.log.read([(1, view.state.head)]) for entry in run.entries]
        self.messages = {entry.id: entry for entry in self.entries if isinstance(entry, turnkeep.Message)}
        self.counts = Counter(message.text for message in self.messages.values())
        self.titles = Counter(info.title for info in store.sessions(limit=0))

    def message(self, id, text):
        return id in self.messages and self.messages[id].text == text and self.counts[text] == 1

    def texts(self, texts):
        return all(self.counts[text] == 1 for text in texts)

    def delta(self, text):
        return any(stored.startswith(text) for stored in self.counts)

    def effect(self, key):
        return self.session.call(key).status in ("finished", "unknown")

    def result(self, key, output):
        return self.counts[output] == 1 and self.session.call(key).status == "finished"

    def summary(self, text):
        return any(isinstance(entry, Boundary) and entry.summary.text == text for entry in self.entries)

    def rewound(self, id):
        return id in self.messages and not self.session._view.is_active(number_of(id))

    def ending(self, name):
        notes = (entry.value for entry in self.entries if isinstance(entry, Note) and entry.name == TURN_NOTE)
        return any(name in value.values() for value in filter(None, notes))

    def decided(self, key, verdict):
        return self.session.call(key).decision.verdict == verdict and (
            verdict == "approved" or key not in self.ran
        )

    def siblings(self, *ids):
        return self.session.siblings(ids[0]) == list(ids)

    def submitted(self, id, is_answered):
        reader = self.store.read(id)
        prompts = [one.text for one in [*reader.inputs.pending(), *reader.transcript()] if one.text == id]
        return prompts == [id] and reader.status in (["idle"] if is_answered else ["idle", "unfinished"])

    def tenant(self, name):
        return [message.text for message in self.store.namespace(name).read("s").transcript()] == [name]

    def erasing(self, user):
        if not self.erased(user):
            self.store.erase(metadata={"user": user})
            self.titles = Counter(info.title for info in self.store.sessions(limit=0))
        return self.erased(user)

    def erased(self, user):
        return not self.titles[user] and not self.store.sessions(metadata={"user": user}, deleted=None)

    def fork(self, id, text):
        fork = self.store.read(id)
        return fork.transcript(limit=2)[-1].text == text and not fork._view.damage

    def grant(self, host):
        return self.session.grants.can_reach(host)

    def input(self, id):
        return self.counts[id] == (self.session.inputs.get(id).status == "promoted")

    def files(self, folder, prompt):
        rewound = not self.session._view.is_active(number_of(prompt))
        return sorted(os.listdir(folder)) == ([] if rewound else ["a", "b"])

    def importing(self, path, name):
        if not self.titles[name]:
            turnkeep.import_sessions(self.store, path)
            self.titles = Counter(info.title for info in self.store.sessions(limit=0))
        return self.imported(name)

    def imported(self, name):
        found = [info for info in self.store.sessions(limit=0) if info.title == name]
        return [len(self.store.read(info.id).transcript()) for info in found] == [IMPORTED_MESSAGES]

    def redacted(self, secret):
        return not any(secret in text for text in self.counts)

    def pruned(self, id):
        return id not in {info.id for info in self.store.sessions(limit=0, deleted=None)}
