"""The export: one file with its styles and images inside, and no script."""

import hashlib
from base64 import b64encode

from markupsafe import Markup

from turnkeep import SessionReader
from turnkeep.interchange.html.cards import Links, cards_of
from turnkeep.interchange.html.media import served_type
from turnkeep.interchange.html.templating import new_environment, render, shared_styles
from turnkeep.model.messages import File, Message


class _WithinTheFile(Links):
    def message(self, message: Message) -> str:
        return f"#{self.anchor(message)}"

    def file(self, message: Message, index: int, file: File) -> str:
        data = file.data or b""
        return f"data:{served_type(data)};base64,{b64encode(data).decode()}"


def export_html(reader: SessionReader, branch: str | None = None) -> str:
    """The active branch, or the one with the message `branch`, as one self-contained page."""
    styles = shared_styles()
    digest = b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    return render(
        new_environment(),
        "export.html",
        info=reader.info(),
        branch=branch,
        cards=cards_of(reader, reader.transcript(branch=branch, markers=True), _WithinTheFile()),
        styles=Markup(styles),
        policy=f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'",
    )
