"""What an import did."""

from pathlib import Path

from msgspec import Struct, field


class FileReport(Struct):
    """What became of one file. `imported` and `unchanged` hold session ids."""

    path: Path
    format: str | None = None
    imported: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # gaps and damage, each with its line or row
    skipped: list[str] = field(default_factory=list)  # why the file, or a part of it, was left out
    notes: list[str] = field(default_factory=list)  # anything else worth knowing
    failed: bool = False  # it was asked for by name, and could not be read at all


class ImportReport(Struct):
    """The outcome of `turnkeep.import_sessions`, file by file."""

    files: list[FileReport] = field(default_factory=list)

    @property
    def imported(self) -> list[str]:
        """The ids of the sessions that are new, or got something new."""
        return list(dict.fromkeys(id for file in self.files for id in file.imported))

    @property
    def unchanged(self) -> list[str]:
        """The ids of the sessions that were already up to date."""
        imported = set(self.imported)
        return list(dict.fromkeys(id for file in self.files for id in file.unchanged if id not in imported))

    @property
    def damaged(self) -> list[FileReport]:
        return [file for file in self.files if file.problems]

    @property
    def skipped(self) -> list[FileReport]:
        return [file for file in self.files if file.skipped]

    @property
    def failed(self) -> list[FileReport]:
        return [file for file in self.files if file.failed]
