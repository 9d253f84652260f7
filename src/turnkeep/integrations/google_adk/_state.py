"""State that sessions share: the keys that start with "app:" and "user:", each a setting of the namespace."""

from typing import Any

from turnkeep import Store
from turnkeep.integrations.google_adk._events import plain
from turnkeep.integrations.kit._stores import digest

_OWNER = "turnkeep.owner"  # by which an erasure finds a user's state


def own_part(state: dict[str, Any]) -> dict[str, Any]:
    own: dict[str, Any] = plain(
        {k: v for k, v in state.items() if not k.startswith(("app:", "user:", "temp:"))}
    )
    return own


class SharedState:
    def __init__(self, store: Store, app_name: str, user_id: str) -> None:
        self._settings = store.settings
        self._owner = {"app_name": app_name, "user_id": user_id}
        # Settings are filed by project, so the app and each of its users stand as one.
        self._places = {
            "app:": f"/google-adk/{digest(app_name)}",
            "user:": f"/google-adk/{digest(app_name, user_id)}",
        }

    def read(self) -> dict[str, Any]:
        stored = (item for at in self._places.values() for item in self._settings.all(directory=at).items())
        return dict(pair for name, pair in stored if name != _OWNER)

    def change(self, delta: dict[str, Any]) -> None:
        at = self._places["user:"]
        if any(key.startswith("user:") for key in delta) and _OWNER not in self._settings.all(directory=at):
            self._settings.set(_OWNER, self._owner, directory=at)
        for key, value in delta.items():
            if place := self._places.get(key[: key.find(":") + 1]):
                self._settings.set(digest(key), [key, plain(value)], directory=place)
