"""`turnkeep import` of a `SqliteSaver` file. No class that the file names is imported, but for messages."""

import json
from collections.abc import Iterator
from typing import Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, writes_sort_key
from langgraph.checkpoint.serde import jsonplus

from turnkeep import InvalidInput, InvalidState, SessionBusy, SessionNotFound, Store
from turnkeep.integrations.langgraph._messages import CLASSES
from turnkeep.integrations.langgraph._private import DeltaSnapshot
from turnkeep.integrations.langgraph._saver import TurnkeepSaver
from turnkeep.integrations.langgraph._thread import config_of
from turnkeep.integrations.langgraph._values import refuse_pickle


def import_file(source: Any, store: Store, intake: Any) -> None:
    file, saver = _File(source.database), TurnkeepSaver(store, serde=_Opaque())
    for row in list(source.database.rows("SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id")):
        id = str(row["thread_id"])
        try:
            is_new = saver.copy_from(file, [id]) > 0
        except (InvalidState, SessionBusy, SessionNotFound) as error:
            intake.is_incomplete = True
            intake.skip(str(error))
        except (InvalidInput, ValueError, TypeError, KeyError, AttributeError) as error:
            intake.is_incomplete = True
            source.report(
                f"thread {id:.80}", f"it is left out from a checkpoint that cannot be read: {error!s:.200}"
            )
        else:
            (intake.report.imported if is_new else intake.report.unchanged).append(id)


class _Opaque(jsonplus.JsonPlusSerializer):
    """An object stays in its stored form, for the application's own serializer to open."""

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None, allowed_json_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        refuse_pickle(kind := data[0])
        if "+" in kind:
            raise InvalidInput(
                "it is encrypted; open it with its saver, and give that to TurnkeepSaver.copy_from"
            )
        if kind not in ("msgpack", "json", "null", "bytes", "bytearray"):
            raise InvalidInput(f"it is in the unknown form {kind!r:.40}; use TurnkeepSaver.copy_from")
        return _unpacked(data[1]) if kind == "msgpack" else super().loads_typed(data)


def _unpacked(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _extension(code: int, data: bytes) -> Any:
    if code == jsonplus.EXT_DELTA_SNAPSHOT:
        return DeltaSnapshot(_unpacked(data))
    if code in (jsonplus.EXT_PYDANTIC_V1, jsonplus.EXT_PYDANTIC_V2):
        module, name, fields, *_ = _unpacked(data)
        if str(module).startswith("langchain_core.messages") and name in CLASSES:
            return CLASSES[name](**fields)
    return ormsgpack.Ext(code, data)


class _File(BaseCheckpointSaver[str]):
    """As much of a saver as copying needs."""

    def __init__(self, database: Any) -> None:
        super().__init__(serde=_Opaque())
        self._database = database

    def list(self, config: RunnableConfig | None, **_: Any) -> Iterator[CheckpointTuple]:
        """Only where each checkpoint is."""
        id = (config or {})["configurable"]["thread_id"]
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        nothing: Any = {}
        for row in self._database.rows(query, id):
            yield CheckpointTuple(config_of(id, row["checkpoint_ns"], row["checkpoint_id"]), nothing, nothing)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        place = [config["configurable"][key] for key in ("thread_id", "checkpoint_ns", "checkpoint_id")]
        where = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        [row] = self._database.select("checkpoints", where, *place)
        writes = (
            [*self._database.select("writes", where, *place)] if "writes" in self._database.tables else []
        )
        writes.sort(key=lambda one: writes_sort_key(one.get("task_path", ""), one["task_id"], one["idx"]))
        parent = row["parent_checkpoint_id"]
        return CheckpointTuple(
            config,
            self.serde.loads_typed((row["type"], row["checkpoint"])),
            json.loads(row.get("metadata") or "{}"),
            config_of(place[0], place[1], parent) if parent else None,
            [
                (one["task_id"], one["channel"], self.serde.loads_typed((one["type"], one["value"])))
                for one in writes
            ],
        )
