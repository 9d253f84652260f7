"""`History`: a conversation rendered as one provider's request."""

from collections.abc import Callable
from typing import Any, Unpack

from msgspec.structs import replace

from turnkeep.history.context import Context
from turnkeep.history.repairs import Repair
from turnkeep.history.safety import FAITHFUL, Safety
from turnkeep.model.errors import InvalidState, TurnkeepError
from turnkeep.model.messages import Message, Origin, Reasoning, ToolResult
from turnkeep.providers.base import Format
from turnkeep.providers.collector import uncollected
from turnkeep.providers.options import HistoryOptions, check_options
from turnkeep.providers.plan import Plan
from turnkeep.providers.registry import format_named
from turnkeep.providers.sent import RULES, Divergence, SentRequest, checksum, divergence, fingerprinter


class History:
    """A request that the provider accepts.

    `request` holds keyword arguments for the provider's SDK and `messages` is the list inside it. Both
    are yours to change. `repairs` lists every way in which they depart from what is stored.
    """

    def __init__(
        self,
        context: Context,
        format: Format,
        options: HistoryOptions,
        last: SentRequest | None,
        safety: Safety,
    ) -> None:
        # Whoever made the context may go on changing its lists.
        self._context = replace(
            context,
            messages=context.messages[:],
            acts=context.acts[:],
            evictions={id: set(paths) for id, paths in context.evictions.items()},
        )
        self._options = options
        self._last = last
        self._safety = safety

        def made() -> tuple[Plan, dict[str, Any]]:
            plan = Plan(self._context, format, options, last, safety)
            return plan, plan.render()

        # The caller's own counter may ask a server.
        self._plan, request = made() if options.get("count_tokens") else uncollected(made)
        self.request: dict[str, Any] = request
        self._digest: SentRequest | None = None
        self.format: str = format.title
        self.messages: list[dict[str, Any]] = self.request[format.messages_key]
        self.repairs: list[Repair] = self._plan.report.repairs

    @property
    def _continuation(self) -> Message | None:
        return self._plan.continuation

    def _renew(self, context: Context) -> None:
        """Catch up with a redaction that came after the rendering, in the caller's own dict and list."""
        fresh = History(context, self._plan.format, self._options, self._last, self._safety)
        old, new = self._sent(), fresh._sent()
        if (old.system, old.messages) != (new.system, new.messages):
            self.messages[:] = fresh.messages
            self.request.update({**fresh.request, self._plan.format.messages_key: self.messages})
            self._context, self._plan, self._digest = fresh._context, fresh._plan, new
            self.repairs = fresh.repairs

    def __repr__(self) -> str:
        return f"<History {self.format}: {len(self.messages)} messages, {len(self.repairs)} repairs>"

    @property
    def divergence(self) -> Divergence | None:
        """Where and why this request fails to extend the last one given to `reply()`; None if it does."""
        return divergence(self._last, self._sent(), self._context) if self._last else None

    @property
    def estimated_tokens(self) -> int:
        """About how many tokens the request takes, with its system prompt and tools, as it was rendered.

        They are counted as for `context_tokens`, and so by `count_tokens` if that was given.
        """
        return self._plan.tokens()

    @property
    def thinking_allowed(self) -> bool:
        """False while a tool loop is open that did not begin with reasoning.

        Claude then refuses a request with `thinking={"type": "enabled"}`.
        """
        first_reply = None
        for message in reversed(self._plan.messages):
            if message.role == "assistant":
                first_reply = message
            elif message.role != "system" and not isinstance(message.parts[0], ToolResult):
                break
        return first_reply is None or isinstance(first_reply.parts[0], Reasoning)

    def safer(self) -> "History":
        """A plainer history to retry with after the provider rejected this one.

        The first step leaves out reasoning; the second media and the provider's own blocks and fields; the
        third turns tool calls into text. A step that would change nothing is skipped. Once a safer history
        is given to `reply()`, later ones extend it. Raises `InvalidState` when no step is left.
        """
        covered = self._context.head + 1
        safety = self._safety
        for level in range(len(safety)):
            first, second, third = (covered if at <= level else old for at, old in enumerate(safety))
            safety = (first, second, third)
            plainer = History(self._context, self._plan.format, self._options, self._last, safety)
            if plainer._sent().messages != self._sent().messages:
                return plainer
        raise InvalidState(
            "this history is plain text already; look for the cause in the system prompt, the tools or the "
            "size of the request",
            code="no_safer_history",
        )

    def _sent(self) -> SentRequest:
        plan = self._plan
        self._digest = self._digest or SentRequest(
            self.format,
            plan.model,
            plan.system_sum,
            plan.tools_sum,
            plan.checksums(),
            self._context.head,
            self._context.revision,
            self._safety,
            scope=checksum(plan.scope),
            quirks=checksum(plan.quirks),
            window=checksum(plan.window) if plan.window else b"",
            media=checksum(plan.media_repairs()),
            live_from=plan.live_from,
            rendered=len(plan.messages),
            recipe=plan.recipe.of_first(len(plan.messages)),
            rules=RULES,
        )
        return self._digest

    def _origin(self) -> Origin:
        sent = self._sent()
        sums = sent.system + sent.tools + sent.messages
        return Origin(self.format, sent.model, self._plan.scope, fingerprinter(sums).digest())


def build_history(
    context: Context,
    format: str,
    *,
    last_sent: Callable[[], SentRequest | None] = lambda: None,
    **options: Unpack[HistoryOptions],
) -> History:
    target = format_named(format)
    check_options(options)
    last = last_sent()
    return History(context, target, options, last, last.safety if last else FAITHFUL)


def empty_history(error: TurnkeepError, format: str, **options: Unpack[HistoryOptions]) -> History:
    """What a fail-soft restore gives when the context cannot be read."""
    history = build_history(Context([]), format, **options)
    history.repairs.append(Repair("restore_failed", f"started empty ({error.code}): {error}"))
    return history
