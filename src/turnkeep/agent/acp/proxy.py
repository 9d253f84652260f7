"""A recording proxy that gives any agent a durable list, load, resume and delete.

It stores prompts and updates, and nothing else: MCP servers' settings and authentication only pass through.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from turnkeep import InvalidInput, InvalidState, Session, SessionNotFound, Store, TurnkeepError
from turnkeep.agent.acp import content, lines, sessions
from turnkeep.agent.acp.content import Json
from turnkeep.agent.acp.recording import HISTORY, Link, Recording
from turnkeep.agent.acp.relay import Relay, Side
from turnkeep.agent.acp.switchboard import Packet, Switchboard, Then

_ADDED = ("list", "resume", "close", "delete")
_SOURCES = ("claude-code", "codex", "qwen-code", "gemini-cli", "opencode", "copilot-cli", "pi")
_MEMORY_LOST = (
    "_This agent could not restore its own memory of the session, so it was given a transcript."
    " It may have forgotten details._\n\n"
)


def run_proxy(store: Store, command: Sequence[str]) -> None:
    """Until the client or the agent leaves."""
    with Relay(command) as relay, ExitStack() as closing:
        proxy = Proxy(store, relay, command)
        closing.callback(proxy.close)
        for side, line in relay.lines():
            proxy.take(side, line)
        if not relay.client_left and (status := relay.stop()):
            raise TurnkeepError(
                f"{command[0]} ended with status {status}; its sessions are kept", code="agent_failed"
            )


class Proxy:
    def __init__(self, store: Store, relay: Relay, command: Sequence[str]) -> None:
        self._store, self._relay, self._board = store, relay, Switchboard(relay)
        # For an agent that gives no name. The arguments may hold a secret, so only their digest is stored.
        digest = hashlib.sha256(b"\0".join(map(os.fsencode, command))).hexdigest()[:8]
        self._channel = f"acp:{os.path.basename(command[0])}-{digest}"
        self._source = _source_of(os.path.basename(command[0]))
        self._interpreting = True
        self._native: set[str] = set()  # the session methods that the agent itself has
        self._recordings: dict[str, Recording] = {}
        self._failures: dict[str, TurnkeepError] = {}
        self._restoring: set[str] = set()  # agent ids, while the agent may be repeating their history
        self._importing: dict[str, list[Json]] = {}
        self._opening = 0
        self._early: list[Packet] = []  # updates that came before the response that names their session
        self._handlers: dict[str, Callable[[Packet], None]] = {
            "initialize": self._initialize,
            "session/new": self._open,
            "session/fork": self._open,
            "session/prompt": self._prompt,
            "session/list": self._list,
            "session/load": self._load,
            "session/resume": self._load,
            "session/close": self._close,
            "session/delete": self._delete,
        }

    def take(self, sender: Side, line: bytes) -> None:
        other: Side = "agent" if sender == "client" else "client"
        if not self._interpreting:
            return self._relay.send(other, line)
        if not line.strip():
            return None
        try:
            message = lines.decoded(line)
        except lines.Malformed as error:
            return self._relay.send("client", lines.encoded(error.response) if sender == "client" else line)
        packet = Packet(message, line)
        method = message.get("method")
        if method is None and (then := self._board.awaiting(sender, packet)):
            return then(packet)
        if sender == "client" and method in self._handlers and "id" in message:
            with self._answering(packet):
                return self._handlers[method](packet)
        elif sender == "agent" and method == "session/update":
            self._update(packet)
        elif sender == "agent" and method == "session/request_permission":
            call = packet.field("params", "toolCall")
            self._record(packet.session_id or "", lambda to: to.take_permission_request(call))
            self._board.forward(other, packet)
        elif sender == "agent" and method == "terminal/output" and "id" in message:
            self._board.forward(other, packet, lambda response: self._terminal_output(packet, response))
        else:
            self._board.forward(other, packet)
        return None

    @contextmanager
    def _answering(self, request: Packet) -> Iterator[None]:
        try:
            yield
        except TurnkeepError as error:
            self._board.answer(request.message["id"], error=sessions.error_of(error))

    def _then(self, request: Packet, step: Then) -> Then:
        def guarded(response: Packet) -> None:
            with self._answering(request):
                step(response)

        return guarded

    def _initialize(self, request: Packet) -> None:
        def extend(response: Packet) -> None:
            self._interpreting = response.failed or response.result.get("protocolVersion") == 1
            if self._interpreting and not response.failed:
                own = response.field("result", "agentCapabilities")
                verbs = response.field("result", "agentCapabilities", "sessionCapabilities")
                verbs = {verb: value for verb, value in verbs.items() if value is not None}
                self._native = {*verbs, *["load"] * (own.get("loadSession") is True)}
                if name := response.field("result", "agentInfo").get("name"):
                    self._channel = f"acp:{name}"[:200]
                    self._source = _source_of(str(name))
                verbs = {**{verb: {} for verb in _ADDED}, **verbs}
                capabilities = {**own, "loadSession": True, "sessionCapabilities": verbs}
                response = response.changed("result", agentCapabilities=capabilities)
            self._board.forward("client", response)

        self._board.forward("agent", request, extend)

    def _open(self, request: Packet) -> None:
        cwd = sessions.checked_cwd(request.params.get("cwd"))

        def record(response: Packet) -> None:
            with self._released():
                if isinstance(agent_id := response.result.get("sessionId"), str):
                    recording = Recording(self._new_session(agent_id, cwd, request.session_id))
                    self._attach(recording.session.id, recording, Link(agent_id))
                    response = response.changed("result", sessionId=recording.session.id)
            self._board.forward("client", response)

        self._opening += 1
        self._board.forward("agent", request, self._then(request, record))

    @contextmanager
    def _released(self) -> Iterator[None]:
        """Ends an opening: the updates that were held back for it follow the block."""
        try:
            yield
        finally:
            self._opening -= 1
            early, self._early = self._early, []
            for packet in early:
                self._update(packet)

    def _new_session(self, agent_id: str, cwd: str, forked_from: str | None = None) -> Session:
        """Under the agent's own id, unless that is taken: some agents count from 1 at every start."""
        if source := self._recordings.get(forked_from or ""):
            source.copy_to(fork := source.session.fork())
        elif forked_from and self._is_recorded(forked_from):
            fork = self._store.fork(forked_from)
        else:
            with suppress(InvalidState, InvalidInput):
                return self._store.create(agent_id, directory=cwd, channel=self._channel, source=self._source)
            return self._store.create(directory=cwd, channel=self._channel, source=self._source)
        fork.update(channel=self._channel)
        return fork

    def _attach(self, id: str, recording: Recording, link: Link) -> None:
        self._recordings[id] = recording
        self._board.connect(id, link.agent_id)
        if link != recording.link:
            recording.relink(link)

    def _is_recorded(self, id: str) -> bool:
        """Raises for a deleted session, which the agent's own copy must not bring back."""
        try:
            with self._store.read(id) as reader:
                return reader.info().channel == self._channel
        except SessionNotFound as error:
            if error.code != SessionNotFound.code:
                raise
            return False

    def _update(self, packet: Packet) -> None:
        agent_id, update = packet.session_id or "", packet.field("params", "update")
        if agent_id in self._importing:
            self._importing[agent_id].append(update)
        elif agent_id in self._restoring:
            if update.get("sessionUpdate") in HISTORY:
                return
        elif self._opening and agent_id not in self._board.client_ids:
            self._early.append(packet)
            return
        else:
            self._record(agent_id, lambda recording: recording.take(update))
        self._board.forward("client", packet)

    def _terminal_output(self, request: Packet, response: Packet) -> None:
        terminal, output = str(request.params.get("terminalId")), response.result.get("output")
        if isinstance(output, str):
            self._record(request.session_id or "", lambda to: to.take_terminal_output(terminal, output))
        self._board.forward("agent", response)

    def _record(self, agent_id: str, write: Callable[[Recording], None]) -> None:
        """A failed write does not stop the agent. It becomes the answer to the prompt."""
        if recording := self._recordings.get(self._board.client_ids.get(agent_id, "")):
            try:
                write(recording)
            except TurnkeepError as error:
                print(f"turnkeep: an update was not recorded: {error}", file=sys.stderr)
                self._failures[recording.session.id] = error

    def _prompt(self, request: Packet) -> None:
        id, blocks = _named(request), request.params.get("prompt")
        recording = self._recordings.get(id)
        if recording is None or recording.link is None or id not in self._board.agent_ids:
            raise SessionNotFound(f"session {id!r:.80} is not open; load or resume it first")
        if not isinstance(blocks, list) or not blocks or not all(isinstance(one, dict) for one in blocks):
            raise InvalidInput("prompt must be a list of content blocks")
        link = recording.link
        briefs = not link.briefed and not str(blocks[0].get("text")).startswith("/")
        briefing = recording.briefing() if briefs else ""
        recording.add_prompt(blocks)
        if briefing:
            request = request.changed("params", prompt=[content.text_block(briefing), *blocks])
            self._board.notify("client", "session/update", sessionId=id, update=content.said(_MEMORY_LOST))

        def conclude(response: Packet) -> None:
            recording.prompts_in_flight -= 1
            stopped = response.failed or response.result.get("stopReason") == "cancelled"
            if self._recordings.get(id) is recording:
                recording.end_message(interrupted=stopped)
                recording.count(response.field("result", "usage"))
                if briefs and not response.failed:
                    recording.relink(Link(link.agent_id))
            if failure := self._failures.pop(recording.session.id, None):
                raise TurnkeepError(
                    f"the turn ran, but is not recorded in full: {failure}", code=failure.code
                )
            self._board.forward("client", response)

        recording.prompts_in_flight += 1
        self._board.forward("agent", request, self._then(request, conclude))

    def _list(self, request: Packet) -> None:
        page = sessions.page(
            self._store, request.params.get("cwd"), request.params.get("cursor"), self._channel
        )
        self._board.answer(request.message["id"], result=page)

    def _load(self, request: Packet) -> None:
        id = _named(request)
        sessions.checked_cwd(request.params.get("cwd"))
        if id in self._recordings and id in self._board.agent_ids:
            return self._loaded(request, self._recordings[id], Packet({}))
        if not self._is_recorded(id):
            return self._import(request, id)
        self._detach(id)
        recording = self._recordings[id] = Recording(self._store.resume(id))
        routes = [verb for verb in ("resume", "load") if verb in self._native]
        return self._restore(request, recording, routes)

    def _restore(self, request: Packet, recording: Recording, routes: Sequence[str]) -> None:
        """Have the agent restore its own memory, by the first of `routes` that works."""
        id, link = recording.session.id, recording.link
        if not routes or link is None or self._board.client_ids.get(link.agent_id, id) != id:
            return self._start_afresh(request, recording)

        def restored(response: Packet) -> None:
            self._restoring.discard(link.agent_id)
            if response.failed and response.field("error").get("code") != sessions.AUTH_REQUIRED:
                return self._restore(request, recording, routes[1:])
            return self._loaded(request, recording, response)

        self._restoring.add(link.agent_id)
        self._board.connect(id, link.agent_id)
        params = {"mcpServers": [], **request.params, "sessionId": link.agent_id}
        return self._board.ask_agent(f"session/{routes[0]}", params, self._then(request, restored))

    def _start_afresh(self, request: Packet, recording: Recording) -> None:
        def started(response: Packet) -> None:
            with self._released():
                if isinstance(agent_id := response.result.get("sessionId"), str):
                    self._attach(recording.session.id, recording, Link(agent_id, briefed=False))
            self._loaded(request, recording, response)

        params = {name: value for name, value in request.params.items() if name != "sessionId"}
        self._opening += 1
        self._board.ask_agent("session/new", {"mcpServers": [], **params}, self._then(request, started))

    def _loaded(self, request: Packet, recording: Recording, response: Packet) -> None:
        if response.failed:
            self._detach(recording.session.id)
            return self._board.answer(request.message["id"], error=response.field("error"))
        if request.message["method"] == "session/load":
            recording.end_message()
            for update in recording.replay():
                self._board.notify("client", "session/update", sessionId=request.session_id, update=update)
        result = {name: value for name, value in response.result.items() if name != "sessionId"}
        return self._board.answer(request.message["id"], result=result)

    def _import(self, request: Packet, id: str) -> None:
        """A session from before the proxy: the agent's own replay passes through, and is recorded once."""
        if request.message["method"].removeprefix("session/") not in self._native:
            raise SessionNotFound(f"there is no session {id!r:.80} of this agent; see session/list")

        def record(response: Packet) -> None:
            updates = self._importing.pop(id, [])
            if not response.failed:
                recording = Recording(self._new_session(id, request.params["cwd"]))
                self._attach(id, recording, Link(id))
                for update in updates:
                    recording.take(update)
                recording.end_message()
            self._board.forward("client", response)

        self._importing[id] = []
        self._board.forward("agent", request, self._then(request, record))

    def _close(self, request: Packet) -> None:
        id = _named(request)
        if "close" in self._native:
            self._board.forward("agent", request)
        elif id in self._board.agent_ids:
            self._board.notify("agent", "session/cancel", sessionId=self._board.agent_ids[id])
        self._detach(id)
        if "close" not in self._native:
            self._board.answer(request.message["id"], result={})

    def _delete(self, request: Packet) -> None:
        id = agent_id = _named(request)
        if id in self._recordings and self._recordings[id].prompts_in_flight:
            self._board.notify("agent", "session/cancel", sessionId=self._board.agent_ids.get(id, id))
        self._detach(id)
        try:
            if self._is_recorded(id):
                with self._store.read(id) as reader:
                    agent_id = link.agent_id if (link := Link.of(reader)) else id
                sessions.delete(self._store, id)
        except SessionNotFound:
            return self._board.answer(request.message["id"], result={})
        if "delete" not in self._native or self._board.client_ids.get(agent_id, id) != id:
            return self._board.answer(request.message["id"], result={})

        def deleted(response: Packet) -> None:
            if response.failed and response.field("error").get("code") != sessions.NOT_FOUND:
                return self._board.answer(request.message["id"], error=response.field("error"))
            return self._board.answer(request.message["id"], result={})

        return self._board.ask_agent("session/delete", {**request.params, "sessionId": agent_id}, deleted)

    def _detach(self, id: str) -> None:
        if recording := self._recordings.pop(id, None):
            recording.close()

    def close(self) -> None:
        with ExitStack() as closing:
            for id in list(self._recordings):
                closing.callback(self._detach, id)


def _source_of(agent: str) -> str:
    """The name under which the same agent's own files are imported."""
    words = re.findall("[a-z]+", agent.lower())
    return next((source for source in _SOURCES if source.partition("-")[0] in words), "acp")


def _named(request: Packet) -> str:
    if not request.session_id:
        raise InvalidInput(f"{request.message['method']} needs a sessionId")
    return request.session_id
