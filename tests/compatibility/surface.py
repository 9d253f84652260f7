"""Lists the public surface. `python -m tests.compatibility.surface` records additions, never breaks."""

import importlib
import inspect
import pkgutil
import re
import sys
import typing
from pathlib import Path

import click
import msgspec

import turnkeep
import turnkeep.aio
from turnkeep import cli, integrations
from turnkeep.integrations.asgi import chat_app
from turnkeep.storage.migrate import known_migrations
from turnkeep.web.app import PAGES

RECORD = Path(__file__).with_name("api.txt")
_PROTOCOLS = {"__enter__", "__aenter__", "__await__", "__iter__", "__aiter__", "__len__", "__getitem__"}
_BUILT_BY_USERS = re.compile(r"\.integrations\.(?!kit\.(Run|Recorder)$)|\.(Worker|Outcome)$")


def current():
    """Each name, with its parameters, fields or flags."""
    surface = {}
    adapters = [one.name for one in pkgutil.iter_modules(integrations.__path__) if one.name[0] != "_"]
    for name in ["", ".aio", ".testing", *(f".integrations.{adapter}" for adapter in adapters)]:
        module = importlib.import_module(f"turnkeep{name}")
        for member in module.__all__:
            surface.update(_described(f"{module.__name__}.{member}", getattr(module, member)))
    with turnkeep.open(":memory:") as store, store.create("s") as session:
        for package, holders in _holders(store, session).items():
            for holder in holders:
                surface.update(_hanging_off(f"{package}.{type(holder).__name__}", holder))
        surface.update(_hanging_off("turnkeep.History", session.history("anthropic")))
        for route in chat_app(turnkeep.aio.Worker(turnkeep.aio.Store(store), print), print).routes:
            surface[f"chat_app {min(route.methods)} {route.path_format}"] = []
    context = click.Context(cli.turnkeep)
    commands = {name: cli.turnkeep.get_command(context, name) for name in cli.COMMANDS}
    for name, command in {"": cli.turnkeep, **commands}.items():
        surface[f"$ turnkeep {name}".strip()] = _flags(command)
    surface.update({f"GET {path}": [] for path in PAGES})
    for dialect in ("sqlite", "postgresql"):
        released = known_migrations(dialect)[: len(list(RECORD.parent.glob("format-*.sqlite")))]
        surface.update({f"{dialect} {one.name} {one.checksum}": [] for one in released})
    return surface


def _holders(store, session):
    sync = [store, session, store.read("s"), store.control("s")]
    twins = [getattr(turnkeep.aio, type(holder).__name__)(holder) for holder in sync]
    return {"turnkeep": sync, "turnkeep.aio": twins}


def _hanging_off(path, holder):
    for name in dir(holder):
        if name[0] != "_" and not callable(value := getattr(holder, name)):
            yield f"{path}.{name}", []
            package, kind = type(value).__module__, type(value)
            if package.startswith("turnkeep.") and kind.__name__ not in turnkeep.__all__:
                yield from _members(f"{path}.{name}", kind)


def _described(path, value):
    if not callable(value) or typing.get_origin(value):
        yield path, []
    elif not inspect.isclass(value):
        yield path, _parameters(value)
    elif issubclass(value, msgspec.Struct):
        yield path, _parameters(value)
        yield from (
            item
            for item in _members(path, value)
            if item[0].rpartition(".")[2] not in value.__struct_fields__
        )
    elif issubclass(value, Exception):
        yield f"{path} {value.code}", ["*", *(f"{base.__name__}=" for base in value.__mro__[1:-3])]
    else:
        yield path, _parameters(value) if _BUILT_BY_USERS.search(path) else []
        yield from _members(path, value)


def _members(path, kind):
    for owner in kind.__mro__:
        for name in vars(owner) if owner.__module__.startswith("turnkeep.") else ():
            if name[0] != "_" or name in _PROTOCOLS:
                member = getattr(kind, name)
                yield f"{path}.{name}", _parameters(member) if callable(member) else []


def _parameters(function):
    positional, keywords = [], []
    for one in inspect.signature(function).parameters.values():
        text = one.name if one.default is one.empty else f"{one.name}={one.default!r}"
        if one.kind is one.VAR_KEYWORD and typing.get_origin(one.annotation) is typing.Unpack:
            keywords += [f"{key}=" for key in typing.get_args(one.annotation)[0].__annotations__]
        elif one.kind is one.KEYWORD_ONLY:
            keywords.append(text)
        elif one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            keywords.append(f"{one.name}...=")
        elif one.name != "self":
            positional.append(text)
    return [*positional, "*", *keywords] if keywords else positional


def _flags(command):
    arguments, flags = [], []
    for one in command.params:
        mark = "" if one.required else "="
        if isinstance(one, click.Argument):
            arguments.append(one.name.upper() + mark)
        else:
            choices = [f" {choice}" for choice in getattr(one.type, "choices", ())] or [""]
            flags += [f"{flag}{choice}{mark}" for flag in one.opts + one.secondary_opts for choice in choices]
    return [*arguments, "*", *flags]


def recorded():
    lines = (line.partition(": ") for line in RECORD.read_text().splitlines())
    return {name: parts.split("; ") if parts else [] for name, _, parts in lines}


def breaks(old, new):
    """What a program written against `old` would miss. Only optional additions are allowed."""
    return [
        f"{name}: {parts} became {new.get(name, 'nothing')}"
        for name, parts in old.items()
        if name not in new or not _is_kept(parts, new[name])
    ]


def _is_kept(old, new):
    positional = old[: old.index("*")] if "*" in old else old
    added = set(new) - {*old, "*"}
    return new[: len(positional)] == positional and set(old) <= set(new) and all("=" in one for one in added)


if __name__ == "__main__":
    now = current()
    if RECORD.exists() and (broken := breaks(recorded(), now)):
        sys.exit("\n".join(["These would break programs:", *broken]))
    # Lines are only added. A later one for the same name stands for it.
    then = recorded()
    changed = [name for name in sorted(now) if then.get(name) != now[name]]
    with RECORD.open("a") as file:
        file.writelines(f"{name}: {'; '.join(now[name])}".removesuffix(": ") + "\n" for name in changed)
