"""Functions to run on each session that is resumed."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from turnkeep.model.errors import InvalidInput
from turnkeep.sessions.session import Session

Hook = TypeVar("Hook", bound=Callable[[Any], object])


class ResumeHooks:
    """Shared by a store and its namespaces. Those given to `turnkeep.aio` are run there, on the loop."""

    def __init__(self) -> None:
        self.plain: list[Callable[[Any], object]] = []
        self.on_loop: list[Callable[[Any], object | Awaitable[object]]] = []


def run_hooks(hooks: ResumeHooks, session: Session) -> Session:
    session._resumed = True
    try:
        for hook in hooks.plain:
            hook(session)
    except BaseException:
        session.close()
        raise
    return session


def checked_hook(hook: Hook, *, may_be_async: bool) -> Hook:
    import inspect

    if not callable(hook):
        raise InvalidInput(f"a hook is a function that takes a session, not a {type(hook).__name__}")
    if inspect.iscoroutinefunction(hook) and not may_be_async:
        raise InvalidInput("this hook is asynchronous; give it to the on_resume of turnkeep.aio")
    return hook
