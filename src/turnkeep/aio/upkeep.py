"""Finding and maintaining, for asyncio."""

from turnkeep.aio.bridge import awaited
from turnkeep.sessions.upkeep import faces


class Upkeep:
    search = awaited(faces.Upkeep.search)
    redact = awaited(faces.Upkeep.redact)
    delete = awaited(faces.Upkeep.delete)
    restore = awaited(faces.Upkeep.restore)
    prune = awaited(faces.Upkeep.prune)
    backup = awaited(faces.Upkeep.backup)
    doctor = awaited(faces.Upkeep.doctor)
    salvage = awaited(faces.Upkeep.salvage)
