"""The agent's tools. Each is a struct of its arguments, from which its schema is made."""

import asyncio
import inspect
import mimetypes
import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from turnkeep import File, ToolCall, aio
from turnkeep.agent import shell
from turnkeep.agent.models import without_keys

READ_LINES, READ_CHARACTERS = 2000, 80_000
MAX_FILE_BYTES = 20 * 2**20
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")

FilePath = Annotated[str, Meta(min_length=1, description="Absolute, or relative to the working directory.")]


class ToolError(Exception):
    """Goes to the model as the call's result."""


@dataclass
class Workspace:
    session: aio.Session
    folders: list[Path]  # the first is the working directory
    glimpsed: dict[Path, int] = field(default_factory=dict)  # hashes of the files that were read in part

    def resolved(self, path: str) -> Path:
        return Path(os.path.realpath(self.folders[0] / os.path.expanduser(path)))

    def folder_of(self, path: str) -> Path | None:
        return next((folder for folder in self.folders if self.resolved(path).is_relative_to(folder)), None)

    async def allow(self, kinds: Sequence[str]) -> None:
        """Grant "edit" or "shell" ahead of any call."""
        if "edit" in kinds:
            await self.session.grants.allow_write(self.folders[0])
        if "shell" in kinds:
            await self.session.grants.allow_unsandboxed()


class Change(NamedTuple):
    path: str
    old: str | None
    new: str


class Tool(Struct):
    kind: ClassVar[Literal["read", "edit", "execute", "think"]]
    # What an approval for the session covers. None: each call must be approved.
    grant_label: ClassVar[str | None] = None

    @abstractmethod
    def title(self) -> str: ...

    async def check(self, workspace: Workspace) -> Change | None:
        """Raises for a call that is bound to fail, so that nobody is asked to approve it."""
        return None

    async def is_granted(self, workspace: Workspace) -> bool:
        return True

    async def grant(self, workspace: Workspace) -> None:
        """Record an approval for the session. A tool with no `grant_label` has none to record."""

    @abstractmethod
    async def run(self, workspace: Workspace) -> str | File: ...


class Read(Tool):
    """Read a text file or an image, or list a directory. Read a file before you change it."""

    kind = "read"
    path: FilePath
    offset: Annotated[int, Meta(ge=1, description="The first line, for a long file.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines.")] = READ_LINES

    def title(self) -> str:
        return f"Read {self.path}"

    async def check(self, workspace: Workspace) -> None:
        workspace.resolved(self.path)

    async def is_granted(self, workspace: Workspace) -> bool:
        """Whoever may run any command can read any file."""
        return bool(workspace.folder_of(self.path)) or await workspace.session.grants.can_run_unsandboxed()

    async def run(self, workspace: Workspace) -> str | File:
        path = workspace.resolved(self.path)
        if path.is_dir():
            names = sorted(child.name + "/" * child.is_dir() for child in path.iterdir())
            return self._excerpt("\n".join(names)) or "[The directory is empty.]"
        if (media_type := mimetypes.guess_type(path)[0]) in _IMAGES:
            return File(media_type, await _bytes_of(path), path.name)
        text = await _text_of(path)
        excerpt = without_keys(self._excerpt(text))  # or a write would put the mask in the key's place
        if excerpt == text:
            await workspace.session.files.mark_read(path, text)
        else:
            workspace.glimpsed[path] = hash(text)
        return excerpt or "[The file is empty.]"

    def _excerpt(self, text: str) -> str:
        lines = text.splitlines(keepends=True)
        excerpt = "".join(lines[self.offset - 1 :][: self.limit])[:READ_CHARACTERS]
        if excerpt == text:
            return text
        last = self.offset - 1 + len(excerpt.splitlines())
        return f"{excerpt}\n[Lines {self.offset} to {last} of {len(lines)}. Use offset for the others.]"


class _Changing(Tool):
    kind = "edit"
    grant_label = "edits in this folder"
    needs_whole_read: ClassVar[bool]
    path: FilePath

    @abstractmethod
    def changed(self, old: str | None) -> str: ...

    async def check(self, workspace: Workspace) -> Change:
        path = workspace.resolved(self.path)
        if workspace.folder_of(self.path) is None:
            raise ToolError(f"{path} is outside {workspace.folders[0]}, where edits can be undone")
        old = await _text_of(path) if path.exists() else None
        is_known = old is None or (not self.needs_whole_read and workspace.glimpsed.get(path) == hash(old))
        if not is_known and not await workspace.session.files.is_fresh(path):
            raise ToolError(f"read {self.path} first: you have not seen all of it as it is now")
        return Change(str(path), old, self.changed(old))

    async def is_granted(self, workspace: Workspace) -> bool:
        return await workspace.session.grants.can_write(workspace.resolved(self.path))

    async def grant(self, workspace: Workspace) -> None:
        if folder := workspace.folder_of(self.path):
            await workspace.session.grants.allow_write(folder)

    async def run(self, workspace: Workspace) -> str:
        change = await self.check(workspace)  # again: the file may have changed while the user thought
        await workspace.session.files.write(change.path, change.new)
        return f"{'Created' if change.old is None else 'Changed'} {self.path}."


