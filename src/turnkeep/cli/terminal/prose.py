"""The little Markdown that a terminal needs."""

import re

from prompt_toolkit.utils import get_cwidth

from turnkeep.cli.terminal.describing import Line

_MARKUP = re.compile(r"`([^`]+)`|\*\*(\S[^*]*)\*\*")


def inline_styles(line: str) -> Line:
    styles = ("", "code", "user")  # what `split` gives in turn: plain text, then each group
    return [(styles[at % 3], piece) for at, piece in enumerate(_MARKUP.split(line)) if piece]


def wrapped(line: Line, width: int) -> Line:
    """Break between words. One that is wider than the screen is left to the terminal."""
    pieces: Line = []
    column = 0
    for style, text in line:
        for word in re.findall(r"\s*\S+|\s+", text):
            size = get_cwidth(word)
            if column and column + size >= width > size:
                word, column = "\n" + word.lstrip(), size - len(word) + len(word.lstrip())
            else:
                column = (column + size) % width
            pieces.append((style, word))
    return pieces
