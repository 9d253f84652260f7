"""Stored text as Markdown or highlighted code. No tag, script address or remote image comes out of it."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from turnkeep.model.text import harmless
from turnkeep.model.values import printable

# Longer text is shown plain: parsing it would hold the page up.
MAX_MARKDOWN_CHARS = 200_000
MAX_HIGHLIGHTED_CHARS = 20_000
MAX_HIGHLIGHTED_LINE = 2_000

_LINK_SCHEMES = ("http://", "https://", "mailto:")
_ACTING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CLASS_OF_BULLET = {"+": "plus", "-": "minus", "*": "star"}
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="hl-")


def as_typed(text: str) -> Markup:
    """Every character, for an element that keeps white space. One that would act is shown by a sign."""
    return Markup(_ACTING.sub(_sign_for, escape(printable(text))))


def _sign_for(match: re.Match[str]) -> str:
    code = ord(match[0])
    if match[0] == "\r":
        return "&#13;"  # or the browser's parser would drop it
    return chr(0x2400 + code) if code < 32 else "␡" if code == 127 else f"‹U+{code:04X}›"


def as_in_a_terminal(text: str) -> str:
    """After a carriage return, text overwrites the start of its line."""
    lines = []
    for line in text.split("\n") if "\r" in text else [text]:
        pieces, shown = [], 0
        for piece in map(harmless, reversed(line.split("\r"))):
            pieces.append(piece[shown:])
            shown = max(shown, len(piece))
        lines.append("".join(pieces))
    return "\n".join(lines)


def markdown(text: str) -> Markup:
    """Where a sign may as well be the text's own, as in `__init__.py` or a Windows path, it stays."""
    if len(text) <= MAX_MARKDOWN_CHARS:
        source = harmless(text.replace("\r\n", "\n").replace("\r", "\n"))
        tokens = (parser := _parser(tables=True)).parse(source)
        if _has_lost_cells(tokens, source):
            tokens = (parser := _parser(tables=False)).parse(source)
        # At its nesting limit, the parser silently drops text.
        if all(token.level + 1 < parser.options["maxNesting"] for token in tokens):
            _keep_signs(tokens)
            return Markup(parser.renderer.render(tokens, parser.options, {}))
    return Markup("<pre>\n{}</pre>").format(as_typed(text))


def _has_lost_cells(tokens: Sequence[Token], source: str) -> bool:
    """The parser drops the cells that a row has beyond its heading's."""
    lines = source.split("\n")
    for token in tokens:
        if token.type == "table_open" and token.map:
            rows = (line.strip("> \t").strip("|") for line in lines[token.map[0] : token.map[1]])
            heading, *others = (len(escapedSplit(row)) for row in rows)
            if max(others) > heading:
                return True
    return False


def _keep_signs(tokens: Sequence[Token]) -> None:
    is_a_patch = any(token.type == "bullet_list_open" and token.markup == "+" for token in tokens)
    for token in tokens:
        if token.type == "bullet_list_open" and is_a_patch:
            token.attrSet("class", _CLASS_OF_BULLET[token.markup])
        elif token.type == "list_item_open" and token.info:
            token.attrSet("value", token.info)
        elif token.children:
            _keep_inline_signs(token.children)


def _keep_inline_signs(tokens: list[Token]) -> None:
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.nesting == 1:
            opened.append(index)
        elif token.nesting == -1:
            opening = tokens[start := opened.pop()]
            if opening.type == "link_open" and not _is_link(url := str(opening.attrGet("href"))):
                title = f' "{title}"' if (title := opening.attrGet("title")) else ""
                signs = ("<", ">") if opening.markup == "autolink" else ("[", f"]({url}{title})")
            elif opening.tag in ("em", "strong") and not _is_emphasis(tokens, start):
                signs = (opening.markup, opening.markup)
            else:
                continue
            tokens[start], tokens[index] = (Token("text", "", 0, content=sign) for sign in signs)


def _is_emphasis(tokens: Sequence[Token], start: int) -> bool:
    """Not `__init__`, `2*3*4` or `*.log,*.tmp`."""
    markup, before = tokens[start].markup, tokens[start - 1].content[-1:] if start else ""
    if markup[0] == "_" or (before.isascii() and (before.isalnum() or before in ("/", "."))):
        return False
    return not tokens[start + 1].content.startswith((".", "/"))


def highlighted(code: str, language: str) -> Markup:
    """What goes inside a <pre>. `language` is a name or a file extension."""
    code = harmless(code)
    is_small = len(code) <= MAX_HIGHLIGHTED_CHARS and max(map(len, code.split("\n"))) <= MAX_HIGHLIGHTED_LINE
    if not is_small or not (lexer := _lexer(language.lower())):
        return escape(code)
    return Markup(pygments.highlight(code, lexer, _FORMATTER).removesuffix("\n"))


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    try:
        # The "raw" lexer evaluates its input as tokens, so it would not show the text as it is.
        return None if language in ("", "raw") else get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


def _is_link(url: str) -> bool:
    return url.lower().startswith(_LINK_SCHEMES)


def _anchor_tag(token: Token, url: str) -> Markup:
    title = Markup(' title="{}"').format(title) if (title := token.attrGet("title")) else ""
    return Markup('<a href="{}"{} rel="noopener noreferrer" target="_blank">').format(url, title)


def _link(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return str(_anchor_tag(tokens[index], str(tokens[index].attrGet("href"))))


def _image(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Loading an image would tell its host what is being read, so it becomes a link."""
    token, url = tokens[index], str(tokens[index].attrGet("src"))
    if not _is_link(url):
        return str(escape(f"![{token.content}]({url})"))
    label = f"[image: {token.content}]" if token.content else "[image]"
    return str(_anchor_tag(token, url) + Markup("{}</a>").format(label))


def _cell(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """A class takes the place of the inline style, which the content security policy forbids."""
    token = tokens[index]
    side = str(token.attrGet("style") or "").removeprefix("text-align:")
    return f'<{token.tag} class="align-{side}">' if side else f"<{token.tag}>"


def _fence(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    token = tokens[index]
    language = next(iter(token.info.split()), "")
    is_plain = token.info.strip() == language and (not language or _lexer(language.lower()))
    label = "" if is_plain else Markup('<p class="fence">{}</p>').format(token.info.strip())
    return f"{label}<pre><code>{highlighted(token.content.removesuffix(chr(10)), language)}</code></pre>\n"


class _Parser(MarkdownIt):
    """Addresses stay as they were written. They are escaped, and judged, when they are drawn."""

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


@cache
def _parser(*, tables: bool) -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True}).enable(
        ["strikethrough", *["table"] * tables]
    )
    # These would hide a line of the form "[name]: text", a backslash, and the spelling of "&amp;".
    parser.disable(["reference", "escape", "entity"])
    rules = {"link_open": _link, "image": _image, "th_open": _cell, "td_open": _cell, "fence": _fence}
    for name, rule in rules.items():
        parser.add_render_rule(name, rule)
    return parser
