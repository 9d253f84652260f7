"""Callbacks that hear what a saver is never told: requests, streamed text, and tools that start."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Command

from turnkeep import Origin, Reasoning, Text, Usage
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._stores import digest
from turnkeep.integrations.langgraph._messages import neutral, parts_of
from turnkeep.integrations.langgraph._thread import Thread


class _Request(NamedTuple):
    recorder: Recorder
    origin: Origin


class Listener(BaseCallbackHandler):
    """A model that a subgraph calls is a subagent's, and is recorded in a session of its own."""

    raise_error = True
    ignore_chain = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, recorder: Recorder, thread: Thread, tool_begins: Callable[[str], None]) -> None:
        self._recorder, self._thread, self._tool_begins = recorder, thread, tool_begins
        self._lock = threading.Lock()
        self._requests: dict[UUID, _Request] = {}
        self._streaming: dict[Recorder, UUID] = {}  # a session has one reply under way
        self.children: set[Recorder] = set()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        metadata, recorder = more.get("metadata") or {}, self._recorder
        with self._lock:
            if subgraph := str(metadata.get("langgraph_checkpoint_ns", "")).rpartition("|")[0]:
                recorder = recorder.child(subgraph)
                self.children.add(recorder)
                self._tell(recorder, [one for one in messages[0] if not self._thread.has_message(one)])
            origin = Origin(str(metadata.get("ls_provider") or ""), str(metadata.get("ls_model_name") or ""))
            self._requests[run_id] = _Request(recorder, origin)
            if recorder in self._streaming:
                recorder.check()
                return
            recorder.log.end_stream(keep=False)  # a whole reply that never joined the conversation
            recorder.request_begins()
            if TAG_NOSTREAM not in (more.get("tags") or ()):
                self._streaming[recorder] = run_id

    def _tell(self, child: Recorder, messages: list[BaseMessage]) -> None:
        known = {message.wire for message in child.log.context()}
        new = []
        for message in messages:
            if (label := message.id or digest(repr(message.content))) not in known:
                new.append(neutral(message))
                new[-1].format, new[-1].wire = "", label
        if new:
            child.write(new)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        parts = parts_of(chunk.message) if isinstance(chunk, ChatGeneration) else [Text(str(token))]
        for part in parts:
            if isinstance(part, Text | Reasoning):
                self._hear(run_id, part.text, isinstance(part, Reasoning))

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        delta = event.get("delta") or {} if event.get("event") == "content-block-delta" else {}
        if isinstance(text := delta.get("text") or delta.get("reasoning"), str):
            self._hear(run_id, text, "reasoning" in delta)

    def _hear(self, run_id: UUID, text: str, reasoning: bool) -> None:
        request = self._requests.get(run_id)
        if request and self._streaming.get(request.recorder) == run_id:
            request.recorder.stream(text, reasoning=reasoning)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        with self._lock:
            request = self._ended(run_id)
            generation = next((one for each in response.generations for one in each), None)
            if request is None or not isinstance(generation, ChatGeneration):
                return
            reply, recorder = neutral(generation.message), request.recorder
            origin, id = reply.origin or request.origin, generation.message.id or ""
            provider = origin.provider or request.origin.provider
            recorder.request_ends(reply.usage or Usage(), model=origin.model, provider=provider, key=id[:500])
            if recorder is not self._recorder:
                self._tell(recorder, [generation.message])
            self._thread.note_billed(id, lasting=recorder is not self._recorder)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        with self._lock:
            if request := self._ended(run_id):
                origin = request.origin
                request.recorder.request_ends(
                    Usage(), model=origin.model, provider=origin.provider, failed=True
                )
                request.recorder.log.end_stream()

    def _ended(self, run_id: UUID) -> _Request | None:
        request = self._requests.pop(run_id, None)
        if request and self._streaming.get(request.recorder) == run_id:
            del self._streaming[request.recorder]
        return request

    def on_tool_start(self, serialized: Any, input_str: str, **more: Any) -> None:
        is_nested = "|" in str((more.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))
        if (id := more.get("tool_call_id")) and not is_nested:
            self._tool_begins(id)


class Ending(BaseCallbackHandler):
    """Tells whether the graph came to its end or to an interrupt, as opposed to being abandoned."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = True
    has_ended = False
    resume: Any = None  # what the caller's `Command` answers

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        self.has_ended = False
        if parent_run_id is None:
            self.resume = inputs.resume if isinstance(inputs, Command) else None

    def on_chain_end(self, outputs: Any, *, parent_run_id: UUID | None = None, **_: Any) -> None:
        self.has_ended = parent_run_id is None
