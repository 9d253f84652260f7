"""Ends what a writer has under way, and gives its lease up."""

from contextlib import ExitStack, suppress

from msgspec.structs import replace

from turnkeep.engine.recent import Closed
from turnkeep.engine.writer import Writer
from turnkeep.model.entries import CallUpdate, now_ms
from turnkeep.model.errors import LeaseLost, SessionNotFound, StorageError
from turnkeep.storage import leases
from turnkeep.storage.codec import NOTICE
from turnkeep.storage.database import Conflict, Transaction
from turnkeep.storage.log import appending

# A session that is resumed turn after turn would pack its last segment again at each close.
_SEAL_RECALLED_BYTES = 32 * 1024


def close(writer: Writer) -> None:
    with writer.lock:
        try:
            with suppress(LeaseLost, SessionNotFound, Conflict):  # there is nothing left to give up
                if writer.holds_lease and not writer.underway.saves:
                    _finish(writer)
                elif writer.holds_lease:
                    with ExitStack() as stack:  # the lease is released even if a last save fails
                        stack.callback(_finish, writer)
                        for save in writer.underway.saves:
                            stack.callback(save)
        finally:
            writer.end()


def _finish(writer: Writer) -> None:
    writer.sync()  # the next holder must not find a commit that is still in doubt
    writer.underway.interrupt_reply()
    writer.heed_stop()
    if keys := sorted(writer.underway.calls):
        calls = filter(None, map(writer.conversation().calls.get, keys))
        measured = writer.meter.tools_end(writer, calls, "interrupted")
        writer.commit("tool", [CallUpdate(key, "unknown", now_ms()) for key in keys], measured)
    writer.check_lease()
    try:
        _release(writer)
    except StorageError as error:
        if error.code != "store_moved":  # there the lease ends with its lock, and nothing is lost
            raise


def _release(writer: Writer) -> None:
    state, recent = writer.state, writer.scope.recent
    loaded = writer.memory() if recent and recent.limit else None
    worth_sealing = _SEAL_RECALLED_BYTES if loaded and writer.was_recalled else appending.WORTH_SEALING_BYTES
    seals = writer.loose_bytes >= worth_sealing

    def release(tx: Transaction) -> int:
        leases.release(tx, state.log, state.token)
        writer.records(NOTICE, object).clear(tx)
        writer.keep_note_places(tx)
        return appending.seal(tx, writer.codec, state.log, state.sealed) if seals else state.sealed

    sealed = writer.scope.db.write("release", release, durable=False)
    if recent and loaded:
        writer.forget()  # it is the next writer's to change
        loose_bytes = 0 if seals else writer.loose_bytes
        recent.keep(Closed(writer.codec, replace(state, sealed=sealed), loaded, loose_bytes))
