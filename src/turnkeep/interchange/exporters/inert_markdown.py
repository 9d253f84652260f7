"""Stored Markdown that keeps its formatting, but cannot act: no HTML, script address or remote image."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MAX_PARSED_CHARS = 200_000
_WEB = r"(?:https?://|mailto:)"
_SCRIPT_ADDRESS = re.compile(rf"(?!{_WEB})[^/?#]*:", re.IGNORECASE)
_ACTIVE = re.compile(
    rf"(?P<kept>\\.|(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)|<{_WEB}[^\s<>]*>)"
    rf"|<(?=[A-Za-z/!?])|!(?=\[)|(?<=\]):|(?<=\])\((?!{_WEB})(?=[\w+.-]+:)",
    re.IGNORECASE,
)
_NEXT_BLOCK = "\n\n# next"


def literal(text: str) -> str:
    """One line that shows as it is."""
    line = re.sub(r"[\\`*\[\]]|(?<!\w)_|&(?=#?\w+;)", r"\\\g<0>", " ".join(text.split()))
    return line.replace("<", "&lt;")


def fenced(text: str, language: str) -> str:
    fence = ticks(text, 3)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def ticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def inert(text: str) -> str:
    """What would act is escaped, outside code. Where a parser still finds some, all becomes a code block."""
    if not re.search(r"[<\[]|```|~~~", text):
        return text
    if len(text) > _MAX_PARSED_CHARS:
        return fenced(text, "text")
    lines = re.split(r"\r\n?|\n", text)
    blocks = _parser(html=False).parse(text + _NEXT_BLOCK)
    code = {n for b in blocks if b.type in ("fence", "code_block") and b.map for n in range(*b.map)}
    lines = [line if n in code else _ACTIVE.sub(_defused, line) for n, line in enumerate(lines)]
    if blocks[-1].type == "fence":  # left open, as by an interrupted reply, it would swallow what follows
        lines.append(blocks[-1].markup)
    defused = "\n".join(lines)
    return defused if _is_inert(defused) else fenced(text, "text")


def _defused(match: re.Match[str]) -> str:
    return match["kept"] or ("&lt;" if match[0] == "<" else "\\" + match[0])


def _is_inert(text: str) -> bool:
    # A table's bars cut through code spans, so renderers with and without tables see different text.
    for tables in {False, "|" in text}:
        definitions: dict[str, object] = {}
        blocks = _parser(html=True, tables=tables).parse(text + _NEXT_BLOCK, definitions)
        tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
        if definitions or blocks[-1].type != "heading_close" or any(map(_acts, tokens)):
            return False
    return True


def _acts(token: "Token") -> bool:
    is_too_deep = token.level + 1 >= _parser(html=False).options["maxNesting"]  # the parser looks no further
    is_script = _SCRIPT_ADDRESS.match(str(token.attrGet("href") or ""))
    return bool(token.type in ("html_block", "html_inline", "image") or is_script or is_too_deep)


@cache
def _parser(*, html: bool, tables: bool = False) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": html}).enable(["table"] if tables else [])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # as a careless renderer does
    return parser if html else parser.disable("inline")
