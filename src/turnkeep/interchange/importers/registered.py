"""Runs an importer that another package has registered: a function from a path to its sessions."""

from collections.abc import Iterator
from itertools import chain

from turnkeep.engine.content import neutral_copy
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.plugins import ImportedSession, failure, registered
from turnkeep.interchange.reading.source import Source
from turnkeep.model.errors import InvalidInput


def read(source: Source, intake: Intake) -> bool:
    """Whether one of them took the file. One that breaks does not keep the others from it."""
    for name in registered("importers"):
        sessions = _sessions(name, source)
        try:
            first = next(sessions, None)
        except InvalidInput as error:
            source.note(str(error))
            continue
        if first is None:
            continue
        intake.report.format = name
        source.problems.clear()  # of reading it as JSON, which it need not be
        for session in chain([first], sessions):
            draft = intake.begin(session.id)
            draft.details.name(session.title)
            draft.details.work_in(session.directory)
            for index, message in enumerate(session.messages):
                draft.add(neutral_copy(index, message))
            draft.close()
        return True
    return False


def _sessions(name: str, source: Source) -> Iterator[ImportedSession]:
    try:
        for session in registered("importers")[name]()(source.path) or ():
            if not isinstance(session, ImportedSession) or not isinstance(session.id, str):
                raise TypeError(f"it gave {session!r:.60}, not an ImportedSession whose id is text")
            yield session
    except Exception as error:
        raise failure("importer", name, error) from error
