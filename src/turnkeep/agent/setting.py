"""Where a session left off: its model and its directory."""

import hashlib
from pathlib import Path

from turnkeep import InvalidState, aio
from turnkeep.agent.models import PROVIDERS, Model, Wish
from turnkeep.agent.tools import Workspace

# A session holds only the name of a setting that holds its base URL. An export carries no settings, so a
# session from a stranger cannot send the user's key to the stranger's server.
_SERVER = "chat.server:"
_RECENT_MESSAGES = 200


async def model_for(store: aio.Store, session: aio.Session, wish: Wish) -> Model:
    chosen = await session.preferences.get()
    if chosen.provider not in PROVIDERS or not chosen.model:
        return wish.applied_to(await _last_to_answer(session))
    base_url = None
    if chosen.profile and chosen.profile.startswith(_SERVER):
        base_url = await store.settings.get(chosen.profile, type=str)
        if not (base_url or wish.base_url or wish.format):
            raise InvalidState(
                f"session {session.id} used a server unknown to this store; give --base-url or --provider"
            )
    return wish.applied_to(Model(chosen.provider, chosen.model, base_url))


async def _last_to_answer(session: aio.Session) -> Model | None:
    for message in reversed(await session.transcript(limit=_RECENT_MESSAGES)):
        if (origin := message.origin) and origin.provider in PROVIDERS and origin.model:
            return Model(origin.provider, origin.model)
    return None


async def keep_model(store: aio.Store, session: aio.Session, model: Model) -> None:
    profile = (await session.preferences.get()).profile
    if model.base_url:
        profile = _SERVER + hashlib.sha256(model.base_url.encode(errors="replace")).hexdigest()[:16]
        if await store.settings.get(profile) is None:
            await store.settings.set(profile, model.base_url)
    elif profile and profile.startswith(_SERVER):
        profile = None
    await session.preferences.set(provider=model.format, model=model.name, profile=profile)


async def workspace_for(session: aio.Session, cwd: str) -> Workspace:
    """A session from another machine has no directory here, so `cwd` joins its folders."""
    info = await session.info()
    if info.directory and Path(info.directory).is_dir():
        return Workspace(session, [Path(folder) for folder in (info.directory, *info.folders)])
    here = Path(cwd).resolve()
    if str(here) not in info.folders:
        await session.update(folders=[*info.folders, here])
    return Workspace(session, [here])