class Write(_Changing):
    """Create a file, or replace all of one that you have read."""

    needs_whole_read = True
    content: str

    def title(self) -> str:
        return f"Write {self.path}"

    def changed(self, old: str | None) -> str:
        return self.content


class Edit(_Changing):
    """Replace exact text in a file that you have read."""

    needs_whole_read = False
    old_string: Annotated[str, Meta(min_length=1, description="Must occur once, unless replace_all is set.")]
    new_string: str
    replace_all: bool = False

    def title(self) -> str:
        return f"Edit {self.path}"

    def changed(self, old: str | None) -> str:
        if old is None:
            raise ToolError(f"there is no file {self.path}; create it with write")
        wanted, replacement = self.old_string, self.new_string
        if "\r\n" in old and "\r" not in wanted + replacement and old.count("\n") == old.count("\r\n"):
            wanted, replacement = wanted.replace("\n", "\r\n"), replacement.replace("\n", "\r\n")
        count = old.count(wanted)
        if not count:
            raise ToolError(f"old_string is not in {self.path}; copy it exactly")
        if count > 1 and not self.replace_all:
            raise ToolError(f"old_string is in {self.path} {count} times; add context, or set replace_all")
        return old.replace(wanted, replacement)


class Shell(Tool):
    """Run a shell command in the working directory. Prefer write and edit, whose changes can be undone."""

    kind = "execute"
    grant_label = "all shell commands"
    command: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[float, Meta(ge=0.1, le=3600, description="Seconds.")] = 120

    def title(self) -> str:
        return f"Run {self.command}"

    async def is_granted(self, workspace: Workspace) -> bool:
        return await workspace.session.grants.can_run_unsandboxed()

    async def grant(self, workspace: Workspace) -> None:
        await workspace.session.grants.allow_unsandboxed()

    async def run(self, workspace: Workspace) -> str:
        output, status = await shell.run(self.command, str(workspace.folders[0]), self.timeout)
        output = without_keys(output)
        if status == 0:
            return output or "[No output.]"
        ending = f"killed after {self.timeout:g} seconds" if status is None else f"exit status {status}"
        raise ToolError(f"{ending}\n{output}".rstrip())


class Item(Struct):
    content: Annotated[str, Meta(min_length=1)]
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Todo(Tool):
    """Replace your list of things to do. Use it for work of several steps, and keep it current."""

    kind = "think"
    todos: list[Item]

    def title(self) -> str:
        return "Update the todo list"

    async def run(self, workspace: Workspace) -> str:
        await workspace.session.todos.set(msgspec.to_builtins(self.todos))
        marks = {"pending": " ", "in_progress": ">", "completed": "x"}
        return "\n".join(f"[{marks[item.status]}] {item.content}" for item in self.todos) or "[No todos.]"


TOOLS: dict[str, type[Tool]] = {tool.__name__.lower(): tool for tool in (Read, Write, Edit, Shell, Todo)}


def definitions() -> list[dict[str, Any]]:
    _, schemas = msgspec.json.schema_components(list(TOOLS.values()))
    schemas["Todo"]["properties"]["todos"]["items"] = schemas["Item"]  # not every host follows a $ref
    return [
        {
            "name": name,
            "description": inspect.getdoc(tool),
            "input_schema": {key: schemas[tool.__name__][key] for key in ("type", "properties", "required")},
        }
        for name, tool in TOOLS.items()
    ]


def tool_for(call: ToolCall) -> Tool:
    if call.name not in TOOLS:
        raise ToolError(f"there is no tool {call.name!r} here; the tools are {', '.join(TOOLS)}")
    given = {name: value for name, value in call.arguments.items() if value is not None}
    try:
        return msgspec.convert(given, TOOLS[call.name], strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ToolError(f"wrong arguments for {call.name}: {error}") from None


def described(call: ToolCall) -> tuple[str, str]:
    """A title and a kind for any call, also one that another agent made."""
    try:
        tool = tool_for(call)
    except ToolError:
        return f"{call.name} {call.raw_arguments[:200]}", "other"
    return tool.title(), tool.kind


async def _bytes_of(path: Path) -> bytes:
    if not path.is_file():
        raise ToolError(f"{path} is not a regular file" if path.exists() else f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes; use shell")
    return await asyncio.to_thread(path.read_bytes)


async def _text_of(path: Path) -> str:
    """Bytes that are not UTF-8 survive an edit."""
    data = await _bytes_of(path)
    if b"\0" in data:
        raise ToolError(f"{path} is not a text file; use shell")
    return data.decode(errors="surrogateescape")
