"""`Store.prune`: a plan that destroys nothing, then its execution, which checks each session again."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from turnkeep.engine.view import Scope
from turnkeep.model.errors import StorageError
from turnkeep.model.reports import Pruned, Pruning
from turnkeep.storage import catalog, leases
from turnkeep.storage.codec import from_column
from turnkeep.storage.database import Transaction, batched
from turnkeep.storage.failures import failure
from turnkeep.storage.maintenance import lineage, removal, retention
from turnkeep.storage.maintenance.retention import Standing
from turnkeep.storage.records import NAMESPACE_ITSELF, Records
from turnkeep.upkeep.rules import PruneRules, check_rules

# A session, then its subagents.
Family = list[Standing]

_FAMILIES_A_TRANSACTION = 20
_DAY_US = 86_400 * 10**6


class Plan:
    def __init__(self, scope: Scope, rules: PruneRules) -> None:
        check_rules(rules)
        self._db, self._codec, self._namespace = scope.db, scope.codec, scope.namespace
        self._codec.unlock(self._db)
        self._now = self._db.now()
        self._all = retention.standings(self._db, self._codec)
        self._subagents: defaultdict[str, list[Standing]] = defaultdict(list)
        for session in self._all:
            self._subagents[session.parent_id].append(session)
        self._live = {session.log for session in self._all if session.token and self._is_live(session.log)}
        self._parents = retention.parents(self._db, self._namespace)
        # A log goes once neither its own session nor any fork's log is left.
        self._holders = Counter([*self._parents.values(), *(session.log for session in self._all)])
        self._sizes: dict[int, int] = {}
        self._families: list[Family] = []
        self._chosen: dict[int, tuple[Standing, str, list[int]]] = {}  # why, and the logs that it frees
        self._spared: dict[str, str] = {}
        self._choose(rules)
        self._usage_before = self._cutoff(rules.get("usage"))
        self._usage: dict[int, int] = {}
        if rules.get("usage") is not None:
            spared = {*self._live, *self._chosen, *(session.log for session in self._all if session.pinned)}
            self._usage = retention.old_usage(self._db, self._namespace, self._usage_before, spared)

    def _is_live(self, log: int) -> bool:
        state = catalog.state_of(self._db, log)
        return state is not None and leases.is_held(self._db, state)

    def _cutoff(self, age: timedelta | None) -> int:
        return -(2**63) if age is None else max(int(self._now) - age // timedelta(microseconds=1), -(2**63))

    def _family(self, root: Standing) -> Family:
        family, seen = [root], {root.log}
        for member in family:
            family += [child for child in self._subagents.get(member.id, ()) if child.log not in seen]
            seen.update(child.log for child in self._subagents.get(member.id, ()))
        return family

    def _choose(self, rules: PruneRules) -> None:
        ids = {session.id for session in self._all}
        trash = sorted(
            (one for one in self._all if one.deleted_at), key=lambda one: (one.deleted_at, one.log)
        )
        roots = (one for one in self._all if one.parent_id not in ids and not one.deleted_at)
        by_age = sorted(map(self._family, roots), key=_last_written)
        for session in trash:
            if session.deleted_at <= self._cutoff(rules.get("trash")):
                self._take(self._family(session), "trash")
        for session in self._all:
            if session.is_empty and session.updated_at <= self._cutoff(rules.get("empty")):
                family = self._family(session)
                if all(member.is_empty for member in family):
                    self._take(family, "empty")
        for family in by_age:
            if _last_written(family) <= self._cutoff(rules.get("older_than")):
                self._take(family, "age")
        if (max_bytes := rules.get("max_bytes")) is not None:
            self._sizes = retention.sizes(self._db, list(self._parents))
            left = self._bytes(log for log in self._parents if self._holders[log])
            for family in [*map(self._family, trash), *by_age]:
                if left > max_bytes:
                    left -= self._bytes(self._take(family, "size"))

    def _bytes(self, logs: Iterable[int]) -> int:
        return sum(self._sizes.get(log, 0) for log in logs)

    def _take(self, family: Family, reason: str) -> list[int]:
        """Choose a family unless something spares it, and return the logs that this frees."""
        root = family[0]
        if root.log in self._chosen:
            return []
        for member in family:
            whose = "it" if member is root else f"its subagent {from_column(member.id)!r}"
            why = "is pinned" if member.pinned else "is being written" if member.log in self._live else ""
            if why := why or ("was restored" if root.deleted_at and not member.deleted_at else ""):
                self._spared[from_column(root.id)] = f"{whose} {why}"
                return []
        family = [member for member in family if member.log not in self._chosen]
        self._families.append(family)
        self._chosen.update((member.log, (member, reason, self._freed_by(member.log))) for member in family)
        return [log for member in family for log in self._chosen[member.log][2]]

    def _freed_by(self, log: int | None) -> list[int]:
        freed = []
        while log is not None:
            self._holders[log] -= 1
            if self._holders[log]:
                break
            freed.append(log)
            log = self._parents.get(log)
        return freed

    def preview(self) -> Pruning:
        unknown = [log for _, _, freed in self._chosen.values() for log in freed if log not in self._sizes]
        self._sizes |= retention.sizes(self._db, unknown)
        sessions = [
            Pruned(
                id=from_column(session.id),
                title=catalog.revealed(self._codec, session.log, "title", session.title) or None,
                updated_at=catalog.time_of(session.updated_at),
                reason=reason,
                bytes=self._bytes(freed),
            )
            for session, reason, freed in self._chosen.values()
        ]
        return Pruning(sessions=sessions, spared=dict(self._spared), usage_facts=sum(self._usage.values()))

    def run(self) -> Pruning:
        """Destroy what the preview shows, except sessions that have changed since."""
        if self._db.settings.read_only:
            raise failure("read_only", self._db.label, "this store was opened read-only")
        planned, changed = self.preview(), set[str]()
        for families in batched(self._families, _FAMILIES_A_TRANSACTION):
            changed.update(self._db.write("prune", partial(self._destroy, families)))
        for batch in batched(list(self._usage)):
            self._db.write(
                "prune",
                partial(
                    retention.delete_usage, namespace=self._namespace, logs=batch, before=self._usage_before
                ),
            )
        if self._families or self._usage:
            self._shrink(planned.bytes)
        return replace(
            planned,
            sessions=[session for session in planned.sessions if session.id not in changed],
            spared=planned.spared | dict.fromkeys(sorted(changed), "it has changed since the preview"),
        )

    def _shrink(self, freed: int) -> None:
        """A whole shrink goes through every tenant's data, which a small prune is not worth."""
        upkeep = self._db.upkeep
        if not retention.has_neighbours(self._db, self._namespace) or freed * 10 >= upkeep.size():
            upkeep.shrink()
        elif freed >= 2**20:  # less is soon reused
            upkeep.shrink_if_easy()

    def _destroy(self, families: Iterable[Family], tx: Transaction) -> list[str]:
        changed = []
        for family in families:
            logs = sorted(member.log for member in family)
            if (
                all(retention.locked_standing(tx, self._codec, member.log) == member for member in family)
                and lineage.family(tx, self._namespace, from_column(family[0].id)) == logs
            ):
                states = [state for log in logs if (state := catalog.state_of(tx, log))]
                removal.destroy(self._db, tx, self._codec, states)
            else:
                changed += [from_column(member.id) for member in family]
        return changed


def _last_written(family: Family) -> int:
    return max(member.updated_at for member in family)


def apply_retention(scope: Scope, rules: PruneRules) -> None:
    """Prune, unless these rules were applied within the last day."""
    db, last_run = scope.db, Records(scope.codec, NAMESPACE_ITSELF, "retention", tuple[str, int])
    logger, described = logging.getLogger("turnkeep"), repr(sorted(rules.items()))
    try:
        now = db.now()
        if (last := last_run.get(db)) and last[0] == described and 0 <= now - last[1] < _DAY_US:
            return
        done = Plan(scope, rules).run()
        db.write("retention", lambda tx: last_run.put(tx, "", (described, now)))
    except StorageError as error:
        if error.code != "lock_timeout":
            raise
        logger.warning("the retention policy waits until the store is next opened: %s", error)
        return
    if done.sessions:
        logger.info(
            "the retention policy pruned %s", ", ".join(repr(session.id) for session in done.sessions)
        )
