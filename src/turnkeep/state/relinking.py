"""Follows a project to its new folder."""

import os

from turnkeep.engine.view import Scope
from turnkeep.state import checks, prompt_history, repository, settings
from turnkeep.state.checks import Directory
from turnkeep.storage import directories, records
from turnkeep.storage.database import Transaction


def relink(scope: Scope, old: Directory, new: Directory) -> int:
    target, resolved = checks.normal_directory(new), checks.normal_directory(old)
    # A move often leaves a symlink behind, and then the old path resolves to the new one.
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(old)))
    source = os.path.join(os.path.realpath(parent), name) if resolved == target else resolved

    def moved(path: str) -> str | None:
        arrived = checks.is_within(target, source) and checks.is_within(path, target)
        if checks.is_foreign(source) and path.startswith(tuple(source.rstrip("\\/") + end for end in "\\/")):
            return os.path.normpath(os.path.join(target, *path[len(source) :].replace("\\", "/").split("/")))
        if not path or arrived or not checks.is_within(path, source):
            return None
        return os.path.normpath(os.path.join(target, os.path.relpath(path, source)))

    def work(tx: Transaction) -> int:
        count = directories.relink(tx, scope.codec, moved)
        for prefix, move in ((settings.SETTING, settings.move), (prompt_history.PROMPT, prompt_history.move)):
            for kind in records.kinds(tx, scope.codec, records.NAMESPACE_ITSELF, prefix):
                if destination := moved(path := kind.removeprefix(prefix)):
                    move(tx, scope.codec, path, destination)
        return count

    return scope.db.write("relink", work)


def related(scope: Scope, directory: Directory) -> dict[str, int]:
    here = checks.normal_directory(directory)
    found = directories.of_repository(scope.db, scope.codec, repository.identity_of(here))
    return {path: count for path, count in found.items() if path != here}


def hint(scope: Scope, directory: Directory) -> str | None:
    """For a folder with no sessions: where its repository has some."""
    found = related(scope, directory)
    for path in found:
        if not os.path.isdir(path):
            import shlex

            command = shlex.join(["turnkeep", "relink", path, checks.normal_directory(directory)])
            return f"this repository has sessions in {path}, which is gone; if it moved here, run `{command}`"
    return f"this repository has sessions in {next(iter(found))}" if found else None
