"""What the requests of a browser do to one session."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from turnkeep import (
    File,
    FollowEvent,
    Input,
    InvalidInput,
    InvalidState,
    Message,
    NotFound,
    SessionBusy,
    SessionNotFound,
    aio,
)
from turnkeep.integrations.asgi._requests import Decision, Prompt, Wish
from turnkeep.integrations.asgi._turns import answer_id, id_of, key_for_edit

IfBusy = Literal["queue", "steer", "interrupt", "reject"]

# Long enough for the lease of a worker that has died on another host to run out.
_SECONDS_FOR_THE_LEASE = 20
_DENIED = "The user denied this call."


class Chat:
    def __init__(
        self, worker: aio.Worker, namespace: str, id: str, if_busy: IfBusy, metadata: Mapping[str, Any]
    ) -> None:
        self._metadata = metadata
        self._worker, self._namespace, self.id, self._if_busy = worker, namespace, id, if_busy
        self.store = worker.store.namespace(namespace)
        self.awaited: Input | None = None  # the input whose turn the request is waiting for

    async def grant(self, wish: Wish, by: str | None, *, edits_are_explicit: bool) -> str | None:
        """Returns the id of the prompt whose turn to stream, or None for the last one."""
        await self._decide(wish.decisions, by, strict=wish.prompt is None)
        if (prompt := wish.prompt) is None:
            return None
        prompts = await self._prompts() if wish.may_edit or wish.regenerate else []
        old = next((one for one in prompts if id_of(one) == prompt.id), None)
        if old is None:
            return await self._submit(prompt, may_edit=wish.may_edit)
        if wish.regenerate:
            async with self._taken() as session:
                await session.regenerate(old.id)
        elif not await self._is_same(old, prompt) or (edits_are_explicit and old is not prompts[-1]):
            async with self._taken() as session:
                await self._add_metadata(session)
                await session.rewind(old.id)
                await session.add_user(prompt.parts, key=key_for_edit(prompt.id))
        elif old is not prompts[-1]:
            return None
        return prompt.id

    async def _add_metadata(self, session: aio.Session) -> None:
        """As `submit` does, which an edit does not go through."""
        known = (await session.info()).metadata
        if new := {key: value for key, value in self._metadata.items() if key not in known}:
            await session.update(metadata=new)

    async def _decide(self, decisions: list[Decision], by: str | None, *, strict: bool) -> None:
        if not decisions:
            return
        decisions = list({decision.key: decision for decision in decisions}.values())
        try:
            async with self.store.read(self.id) as reader:
                for decision in decisions:  # all or none
                    await reader.call(decision.key)
        except NotFound:
            if strict:
                raise NotFound("this chat has no such call to decide", code="call_not_found") from None
            return
        control = await self.store.control(self.id)
        for key, approved, reason in decisions:
            with suppress(InvalidState):  # the first decision stands, and the stream shows what came of it
                await (
                    control.approve(key, by=by) if approved else control.deny(key, reason or _DENIED, by=by)
                )

    async def _prompts(self) -> list[Message]:
        try:
            async with self.store.read(self.id) as reader:
                return [message for message in await reader.transcript() if message.is_prompt]
        except SessionNotFound:
            return []

    async def _submit(self, prompt: Prompt, *, may_edit: bool) -> str:
        try:
            self.awaited = await self._worker.submit(
                self.id,
                prompt.parts,
                namespace=self._namespace,
                key=prompt.id,
                if_busy=self._if_busy,
                metadata=self._metadata,
            )
        except InvalidInput as error:
            if error.code != "key_conflict" or not may_edit:
                raise
            self.awaited = await (await self.store.control(self.id)).inputs.edit(prompt.id, prompt.parts)
        if self.awaited.status != "admitted" and await self.is_awaited_in_vain():
            raise InvalidState(
                "this message has been taken back since it was sent; load the chat again",
                code="input_settled",
            )
        return prompt.id

    async def _is_same(self, old: Message, prompt: Prompt) -> bool:
        if _gist(old) == _gist(Message("user", [*prompt.parts])):
            return True
        if old.key != prompt.id:
            return False
        # A write filter may have changed the stored text. The queue knows a repeat by its digest.
        try:
            await (await self.store.control(self.id)).inputs.get(prompt.id)
            await self._worker.submit(self.id, prompt.parts, namespace=self._namespace, key=prompt.id)
        except (NotFound, InvalidInput):
            return False
        return True

    @asynccontextmanager
    async def _taken(self) -> AsyncIterator[aio.Session]:
        """The session, to change its past. That ends the turn under way, and drops what was to follow it."""
        control = await self.store.control(self.id)
        queued = await control.inputs.pending()
        if self._if_busy == "reject" and (
            queued or (await control.info()).status in ("running", "unfinished")
        ):
            raise SessionBusy("this chat is in the middle of a turn")
        for input in queued:
            with suppress(InvalidState):
                await control.inputs.discard(input.id, "an earlier message was edited or answered again")
        deadline = time.monotonic() + _SECONDS_FOR_THE_LEASE
        while True:
            await control.stop()  # each time, since a worker may have gone on to an input that came later
            try:
                session = await self.store.resume(self.id, wait=0.25)
                break
            except SessionBusy:
                if time.monotonic() > deadline:
                    raise
        async with session:
            await self._worker.adopt(self.id, namespace=self._namespace)
            yield session

    async def stop(self, answer: str | None) -> bool:
        """With `answer`, only if that is the message of the last turn."""
        try:
            control = await self.store.control(self.id)
        except SessionNotFound:
            return False
        if answer is not None:
            return answer in map(answer_id, (await self._prompts())[-1:]) and await control.stop()
        if await control.stop():
            return True
        if not (queued := await control.inputs.pending()):
            return await control.stop()  # a worker may have promoted one between the two looks
        # No worker has begun this turn yet. To the person it is under way, so it is begun here, and stopped.
        deadline = time.monotonic() + _SECONDS_FOR_THE_LEASE
        while time.monotonic() < deadline:
            if (await control.inputs.get(queued[0].id)).status != "admitted":
                return await control.stop()
            try:
                async with self.store.resume(self.id) as session:
                    await session.inputs.promote(queued[0].id)
                    return await control.stop()
            except SessionBusy:
                await asyncio.sleep(0.02)
        raise SessionBusy("this chat is held by another writer")

    async def snapshot(self) -> tuple[list[FollowEvent], list[Input]]:
        try:
            # In the order that an input travels, so that none is missed.
            queued = await (await self.store.control(self.id)).inputs.pending()
            return [event async for event in self.store.follow(self.id, timeout=0)], queued
        except SessionNotFound:
            return [], []

    async def find_turn_under_way(self) -> bool:
        """Whether there is one. If it has yet to begin, its input becomes `awaited`."""
        try:
            async with self.store.read(self.id) as reader:
                queued = await reader.inputs.pending()
                status = await reader.status
                if status in ("running", "unfinished") and (reader.needs_reply or not queued):
                    return True
        except SessionNotFound:
            return False
        due = [one for kind in ("now", "steer", "queue") for one in queued if one.delivery == kind]
        if due and (status != "waiting" or due[0].delivery == "now"):
            self.awaited = due[0]
        return self.awaited is not None

    def is_behind(self, event: FollowEvent) -> bool:
        """Whether the awaited input lies behind a held call. A client cannot decide one while it streams."""
        is_waiting = event.type == "status" and event.status == "waiting" and event.at_rest
        return is_waiting and self.awaited is not None and self.awaited.delivery != "now"

    async def prompt_before(self, call_key: str) -> str | None:
        """The id of the prompt whose turn made this call."""
        prompt = None
        async with self.store.read(self.id) as reader:
            for message in await reader.transcript():
                prompt = id_of(message) if message.is_prompt else prompt
                if any(call.key == call_key for call in message.tool_calls):
                    return prompt
        raise InvalidState("this call is of an earlier answer; load the chat again", code="call_settled")

    async def is_awaited_in_vain(self) -> bool:
        """Whether the awaited input was dropped, or has been promoted and taken off the branch."""
        if self.awaited is None:
            return False
        input = await (await self.store.control(self.id)).inputs.get(self.awaited.id)
        return input.status != "admitted" and input.id not in map(id_of, await self._prompts())


def _gist(prompt: Message) -> object:
    return prompt.text, [part.data or part.url for part in prompt.parts if isinstance(part, File)]
