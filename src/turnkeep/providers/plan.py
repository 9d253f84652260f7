"""From a context to the neutral messages of one valid request: select, then repair."""

from typing import Any, TypeVar

from msgspec import to_builtins

from turnkeep.history import notices, windows
from turnkeep.history.cleaning import cleaned, is_strict_json
from turnkeep.history.context import Context
from turnkeep.history.evictions import without_evicted
from turnkeep.history.harness import without_harness
from turnkeep.history.media import MediaFitting, with_result_media_moved
from turnkeep.history.passes import Prefix
from turnkeep.history.repairs import Report
from turnkeep.history.roles import in_legal_order, split_system, synthetic
from turnkeep.history.rounds import Rounds, in_call_order, join_fragments
from turnkeep.history.safety import FAITHFUL, Safety, simplified, with_tools_as_text
from turnkeep.history.screening import Screening, Target
from turnkeep.history.tokens import Counting, Sizes, estimate_tokens
from turnkeep.model.entries import number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message, Text
from turnkeep.model.values import plain, to_json
from turnkeep.providers.base import Format, Setting
from turnkeep.providers.definitions import system_blocks, system_text
from turnkeep.providers.options import HistoryOptions, overridden
from turnkeep.providers.recipe import Recipe
from turnkeep.providers.rendering import Binding, Rendering
from turnkeep.providers.sent import SentRequest, checksum, joined, sums_of
from turnkeep.providers.shapes import Json

T = TypeVar("T")

_MEDIA_RULES = ("media_limit", "image_converted", "unsupported_media")


def _copy(value: T) -> T:
    """A deep copy of plain values, which shares the strings."""
    copy: T = to_builtins(value, builtin_types=(bytes,))
    return copy


def _whole_replies(messages: list[Message], _: Report) -> list[Message]:
    return join_fragments(messages)


