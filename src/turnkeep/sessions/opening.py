"""`turnkeep.open`: from its options to a store."""

from collections.abc import Callable, Sequence
from typing import Literal

from turnkeep.engine.recent import DEFAULT_BYTES, Recent
from turnkeep.engine.view import Scope, telemetry_of, trace_commit
from turnkeep.model.errors import InvalidInput
from turnkeep.model.prices import OwnPrices
from turnkeep.sessions.leasing import OpenSessions
from turnkeep.sessions.store import Store
from turnkeep.state import checks
from turnkeep.storage import catalog, database
from turnkeep.storage.database import Durability
from turnkeep.storage.encryption import keys
from turnkeep.storage.encryption.keys import Key
from turnkeep.storage.encryption.opening import open_codec
from turnkeep.storage.migrate import Progress
from turnkeep.storage.target import Target, open_database, prices_of
from turnkeep.upkeep.rules import PruneRules, check_rules

POSTGRES_DELTA_WINDOW = 0.05


def open(
    target: Target = None,
    *,
    namespace: str = "",
    durability: Durability = "full",
    read_only: bool = False,
    timeout: float = 5,
    progress: Callable[[Progress], None] | None = None,
    lease_seconds: float = 15,
    delta_window: float | None = None,
    keep_reasoning: bool = True,
    redact: Sequence[str] = (),
    redact_secrets: bool = False,
    retention: PruneRules | None = None,
    cache_bytes: int = DEFAULT_BYTES,
    key: Key | None = None,
    prices: OwnPrices | None = None,
    telemetry: bool | Literal["content"] = False,
) -> Store:
    """Open a store: a path, ":memory:" or a postgresql:// URL. It is created or migrated as needed.

    The default target is TURNKEEP_DB, then `db` in the user's config.toml, then the user's data directory.
    `durability="process"` skips fsync. `timeout` bounds waits for a lock. On PostgreSQL, a silent worker
    loses its sessions after `lease_seconds`. Stream deltas are saved at most `delta_window` seconds late
    (default: 0 on SQLite, 0.05 on PostgreSQL). `keep_reasoning=False` keeps reasoning out of the store.
    The texts in `redact`, and with `redact_secrets` well-known kinds of secret, are replaced on write.
    `retention` holds rules for `prune`, which are applied on opening, at most once a day.
    Recently closed sessions stay in memory for their next resume, within about `cache_bytes`; 0 keeps none.
    `key` encrypts the store: 32 bytes, or a function from a namespace to them.
    `prices` gives dollars for a million tokens, by model, ahead of the listed ones (default: config.toml's).
    `telemetry` reports spans and metrics to OpenTelemetry; "content" puts the messages in the spans.
    """
    if durability not in ("full", "process"):
        raise InvalidInput(f"durability is 'full' or 'process', not {durability!r:.40}")
    if not checks.timeout(lease_seconds, "lease_seconds"):
        raise InvalidInput("lease_seconds must be above 0")
    checks.timeout(delta_window or 0, "delta_window")
    if type(cache_bytes) is not int or cache_bytes < 0:
        raise InvalidInput(f"cache_bytes is a number of bytes, 0 or more, not {cache_bytes!r:.40}")
    namespace = catalog.stored_namespace(namespace)
    if retention is not None:
        check_rules(retention)
    key = None if key is None else keys.checked(key)
    pricing, tracing = prices_of(prices), telemetry_of(telemetry)
    filter = None
    if redact or redact_secrets:
        from turnkeep.engine.write_filter import write_filter

        filter = write_filter(redact, redact_secrets)
    settings = database.Settings(durability, read_only, checks.timeout(timeout, "timeout"), lease_seconds)
    db = open_database(target, settings, progress)
    if delta_window is None:
        delta_window = POSTGRES_DELTA_WINDOW if db.is_server else 0
    try:
        scope = Scope(
            db,
            open_codec(db, key, namespace, filter),
            delta_window,
            keep_reasoning,
            recent=Recent(db, cache_bytes),
            prices=pricing,
            telemetry=tracing,
            observers=[trace_commit] if tracing else (),
        )
        if retention and not read_only:
            from turnkeep.upkeep.pruning import apply_retention

            apply_retention(scope.for_task(), retention)
    except BaseException:
        db.close()
        raise
    return Store(scope, OpenSessions(), owns_database=True)
