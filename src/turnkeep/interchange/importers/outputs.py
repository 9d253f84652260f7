"""Long tool output, which agents keep in a file of its own while their model sees a preview."""

import re
from pathlib import Path

from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.reading.source import Source, file_within
from turnkeep.model.charsets import encoding_of, is_utf8
from turnkeep.model.limits import MAX_MESSAGE_BYTES


def keep_whole_output(draft: Draft, source: Source, root: Path, folder: str, pointer: str) -> None:
    """Only the pointer's last name counts, in `folder` of `root`: it may be another machine's path."""
    name = re.split(r"[/\\]", pointer.strip())[-1]
    if draft.has_annex(name):
        return
    path = file_within(root, f"{folder}/{name}")
    if path is None or path.stat().st_size > MAX_MESSAGE_BYTES // 4:
        why = "is missing" if path is None else "is too large"
        source.note(f"the long output {folder}/{name:.100} {why}; its preview was kept")
        return
    data = path.read_bytes()
    text = data.decode("utf-8" if is_utf8(data) else encoding_of(data), "replace")
    draft.annex(name, f"[The whole output, of which the model saw a part]\n{text}")
