"""Runs one search: candidates from the index and from what is not indexed yet, checked, ranked, placed."""

import heapq
import logging
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, islice
from typing import NamedTuple

from turnkeep.engine.view import Scope, View
from turnkeep.model.entries import message_id
from turnkeep.model.errors import InvalidInput
from turnkeep.model.info import SessionInfo
from turnkeep.model.reports import SearchHit
from turnkeep.search import indexing, ranking
from turnkeep.search.passages import Document, documents, passages_of, period_tags, tag
from turnkeep.search.query import Query, satisfies
from turnkeep.storage import catalog, search_index
from turnkeep.storage.log import streams
from turnkeep.storage.log.reading import MAX_NUMBER, NUMBER_BITS, Log, contains, position
from turnkeep.storage.maintenance import lineage

# Of a common word, this many of the newest matches are ranked.
RANKED_MATCHES = 500
_ROLES = ("user", "assistant", "tool", "system")


class Filters(NamedTuple):
    directory: str | None
    session: str | None
    role: str | None
    tool: str | None
    since: datetime | None
    until: datetime | None


class _Found(NamedTuple):
    log: int
    document: Document
    match: ranking.Match


class Search:
    def __init__(self, scope: Scope, query: str, filters: Filters) -> None:
        if filters.role is not None and filters.role not in _ROLES:
            raise InvalidInput(f"role is one of {', '.join(_ROLES)}, not {filters.role!r:.40}")
        for name, value in (("tool", filters.tool), ("session", filters.session)):
            if not isinstance(value, str | None):
                raise InvalidInput(f"{name} is given as text, not as a {type(value).__name__}")
        self._scope, self._db, self._namespace = scope, scope.db, scope.namespace
        self._query, self._filters = Query(query), filters
        self._since = _milliseconds(filters.since, "since", -(2**63))
        self._until = _milliseconds(filters.until, "until", 2**63)
        self._sessions: dict[int, SessionInfo | None] = {}
        self._heirs: dict[int, list[lineage.Heir]] = {}
        self._branches: dict[int, list[tuple[int, int]]] = {}

    def run(self, limit: int | None) -> list[SearchHit]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput(f"limit must be 0 or more, not {limit!r:.40}")
        if not self._query.terms or self._since >= self._until:
            return []
        indexing.catch_up_if_possible(self._db, self._scope.codec)
        pool = min(max(RANKED_MATCHES, limit), MAX_NUMBER) if limit else None
        # In this order, a message that another process indexes meanwhile is seen at least once.
        found = {position(one.log, one.document.number): one for one in islice(self._unindexed(), pool)}
        found |= {position(one.log, one.document.number): one for one in islice(self._indexed(), pool)}
        best = heapq.nlargest(
            limit or len(found),
            found.values(),
            key=lambda one: (one.match.score, one.document.message.time_ms, one.log, one.document.number),
        )
        return [self._hit(one) for one in best]

    def _unindexed(self) -> Iterator[_Found]:
        for pending in reversed(list(indexing.backlog(self._db, self._namespace))):
            if not pending.streaming and pending.indexed >= pending.head:
                continue
            if not any(self._readers(pending.log, pending.indexed + 1)):
                continue
            log = Log(self._db, self._scope.codec, pending.log, pending.base)
            if pending.streaming:
                reply = streams.load(self._db, log.codec, log.id)[0].message()
                reply.id = message_id(pending.head + 1, "draft")
                reply.time_ms = reply.time_ms or self._last_written_ms(log.id)
                yield from self._scanned(log, [Document(pending.head + 1, reply, passages_of(reply, {}))])
            for span in reversed(list(indexing.steps(pending.indexed, pending.head))):
                yield from self._scanned(log, documents(log, [span]))

    def _last_written_ms(self, log: int) -> int:
        info = self._session(log)
        return _milliseconds(info and info.updated_at, "updated_at", 0)

    def _scanned(self, log: Log, found: list[Document]) -> Iterator[_Found]:
        """Only what the index would find too, so that results do not depend on when it caught up."""
        for one in self._matching(log, found):
            if satisfies(one.document.keys(self._namespace), self._query.condition):
                yield one

    def _indexed(self) -> Iterator[_Found]:
        filters = self._filters
        tags = (("n", self._namespace), ("r", filters.role), ("t", filters.tool))
        condition = self._query.condition + [[[tag(kind, name)]] for kind, name in tags if name is not None]
        if filters.since or filters.until:
            condition.append([[period] for period in period_tags(self._since, self._until)])
        for page in search_index.candidates(
            self._db,
            self._namespace,
            condition,
            RANKED_MATCHES,
            directory=filters.directory,
            id=filters.session,
        ):
            bases = lineage.bases(self._db, self._namespace, list({at >> NUMBER_BITS for at in page}))
            for id, positions in groupby(page, lambda at: at >> NUMBER_BITS):
                numbers = sorted(at & MAX_NUMBER for at in positions)
                if id in bases and any(self._readers(id, numbers[0])):
                    log = Log(self._db, self._scope.codec, id, bases[id])
                    yield from self._matching(log, documents(log, [(number, number) for number in numbers]))

    def _matching(self, log: Log, found: list[Document]) -> Iterator[_Found]:
        role, tool = self._filters.role, self._filters.tool
        for document in reversed(found):
            if self._since <= document.message.time_ms < self._until:
                passages = [
                    passage
                    for passage in document.passages
                    if role in (None, passage.role) and tool in (None, passage.tool)
                ]
                match = ranking.match(self._query, passages)
                if match and any(self._readers(log.id, document.number)):
                    yield _Found(log.id, document, match)
        if log.damage:
            logging.getLogger("turnkeep").warning("a search passed over damage; run `turnkeep doctor`")
            log.damage.clear()

    def _readers(self, log: int, number: int) -> Iterator[tuple[int, SessionInfo]]:
        """The wanted sessions that hold this entry: the log's own, then its forks."""
        if info := self._session(log):
            yield log, info
        if log not in self._heirs:
            self._heirs[log] = lineage.heirs(self._db, log)
        for heir in self._heirs[log]:
            if number <= heir.shares and (info := self._session(heir.log)):
                yield heir.log, info

    def _session(self, log: int) -> SessionInfo | None:
        if log not in self._sessions:
            info, filters = catalog.info_of(self._db, self._scope.codec, log), self._filters
            is_wanted = (
                info is not None
                and not info.deleted
                and filters.directory in (None, info.directory)
                and filters.session in (None, info.id)
            )
            self._sessions[log] = info if is_wanted else None
        return self._sessions[log]

    def _is_active(self, log: int, id: str, number: int) -> bool:
        if log not in self._branches:
            state = catalog.state_of(self._db, log)
            # One past the head is the reply in progress.
            self._branches[log] = (
                [*View(self._scope, id, state).branch(), (state.head + 1, MAX_NUMBER)] if state else []
            )
        return contains(self._branches[log], number)

    def _hit(self, found: _Found) -> SearchHit:
        number, message, _ = found.document
        readers = self._readers(found.log, number)
        active = next((info for log, info in readers if self._is_active(log, info.id, number)), None)
        info = active or next(self._readers(found.log, number))[1]
        snippet, highlights = ranking.snippet(found.match)
        return SearchHit(
            session_id=info.id,
            message_id=message.id,
            snippet=snippet,
            highlights=highlights,
            score=round(found.match.score, 4),
            role=found.match.passage.role,
            tool=found.match.passage.tool,
            created_at=message.created_at,
            active=active is not None,
            title=info.title,
            directory=info.directory,
        )


def _milliseconds(time: object, name: str, default: int) -> int:
    if time is None:
        return default
    if not isinstance(time, datetime):
        raise InvalidInput(f"{name} is a datetime, not a {type(time).__name__}")
    try:
        return round(time.timestamp() * 1000)
    except (OverflowError, ValueError, OSError) as error:
        raise InvalidInput(f"{name} is out of range ({error}); leave it out for no bound") from error