class Plan:
    """Holds nothing that the caller can reach, so later requests can build on it whatever they change."""

    def __init__(
        self,
        context: Context,
        format: Format,
        options: HistoryOptions,
        last: SentRequest | None,
        safety: Safety,
    ) -> None:
        self.format = format
        self.report = Report()
        self.model: str = plain(options.get("model") or "")
        self.scope: str = options.get("scope") or ""
        self.continuation: Message | None = None
        self.window: Any = None
        self.live_from = last.live_from if last and last.format == format.title else context.head + 1
        self._count = options.get("count_tokens") or estimate_tokens
        self._system = system_blocks(self._own_copy(options.get("system") or []))
        self._tools = self._tool_list(self._own_copy(options.get("tools") or []))
        quirks = format.given_tools(format.quirks(self.model), self._tools)
        self.quirks = overridden(quirks, options.get("quirks"))

        target = (format, self.model, self.scope, self.quirks)
        self._prefix = context.prefix or Prefix()
        self._passes = self._prefix.passes(target, self.report)

        selected = self._select(context, options, safety)
        self.messages = self._repair(selected, safety, is_empty=not context.messages)
        self.system = format.system(self._system) if self._system else {}
        self.tools = format.tools(self._tools) if self._tools else {}
        stand_ins = [] if self._tools else format.missing_tools(self.messages, self._passes, self.report)
        self._stand_in_tools = format.tools(stand_ins) if stand_ins else {}
        self.system_sum, self.tools_sum = checksum(self.system), checksum(self.tools)
        # Pillow converts images, and its version is not among the ingredients.
        ingredients = None if self._has_files else self._ingredients(context, options, safety)
        self.recipe = Recipe(self.messages, ingredients)
        self._rendering = self._rendered(context, last)

    def _own_copy(self, value: Any) -> Any:
        if type(value) is list and all(map(is_strict_json, value)):
            return _copy(value)
        return cleaned(plain(value), self.report)

    @staticmethod
    def _tool_list(tools: Any) -> list[Json]:
        if type(tools) is dict:  # Bedrock's toolConfig, or a lone definition
            tools = [tools]
        for index, tool in enumerate(tools):
            if type(tool) is not dict:
                raise InvalidInput(f"tools[{index}] must be an object, not {tool!r:.60}")
        return list(tools)

    def _select(self, context: Context, options: HistoryOptions, safety: Safety) -> list[Message]:
        messages = context.messages
        if context.evictions:
            messages = without_evicted(messages, context.evictions, self.format.without_reasoning)
        if not options.get("harness"):
            messages = self._passes.each(without_harness, messages)
        messages = self._passes.each(_whole_replies, messages)
        if safety != FAITHFUL:
            messages = self._passes.each(
                simplified, messages, safety, self.format.without_reasoning, key=safety
            )
        whole = messages
        if policy := options.get("restore"):
            messages = windows.restored(messages, policy, context.kind)
        if turns := options.get("turns"):
            messages = windows.last_turns(messages, turns)
        if options.get("text_only"):
            messages = windows.text_only(messages)
        if budget := options.get("context_tokens"):
            self._prefix.sizes = size = Sizes(self._count, self._prefix.sizes)
            messages = windows.within_tokens(messages, budget - self._fixed_tokens(), size, self.report)
        if messages is not whole and messages != whole:
            self.window = [len(whole) - len(messages), messages[-1].id if messages else ""]
        return messages

    def _repair(self, given: list[Message], safety: Safety, *, is_empty: bool) -> list[Message]:
        format, quirks, report, passes = self.format, self.quirks, self.report, self._passes
        issuers = format.formats.union(format.aliases, [format.title])
        hooks = (format.has_own_form, format.detach, format.needs_no_signature)
        target = Target(format.formats, issuers, self.model, self.scope, quirks, *hooks)
        given, self._carried = format.carried_over(given, target)
        messages, screening = passes.run(Screening, given, target)
        messages, rounds = passes.run(Rounds, messages, target)
        report.repairs += rounds.unanswered()
        if quirks.results_in_call_order:
            messages = passes.each(in_call_order, messages)
        self._has_reasoning, self._has_files = screening.has_reasoning, screening.has_files
        if safety[2]:
            messages = with_tools_as_text(messages, safety, report)
        if screening.has_files:
            messages, _ = passes.run(MediaFitting, messages, target)
            messages = passes.each(with_result_media_moved, messages, target)
        opening, messages = split_system(messages)
        messages = in_legal_order(messages, target, passes, report)
        system_suffices = opening and quirks.system_first and quirks.assistant_last
        if not (is_empty or messages or system_suffices):
            report.add("role_order", "added a user turn, since the conversation has none")
            messages = [self._continue()]
        elif messages and messages[-1].role == "assistant":
            objection = format.objection_to_ending(messages[-1], quirks)
            if objection:
                report.add("continue_turn", f"added a user turn: {objection}", messages[-1])
                messages = [*messages, self._continue()]
        prompt = next((one for one in reversed(messages) if one.role == "user" and one.is_prompt), None)
        self.live_from = min(self.live_from, number_of(prompt.id) if prompt else 0)
        found = (rounds.names, screening.has_opaque, screening.has_files)
        setting = Setting(target, report, passes, self._tools, *found, self.live_from)
        messages = format.vet(messages, setting)
        return self._with_opening(opening, messages)

    def _continue(self) -> Message:
        self.continuation = synthetic("user", notices.CONTINUE)
        return synthetic("user", notices.CONTINUE)

    def _with_opening(self, opening: list[Message], messages: list[Message]) -> list[Message]:
        """Stored system messages follow the caller's system prompt, unless they repeat it."""
        if self._system:
            opening = [message for message in opening if message.text != system_text(self._system)]
        if self.quirks.system_first or not opening:
            return opening + messages if opening else messages
        for message in opening:
            if message.format in self.format.formats or not all(type(part) is Text for part in message.parts):
                self.report.add("illegal_role", "moved a system message's text to the system prompt", message)
        texts = [part.text for message in opening for part in message.parts if isinstance(part, Text)]
        given = [self._system] if isinstance(self._system, str) else self._system
        self._system = system_blocks(texts[0] if len(texts) == 1 and not given else [*given, *texts])
        return messages

    def _ingredients(self, context: Context, options: HistoryOptions, safety: Safety) -> list[Any]:
        switches = sorted(name for name, value in options.items() if value is True)
        target = [type(self.format).__name__, self.format.name, self.model, self.scope, self.quirks]
        given = [self.system_sum, self.tools_sum, switches, safety, self.window]
        return [target, given, context.revision, context.acts, self.report.repairs]

    def _rendered(self, context: Context, last: SentRequest | None) -> Rendering:
        def known_sums() -> list[int]:
            return self.recipe.known_sums(last)[len(self.system.get(self.format.messages_key, [])) :]

        binding = None
        if self._has_reasoning and self.quirks.reasoning_bound_to_prefix:
            binding = Binding.of(context, self.system_sum + self.tools_sum, is_windowed=bool(self.window))
        self.messages, rendering = self._passes.run(
            Rendering,
            self.messages,
            self.format,
            self.quirks,
            binding,
            known_sums,
            context.may_be_sent,
            key=binding,
        )
        return rendering

    def render(self) -> Json:
        """The request, made of fresh objects."""
        format = self.format
        request: Json = {format.model_key: self.model} if self.model else {}
        for fields in (self.system, self.tools, self._stand_in_tools, self._carried):
            for key, value in fields.items():
                request[key] = {**request[key], **value} if key in request else value
        request, rendering = _copy(request), self._rendering
        items = rendering.give_away() if self._passes.is_first else _copy(rendering.items())
        items[:0] = request.pop(format.messages_key, ())
        request[format.messages_key] = items
        rendering.finish(request, self.report)
        return request

    def checksums(self) -> bytes:
        """One for each message, as it was before the caller could change it."""
        opening = self.system.get(self.format.messages_key, [])
        return joined(sums_of(opening)) + joined(self._rendering.sums())

    def _fixed_tokens(self) -> int:
        system = self._count(system_text(self._system)) if self._system else 0
        return system + (self._count(to_json(self._tools)) if self._tools else 0)

    def tokens(self) -> int:
        sizes: list[int]
        sizes, _ = self._passes.run(Counting, self.messages, self._count, key=self._count)
        return self._fixed_tokens() + sum(sizes)

    def media_repairs(self) -> list[str]:
        return [repair.message_id for repair in self.report.repairs if repair.rule in _MEDIA_RULES]
