"""What the adapters share, for writing another. `turnkeep.testing.check_adapter` tests the result."""

from turnkeep.integrations.kit._items import Items
from turnkeep.integrations.kit._recorder import Recorder
from turnkeep.integrations.kit._sessions import Run, Sessions

__all__ = ["Items", "Recorder", "Run", "Sessions"]
