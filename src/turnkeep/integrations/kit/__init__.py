"""What the adapters share, for writing another. `turnkeep.testing.check_adapter` tests the result."""

from turnkeep.integrations.kit._items import Items
from turnkeep.integrations.kit._recorder import Recorder
from turnkeep.integrations.kit._sessions import Run, Sessions
from turnkeep.integrations.kit._skeletons import fill, hollow
from turnkeep.integrations.kit._stores import until_unchanged
from turnkeep.integrations.kit._versions import require

__all__ = ["Items", "Recorder", "Run", "Sessions", "fill", "hollow", "require", "until_unchanged"]
