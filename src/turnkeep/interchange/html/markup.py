"""Stored text as Markdown or highlighted code. No tag, script address or remote image comes out of it."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from turnkeep.model.text import harmless

# Longer text is shown plain: parsing it would hold the page up.
MAX_MARKDOWN_CHARS = 200_000
MAX_HIGHLIGHTED_CHARS = 20_000
MAX_HIGHLIGHTED_LINE = 2_000

_LINK_SCHEMES = ("http://", "https://", "mailto:")
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="hl-")


def markdown(text: str) -> Markup:
    text, parser = harmless(text), _parser()
    if len(text) <= MAX_MARKDOWN_CHARS:
        tokens = parser.parse(text)
        # At its nesting limit, the parser silently drops text.
        if all(token.level + 1 < parser.options["maxNesting"] for token in tokens):
            return Markup(parser.renderer.render(tokens, parser.options, {}))
    return Markup("<pre>{}</pre>").format(text)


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


def _anchor_tag(url: str) -> Markup:
    if url.lower().startswith(_LINK_SCHEMES):
        return Markup('<a href="{}" rel="noopener noreferrer" target="_blank">').format(url)
    return Markup('<a class="inert" title="{}">').format(url)


def _link(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return str(_anchor_tag(str(tokens[index].attrGet("href"))))


def _image(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Loading an image would tell its host what is being read, so it becomes a link."""
    token = tokens[index]
    label = f"[image: {token.content}]" if token.content else "[image]"
    return str(_anchor_tag(str(token.attrGet("src"))) + Markup("{}</a>").format(label))


def _cell(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """A class takes the place of the inline style, which the content security policy forbids."""
    token = tokens[index]
    side = str(token.attrGet("style") or "").removeprefix("text-align:")
    return f'<{token.tag} class="align-{side}">' if side else f"<{token.tag}>"


def _fence(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    token = tokens[index]
    language = next(iter(token.info.split()), "")
    return f"<pre><code>{highlighted(token.content.rstrip(), language)}</code></pre>\n"


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    parser.disable("reference")  # it would hide any line of the form "[name]: text"
    rules = {"link_open": _link, "image": _image, "th_open": _cell, "td_open": _cell, "fence": _fence}
    for name, rule in rules.items():
        parser.add_render_rule(name, rule)
    return parser
