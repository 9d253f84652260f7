"""Questions shown above the prompt. They share its line, so nothing that was typed ahead answers one."""

import asyncio
from collections.abc import Mapping, Sequence

from prompt_toolkit.formatted_text import StyleAndTextTuples

from turnkeep.cli.output import one_line

_ROWS = 10


class Question:
    """Answered by a letter, or by the first word of its label."""

    def __init__(self, text: str, options: Mapping[str, str]) -> None:
        self.text, self._options = text, options
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def take(self, line: str) -> bool:
        """Whether the line was meant for this question."""
        for letter, label in self._options.items():
            if line.strip().lower() in (letter, label.split()[0].rstrip(",")):
                self.answer.set_result(letter)
                return True
        return False

    def shown(self, typed: str, width: int) -> StyleAndTextTuples:
        shown: StyleAndTextTuples = [("class:question", f"{self.text}\n")]
        for letter, label in self._options.items():
            shown += [("class:key", f"  {letter}"), ("", f" {label} ")]
        return [*shown, ("", "\n")]


class Picker(Question):
    """Answered with the arrow keys, a row's number, or text that narrows the rows. Gives the row's key."""

    def __init__(self, text: str, rows: Mapping[str, str]) -> None:
        super().__init__(text, rows)
        self._rows = list(enumerate(rows.items(), 1))
        self._at, self._typed = 0, ""

    def _matches(self, typed: str) -> Sequence[tuple[int, tuple[str, str]]]:
        if (typed := typed.strip().lower()) != self._typed:
            self._at, self._typed = 0, typed
        numbered = [row for row in self._rows if str(row[0]) == typed]
        return numbered or [row for row in self._rows if typed in row[1][1].lower()]

    def move(self, step: int, typed: str) -> None:
        count = len(self._matches(typed))
        self._at = (self._at + step) % max(count, 1)

    def take(self, line: str) -> bool:
        matches = self._matches(line)
        self.answer.set_result(matches[self._at][1][0] if matches else None)
        return True

    def shown(self, typed: str, width: int) -> StyleAndTextTuples:
        matches = self._matches(typed)
        first = max(0, min(self._at - _ROWS // 2, len(matches) - _ROWS))
        shown: StyleAndTextTuples = [("class:question", f"{self.text}\n")]
        for at, (number, (_, label)) in enumerate(matches[first : first + _ROWS], first):
            style, arrow = ("class:key", "❯") if at == self._at else ("", " ")
            shown.append((style, f"{arrow} {number:2}  {one_line(label, max(width - 7, 10))}\n"))
        count = f"{len(matches)} of {len(self._rows)}"
        return [*shown, ("class:dim", f"  {count} · ↑↓ move · type to filter · Enter picks · Esc leaves\n")]
