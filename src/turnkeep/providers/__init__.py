"""Wire formats: parsing messages, folding streams and rendering requests. All of it is pure."""

from turnkeep.history.repairs import Repair
from turnkeep.history.windows import RestorePolicy
from turnkeep.providers.base import StreamFolder
from turnkeep.providers.messages import check, convert, items, parse, stream, without_reasoning
from turnkeep.providers.options import HistoryOptions
from turnkeep.providers.registry import FORMATS, register_format
from turnkeep.providers.request import History, build_history, empty_history
from turnkeep.providers.sent import Divergence, SentRequest

__all__ = [
    "FORMATS",
    "Divergence",
    "History",
    "HistoryOptions",
    "Repair",
    "RestorePolicy",
    "SentRequest",
    "StreamFolder",
    "build_history",
    "check",
    "convert",
    "empty_history",
    "items",
    "parse",
    "register_format",
    "stream",
    "without_reasoning",
]
