"""The rules by which a prune chooses."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TypedDict

from turnkeep.model.errors import InvalidInput
from turnkeep.state import checks


class PruneRules(TypedDict, total=False):
    """Each applies only if it is given. An age of `timedelta(0)` takes all."""

    older_than: timedelta | None  # sessions, since their last message
    trash: timedelta | None  # since they were deleted
    empty: timedelta | None  # sessions that never got any content
    usage: timedelta | None  # usage facts
    max_bytes: int | None  # the trash, then the oldest sessions, until the rest fit


def check_rules(rules: object) -> None:
    if not isinstance(rules, Mapping):
        raise InvalidInput(f"retention is a dict of the rules that prune takes, not {rules!r:.40}")
    checks.only_known(rules, PruneRules.__annotations__, "a rule of prune")
    given = {name: value for name, value in rules.items() if value is not None}
    if not given:
        raise InvalidInput(f"prune needs a rule; give one of {', '.join(PruneRules.__annotations__)}")
    for name, value in given.items():
        if name == "max_bytes":
            checks.count(value, name)
        elif not isinstance(value, timedelta) or value < timedelta(0):
            raise InvalidInput(f"{name} is an age, such as timedelta(days=30), not {value!r:.40}")
