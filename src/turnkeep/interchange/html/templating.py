"""The template environment. Every value is escaped, and stripped of control characters."""

from datetime import datetime
from decimal import Decimal
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from turnkeep.interchange.html.markup import as_in_a_terminal, as_typed, highlighted, markdown
from turnkeep.model.text import harmless, one_line
from turnkeep.model.values import printable

_PACKAGE = "turnkeep.interchange.html"


@cache
def new_environment(*packages: str) -> Environment:
    """It finds the transcript's templates, and those in the `templates` folder of each package."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, _PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_without_controls,
    )
    environment.filters.update(
        markdown=markdown,
        as_typed=as_typed,
        as_in_a_terminal=as_in_a_terminal,
        dollars=dollars,
        highlighted=highlighted,
        one_line=one_line,
        local_time=local_time,
        duration=duration,
        amount=amount,
        counted=counted,
    )
    return environment


def render(environment: Environment, template: str, /, **values: Any) -> str:
    return printable(environment.get_template(template).render(values))


@cache
def shared_styles() -> str:
    folder = files(_PACKAGE) / "styles"
    return "".join((folder / name).read_text("utf-8") for name in ("base.css", "transcript.css"))


def _without_controls(value: object) -> object:
    return harmless(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def local_time(time: datetime | int, pattern: str = "%Y-%m-%d %H:%M") -> str:
    """A number counts milliseconds. An imported time may be missing or absurd, and is then left out."""
    try:
        if isinstance(time, int):
            return datetime.fromtimestamp(time / 1000).strftime(pattern) if time > 0 else ""
        return time.astimezone().strftime(pattern)
    except (OverflowError, OSError, ValueError):
        return ""


def duration(milliseconds: float) -> str:
    seconds = round(milliseconds / 1000)
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms" if milliseconds >= 1 else "<1 ms"
    if seconds < 60:
        return f"{milliseconds / 1000:.1f} s"
    if seconds < 3600:
        return f"{seconds // 60} min {seconds % 60} s"
    return f"{seconds // 3600} h {seconds // 60 % 60} min"


def amount(number: float) -> str:
    """1,234,567 as 1.23M."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def dollars(cost: Decimal) -> str:
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
