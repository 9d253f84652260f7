"""Stored text made fit to show, in a terminal or on a page."""

import re

from turnkeep.model.values import printable

_CONTROLS = re.compile(
    r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)"  # titles, links, clipboard
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def harmless(text: str) -> str:
    return _CONTROLS.sub("", printable(text))


def one_line(text: str, width: int | None = None) -> str:
    line = " ".join(harmless(text if width is None else text[: width * 20]).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"
