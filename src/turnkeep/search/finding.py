"""Runs one search: candidates from the index and from what is not indexed yet, checked, ranked, placed."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import NamedTuple

from turnkeep.engine.view import Scope, View
from turnkeep.model.deltas import UNNAMED
from turnkeep.model.entries import message_id
from turnkeep.model.errors import InvalidInput
from turnkeep.model.info import SessionInfo
from turnkeep.model.messages import Message
from turnkeep.model.reports import SearchHit
from turnkeep.model.values import printable
from turnkeep.search import candidates, indexing, order, ranking
from turnkeep.search.candidates import Candidates
from turnkeep.search.order import Cursor, Found
from turnkeep.search.passages import Document, Passage, documents, passages_of, period_tags, raw_text, tag
from turnkeep.search.query import Query, satisfies
from turnkeep.search.words import composed
from turnkeep.storage import catalog, search_index
from turnkeep.storage.database import batched
from turnkeep.storage.log import streams
from turnkeep.storage.log.reading import MAX_NUMBER, SEGMENT_ENTRIES, Log, Span, contains, position
from turnkeep.storage.maintenance import lineage

_ROLES = ("user", "assistant", "tool", "system", "title")


class Filters(NamedTuple):
    directory: str | None = None
    session: str | None = None
    role: str | None = None
    tool: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    source: str | None = None
    other_spellings: tuple[str, ...] = ()  # of the tool


class Search:
    def __init__(self, scope: Scope, query: str, filters: Filters) -> None:
        if filters.role is not None and filters.role not in _ROLES:
            raise InvalidInput(f"role is one of {', '.join(_ROLES)}, not {filters.role!r:.40}")
        for name, value in (("tool", filters.tool), ("session", filters.session), ("source", filters.source)):
            if not isinstance(value, str | None):
                raise InvalidInput(f"{name} is given as text, not as a {type(value).__name__}")
        self._scope, self._db, self._namespace = scope, scope.db, scope.namespace
        self._query, self._filters = Query(query), filters
        self._tools = () if filters.tool is None else (filters.tool, *filters.other_spellings)
        self._since = _milliseconds(filters.since, "since", -(2**63))
        self._until = _milliseconds(filters.until, "until", 2**63)
        self._equal_to = {"directory": filters.directory, "id": filters.session, "source": filters.source}
        self._is_narrowed = any(value is not None for value in self._equal_to.values())
        self._sessions: dict[int, SessionInfo | None] = {}
        self._heirs: dict[int, list[lineage.Heir]] = {}
        self._branches: dict[int, list[tuple[int, int]]] = {}

    def run(self, limit: int | None, after: SearchHit | str | None = None) -> list[SearchHit]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput(f"limit must be 0 or more, not {limit!r:.40}")
        cursor = (
            None if after is None else Cursor.parse(after.cursor if isinstance(after, SearchHit) else after)
        )
        if not self._begin():
            return []
        found = order.in_order(self._titles(), self._newest_first(), cursor)
        return [self._hit(*one) for one in islice(found, min(limit or MAX_NUMBER, MAX_NUMBER))]

    def count(self) -> int:
        """Where the index can tell, no message is read."""
        if not self._begin():
            return 0
        filters, count = self._filters, sum(1 for _ in self._titles())
        is_decided = self._query.is_decided_by_index and not (
            filters.role or filters.tool or filters.since or filters.until or self._scope.codec.encrypts
        )
        for one in self._candidates(all_wanted=True):
            if is_decided and self._is_all_read(one):
                count += len(one.numbers)
                one = one._replace(numbers=[])
            count += sum(1 for _ in self._in_log(one)) if one.numbers or one.pending else 0
        return count

    def _begin(self) -> bool:
        self._scope.codec.unlock(self._db)
        if not self._query.terms or self._since >= self._until:
            return False
        indexing.catch_up_if_possible(self._db, self._scope.codec)
        return True

    def _candidates(self, *, all_wanted: bool = False) -> Iterator[Candidates]:
        filters = self._filters
        if filters.role == "title":
            return iter(())
        tags = (("n", self._namespace), ("r", filters.role))
        condition = self._query.condition + [[[tag(kind, name)]] for kind, name in tags if name is not None]
        if self._tools:
            condition.append([[tag("t", name)] for name in self._tools])
        if filters.since or filters.until:
            condition.append([[period] for period in period_tags(self._since, self._until)])
        return candidates.by_recency(self._scope, condition, self._equal_to, all_wanted=all_wanted)

    def _newest_first(self) -> Iterator[Found]:
        """A merge of the logs. One is opened only when its last write is as new as the next match."""
        heap: list[tuple[int, int, Found, Iterator[Found]]] = []

        def take_next(rest: Iterator[Found]) -> None:
            if one := next(rest, None):
                heapq.heappush(heap, (-one.age[0], -one.age[1], one, rest))

        for log in chain(self._candidates(), [None]):
            while heap and (log is None or -heap[0][0] > log.standing.written_at // 1000):
                _, _, one, rest = heapq.heappop(heap)
                yield one
                take_next(rest)
            if log is not None:
                take_next(self._in_log(log))

    def _is_all_read(self, one: Candidates) -> bool:
        """Whether the log's own session is wanted."""
        return bool(self._session(one.standing.log) if self._is_narrowed else one.standing.is_shown)

    def _in_log(self, one: Candidates) -> Iterator[Found]:
        """Newest first. No match counts as newer than one written after it, or than the log's last write."""
        log = Log(self._db, self._scope.codec, one.standing.log, one.standing.base)
        is_all_read, latest = self._is_all_read(one), one.standing.written_at // 1000
        if not is_all_read and not any(self._readers(log.id, log.base + 1)):
            return
        role, tools = self._filters.role, self._tools
        indexed = self._indexed(log, one.numbers)
        if log.codec.encrypts and self._query.has_prefix:  # that index knows only the start of a prefix
            indexed = self._indexable(indexed)
        for document in chain(self._unindexed(log, one), indexed):
            time_ms = document.message.time_ms
            passages = [
                p for p in document.passages if role in (None, p.role) and (not tools or p.tool in tools)
            ]
            match = self._since <= time_ms < self._until and ranking.match(self._query, passages)
            if match and (is_all_read or any(self._readers(log.id, document.number))):
                latest = min(latest, time_ms)
                yield Found((latest, position(log.id, document.number)), log.id, document, match)

    def _unindexed(self, log: Log, one: Candidates) -> Iterator[Document]:
        if (pending := one.pending) is None:
            return
        if pending.streaming:
            draft = streams.load(self._db, log.codec, log.id)[0]
            reply = draft.message()
            reply.id = message_id(pending.head + 1, draft.nonce or UNNAMED)
            reply.time_ms = reply.time_ms or one.standing.written_at // 1000
            yield from self._indexable([Document(pending.head + 1, reply, passages_of(reply, {}))])
        for span in reversed(list(indexing.steps(pending.indexed, pending.head))):
            yield from self._indexable(self._read(log, [span]))

    def _indexable(self, found: Iterable[Document]) -> Iterator[Document]:
        """Only what the index would find too, so that results do not depend on when it caught up."""
        for one in found:
            if ranking.match(self._query, one.passages) and satisfies(
                one.keys(self._namespace), self._query.condition
            ):
                yield one

    def _indexed(self, log: Log, numbers: list[int]) -> Iterator[Document]:
        # A few at first, since the merge may want no more. Most candidates for a phrase fail, though.
        few = 0 if self._query.phrases else 8
        for batch in chain([numbers[:few]], batched(numbers[few:], SEGMENT_ENTRIES * (1 if few else 8))):
            if batch and batch[0] - batch[-1] < 4 * len(batch):
                yield from self._read(log, [(batch[-1], batch[0])], set(batch))
            elif batch:
                yield from self._read(log, [(number, number) for number in reversed(batch)])

    def _read(self, log: Log, spans: list[Span], only: set[int] | None = None) -> list[Document]:
        def wanted(number: int, message: Message) -> bool:
            if only is not None and number not in only:
                return False
            return not self._query.phrases or self._query.may_match(raw_text(message))

        found = documents(log, spans, wanted)
        if log.damage:
            logging.getLogger("turnkeep").warning("a search passed over damage; run `turnkeep doctor`")
            log.damage.clear()
        return found[::-1]

    def _titles(self) -> Iterator[Found]:
        """By rank. A title stands at its session's first message, unless that is a hit itself."""
        if self._filters.role not in (None, "title") or self._filters.tool is not None:
            return
        found = []
        word = max((term.longest_word for term in self._query.terms), key=len)
        for log in search_index.titled(self._db, self._scope.codec, word):
            if (info := self._session(log)) and info.title:
                time_ms = round(info.created_at.timestamp() * 1000)
                match = ranking.match(self._query, [Passage("title", None, composed(printable(info.title)))])
                if match and self._since <= time_ms < self._until:
                    document = Document(0, Message("user", []), [])
                    found.append(Found((time_ms, position(log, 0)), log, document, match))
        for one in sorted(found, key=lambda one: one.rank, reverse=True):
            first = self._first_document(one.log)
            if first and (self._filters.role or not ranking.match(self._query, first.passages)):
                yield one._replace(document=first)

    def _first_document(self, id: int) -> Document | None:
        if (state := catalog.state_of(self._db, id)) is None:
            return None
        log = Log(self._db, self._scope.codec, id, state.base)
        runs = log.walk(log.branch(state.head))
        messages = (
            (number, entry)
            for run in runs
            for number, entry in enumerate(run.entries, run.first)
            if isinstance(entry, Message) and entry.audience != "model"
        )
        return next((Document(n, message, passages_of(message, {})) for n, message in messages), None)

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
                and filters.source in (None, info.source or "")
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

    def _hit(self, found: Found, cursor: Cursor) -> SearchHit:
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
            source=info.source,
            cursor=str(cursor),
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
