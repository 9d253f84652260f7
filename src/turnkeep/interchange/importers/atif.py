"""ATIF, the Agent Trajectory Interchange Format: steps, each holding its calls' results."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_count,
    as_object,
    as_text,
    as_time,
    digest,
    file_from_url,
    injected,
    rest_of,
    simplest,
    tool_call,
)
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source, file_within
from turnkeep.model.errors import InvalidInput
from turnkeep.model.limits import MAX_MESSAGE_BYTES
from turnkeep.model.messages import (
    File,
    Message,
    Opaque,
    Origin,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)

_MAPPED = ("source", "message", "timestamp", "model_name", "reasoning_content", "tool_calls", "observation")
_MAX_DEPTH = 20


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return any(map(_is_trajectory, source.having("schema_version", "steps")))


def read(source: Source, intake: Intake) -> None:
    for line, trajectory in json_objects(source):
        if _is_trajectory(trajectory):
            _Reader(source, intake, source.path.parent, {source.path.resolve()}).add(trajectory)
        else:
            source.report(line, "a value that is no ATIF trajectory was left out")


def _is_trajectory(record: Json) -> bool:
    return as_text(record.get("schema_version")).startswith("ATIF") or any(
        {"step_id", "source", "message"} <= as_object(step).keys()
        for step in as_array(record.get("steps"))[:1]
    )


class _Reader:
    def __init__(self, source: Source, intake: Intake, folder: Path, visited: set[Path]) -> None:
        self._source, self._intake, self._folder, self._visited = source, intake, folder, visited

    def add(self, trajectory: Json, parent: str = "", depth: int = 0) -> None:
        steps, agent = as_array(trajectory.get("steps")), as_object(trajectory.get("agent"))
        # One run's id is shared by its subagents and continuations, so the opening steps count too.
        name = as_text(trajectory.get("trajectory_id") or trajectory.get("session_id"))
        identity = name, agent.get("extra"), _opening(steps)
        draft = self._intake.begin(name or f"atif-{digest(identity).hex()}", identity=identity)
        if parent:
            draft.details.parent, draft.details.kind = parent, "subagent"
        draft.keep(rest_of(trajectory, ("steps", "subagent_trajectories")))
        references: list[str] = []
        for index, step in enumerate(steps):
            is_last = index == len(steps) - 1
            convert = partial(self._add_step, draft, agent, references, is_last)
            draft.attempt(f"step {index + 1}", step, convert)
        if not references and not trajectory.get("subagent_trajectories") and not draft.has_tokens:
            draft.spend_up_to(_usage(trajectory.get("final_metrics"), "total_"))
        draft.close()
        if depth < _MAX_DEPTH:
            for child in as_array(trajectory.get("subagent_trajectories")):
                self.add(as_object(child), draft.id, depth + 1)
            for reference in references:
                self._follow(reference, draft.id, depth + 1)
            self._follow(as_text(trajectory.get("continued_trajectory_ref")), parent, depth + 1)

    def _follow(self, reference: str, parent: str, depth: int) -> None:
        path = self._locate(reference) if reference else None
        if not path or path in self._visited:
            return
        self._visited.add(path)
        linked = Source(path)
        try:
            with linked:
                for trajectory in filter(_is_trajectory, linked.objects):
                    _Reader(self._source, self._intake, path.parent, self._visited).add(
                        trajectory, parent, depth
                    )
        except (OSError, InvalidInput) as error:
            linked.problems.append(str(error))
        for problem in linked.problems:
            self._source.report(reference, problem)

    def _locate(self, reference: str) -> Path | None:
        path = file_within(self._folder, reference)
        if not path:
            self._intake.skip(f"it refers to {reference!r:.200}, which is no file in its folder")
        return path

    def _add_step(self, draft: Draft, agent: Json, references: list[str], is_last: bool, step: Json) -> None:
        time_ms = as_time(step.get("timestamp"))
        results = list(as_array(as_object(step.get("observation")).get("results")))
        links = [link for result in results for link in as_array(result.get("subagent_trajectory_ref"))]
        references += [path for link in links if (path := as_text(link.get("trajectory_path")))]
        message = Message("user", list(self._content(step.get("message"))), time_ms=time_ms)
        message.metadata = rest_of(step, _MAPPED) | ({"subagent_trajectory_ref": links} if links else {})
        speaker = as_text(step["source"]).strip().lower()
        if speaker in ("agent", "assistant"):
            _make_reply(message, step, as_text(step.get("model_name") or agent.get("model_name")))
        elif speaker == "system":
            message.role = "system"
        elif speaker != "user":
            raise ValueError(f"its source is {step['source']!r:.40}, and not user, agent or system")
        observed = self._observations(message.tool_calls, results, time_ms)
        management = as_object(as_object(step.get("extra")).get("context_management"))
        if management.get("boundary") == "replace" and not is_last:
            message.parts = [part for output in observed for part in output.parts] or message.parts
            draft.compact(
                None if management.get("type") == "pruning" and not observed else message, 0, time_ms
            )
            return
        for item in (message, *observed):
            draft.add(item)

    def _observations(self, calls: list[ToolCall], results: list[Json], time_ms: int) -> list[Message]:
        named = {result.get("source_call_id") for result in results}
        nameless = [result for result in results if not result.get("source_call_id") and "content" in result]
        # One output for several calls is the state after the last of them.
        unanswered = [call.id for call in calls if call.id not in named][-len(nameless) :]
        messages = []
        for result in results:
            parts, call_id = self._content(result.get("content")), result.get("source_call_id")
            if not call_id and "content" in result and unanswered:
                call_id = unanswered.pop(0)
            if call_id:
                failed = bool(as_object(result.get("extra")).get("is_error"))
                messages.append(
                    Message("tool", [ToolResult(call_id, simplest(parts), failed)], time_ms=time_ms)
                )
            elif parts:
                messages.append(injected("", time_ms))
                messages[-1].parts = list(parts)
        return messages

    def _content(self, content: Any) -> list[Text | File | Opaque]:
        if isinstance(content, str) or content is None:
            return [Text(content)] if content else []
        return [self._block(block) for block in content]

    def _block(self, block: Json) -> Text | File | Opaque:
        if block.get("type") == "text":
            return Text(block["text"])
        media = as_object(block.get("source"))
        if not (reference := as_text(media.get("path"))):
            return Opaque(block)
        if reference.startswith(("data:", "http://", "https://")):
            return file_from_url(reference, media.get("media_type"))
        path = self._locate(reference)
        if not path or path.stat().st_size > MAX_MESSAGE_BYTES:
            return Text(f"[Attached file: {reference}]")
        return File(
            as_text(media.get("media_type")) or "application/octet-stream", path.read_bytes(), path.name
        )


def _opening(steps: Sequence[Any]) -> list[Any]:
    """The steps up to the first reply."""
    opening = []
    for step in map(as_object, steps):
        opening.append((step.get("message"), step.get("timestamp"), step.get("tool_calls")))
        if step.get("source") == "agent":
            break
    return opening


def _make_reply(message: Message, step: Json, model: str) -> None:
    provider, _, name = model.partition("/") if "/" in model else ("", "", model)
    message.role, message.origin = "assistant", Origin(provider, name)
    if step.get("reasoning_content"):
        message.parts.insert(0, Reasoning(step["reasoning_content"]))
    for call in as_array(step.get("tool_calls")):
        message.parts.append(
            tool_call(call.get("tool_call_id"), call["function_name"], call.get("arguments"))
        )
    if step.get("metrics") and not step.get("is_copied_context"):
        message.usage = _usage(step["metrics"])


def _usage(metrics: object, prefix: str = "") -> Usage:
    counts = as_object(metrics)
    extra = as_object(counts.get("extra"))
    return Usage(
        as_count(counts.get(f"{prefix}prompt_tokens")),
        as_count(counts.get(f"{prefix}completion_tokens")),
        as_count(counts.get(f"{prefix}cached_tokens")),
        as_count(extra.get("cache_creation_input_tokens")),
        as_count(extra.get("reasoning_tokens")),
    )
