"""A transcript as HTML. The export and the viewer both draw it here, and stored text stays text."""

from turnkeep.interchange.html.document import export_html

__all__ = ["export_html"]
