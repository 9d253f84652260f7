"""Prints a session's events as they come."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import click
import msgspec

from turnkeep import FollowEvent, Message, Text
from turnkeep.cli.output import harmless, one_line
from turnkeep.cli.terminal.messages import lines_of, message_as_json, part_as_json, print_message


def print_events(events: Iterator[FollowEvent], last: int | None, *, full: bool, as_json: bool) -> None:
    printer = _Printer(full)
    with suppress(KeyboardInterrupt):  # the way to end it
        for event in chain(_last_of_the_past(events, last), events) if last else events:
            click.echo(_as_json(event)) if as_json else printer.show(event)


def _last_of_the_past(events: Iterator[FollowEvent], count: int) -> list[FollowEvent]:
    messages, others = deque[FollowEvent](maxlen=count), []
    for event in events:
        if event.type == "message":
            messages.append(event)
        elif event.type != "call":
            others.append(event)
        if event.caught_up:
            break
    return [*messages, *others]


def _as_json(event: FollowEvent) -> str:
    fields = {name: getattr(event, name) for name in event.__slots__ if hasattr(event, name)}
    if event.type == "message":
        fields["message"] = message_as_json(event.message)
    elif event.type == "call":
        fields["call"] = part_as_json(event.call)
    return json.dumps(fields, default=msgspec.to_builtins)


class _Printer:
    def __init__(self, full: bool) -> None:
        self._full = full
        self._streamed = ""  # the text of the reply under way that is on the screen
        self._line_is_open = False

    def show(self, event: FollowEvent) -> None:
        if event.type == "text":
            if not self._streamed:
                click.secho("assistant", fg="cyan", bold=True)
            self._streamed, self._line_is_open = self._streamed + event.text, True
            click.echo(harmless(event.text), nl=False)
        elif event.type == "message":
            self._message(event.message)
        elif event.type == "reset":
            self._streamed = ""
            self._notice("the branch changed, or text was redacted; the transcript follows")
        elif event.type == "call":
            self._notice(f"{event.call.name} {event.call.key}: {event.call.status}")
        elif event.type == "status":
            self._notice(event.status + (f": {event.reason}" if event.reason else ""))

    def _message(self, message: Message) -> None:
        self._end_line()
        if message.role != "assistant" or not self._streamed or not message.text.startswith(self._streamed):
            print_message(message, full=self._full)
        else:
            rest = [message.text.removeprefix(self._streamed)]
            rest += [
                line
                for part in message.parts
                if not isinstance(part, Text)
                for line in lines_of(part, self._full)
            ]
            click.echo("".join(harmless(line) + "\n" for line in rest if line))
        if message.role == "assistant":
            self._streamed = ""

    def _notice(self, text: str) -> None:
        self._end_line()
        click.secho(f"--- {one_line(text)} ---", dim=True)

    def _end_line(self) -> None:
        if self._line_is_open:
            click.echo()
        self._line_is_open = False
