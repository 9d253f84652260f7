"""Diffs of file edits, from a file's text before and after, or from the arguments of an editing tool."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

Kind = Literal["added", "removed", "same", "hunk"]

# Matching lines takes quadratic time, so a change past this is shown as all old lines, then all new ones.
_MAX_MATCHED_LINES = 2_000
_CONTEXT_LINES = 3
_LEAST_LINE_COST = 40

# Arguments, as the well-known agents name them.
_PATHS = ("file_path", "filePath", "path", "filename", "notebook_path")
_REPLACEMENTS = (
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("old_text", "new_text"),
    ("oldText", "newText"),
    ("old_str", "new_str"),
    ("old", "new"),
)
_CONTENTS = ("content", "file_text", "contents")
_WRITING_TOOL = re.compile("write|create|edit", re.IGNORECASE)
_PATCH_START = "*** Begin Patch"
_PATCHED_FILE = re.compile(r"\*\*\* (?:Add|Update|Delete) File: (.*)")
_KIND_OF_SIGN: dict[str, Kind] = {"+": "added", "-": "removed", " ": "same", "": "same"}


class Line(NamedTuple):
    kind: Kind
    text: str


class Diff(NamedTuple):
    path: str
    lines: list[Line]

    @property
    def added(self) -> int:
        return sum(line.kind == "added" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line.kind == "removed" for line in self.lines)

    def start(self, characters: int) -> list[Line]:
        """As much as fits in about this many characters."""
        shown = []
        for kind, text in self.lines:
            if characters <= 0:
                break
            shown.append(Line(kind, text[:characters]))
            characters -= max(len(text), _LEAST_LINE_COST)
        return shown


def diff_of_file(path: str, before: bytes | None, after: bytes | None) -> Diff:
    """None stands for a file that does not exist."""
    old, new = before or b"", after or b""
    if b"\0" in old or b"\0" in new:
        return Diff(path, [Line("hunk", f"Binary file: {len(old):,} bytes before, {len(new):,} after")])
    return Diff(
        path, list(_changes(*(text.decode(errors="backslashreplace") for text in (old, new)), whole=True))
    )


def diffs_of_call(name: str, arguments: dict[str, Any]) -> list[Diff]:
    """The edits that a call asks for, if its arguments have a known shape."""
    path = _first_text(arguments, _PATHS) or ""
    edits = arguments.get("edits")
    lines: list[Line] = []
    for edit in edits if isinstance(edits, list) else [arguments]:
        if replacement := _replacement(edit):
            lines += [Line("hunk", "⋯")] * bool(lines)
            lines += _changes(*replacement, whole=False)
    if lines:
        return [Diff(path, lines)]
    content = _first_text(arguments, _CONTENTS)
    if path and content is not None and _WRITING_TOOL.search(name):
        return [Diff(path, [Line("added", line) for line in content.splitlines()])]
    for value in arguments.values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and _PATCH_START in text and (diffs := _patched_files(text)):
                return diffs
    return []


def _first_text(arguments: dict[str, Any], names: Iterable[str]) -> str | None:
    return next((value for name in names if isinstance(value := arguments.get(name), str)), None)


def _replacement(edit: object) -> tuple[str, str] | None:
    if isinstance(edit, dict):
        for old, new in _REPLACEMENTS:
            if isinstance(edit.get(old), str) and isinstance(edit.get(new), str):
                return edit[old], edit[new]
    return None


def _changes(before: str, after: str, *, whole: bool) -> Iterator[Line]:
    """Line numbers mean something only if the texts are `whole` files."""
    old, new = before.splitlines(), after.splitlines()
    if old and new and (was := _line_ends(before)) != (now := _line_ends(after)) and (whole or old == new):
        yield Line("hunk", f"Line ends: {was} before, {now} after")
    elif old == new and before != after:
        yield Line("hunk", "Only line ends changed")
    start = max(0, _shared_start(old, new) - _CONTEXT_LINES)
    end = max(0, _shared_start(old[start:][::-1], new[start:][::-1]) - _CONTEXT_LINES)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > _MAX_MATCHED_LINES:
        yield from (Line("removed", line) for line in old)
        yield from (Line("added", line) for line in new)
        return
    for index, group in enumerate(
        difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
    ):
        if whole or index:
            yield Line("hunk", f"Line {start + group[0][3] + 1}" if whole else "⋯")
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (
                Line("same" if tag == "equal" else "removed", line) for line in old[old_start:old_end]
            )
            if tag != "equal":
                yield from (Line("added", line) for line in new[new_start:new_end])


def _line_ends(text: str) -> str:
    both = text.count("\r\n")
    counts = {"CRLF": both, "LF": text.count("\n") - both, "CR": text.count("\r") - both}
    kinds = " and ".join(name for name, count in counts.items() if count) or "none"
    return kinds if text.endswith(("\n", "\r")) or kinds == "none" else f"{kinds}, with none at the end,"


def _shared_start(one: list[str], other: list[str]) -> int:
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _patched_files(patch: str) -> list[Diff]:
    """Reads the format of the `apply_patch` tool."""
    diffs: list[Diff] = []
    for line in patch.partition(_PATCH_START)[2].partition("*** End Patch")[0].splitlines():
        if file := _PATCHED_FILE.match(line):
            diffs.append(Diff(file[1], [Line("hunk", "File deleted")] * line.startswith("*** Delete")))
        elif diffs and (kind := _KIND_OF_SIGN.get(line[:1])):
            diffs[-1].lines.append(Line(kind, line[1:]))
        elif diffs:
            diffs[-1].lines.append(Line("hunk", line.strip("@* ") or "⋯"))
    return diffs
