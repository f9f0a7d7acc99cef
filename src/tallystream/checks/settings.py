"""Checks that a server accepts and applies each setting that Tallystream sends."""

from tallystream.clickhouse import cluster
from tallystream.clickhouse.base import ANY_SIZE, BY_NAME, DELETING, ONE_BLOCK
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.clickhouse.limits import READING, UNLIMITED
from tallystream.clickhouse.quoting import one_of
from tallystream.clickhouse.server import ServerStore
from tallystream.clickhouse.statements import Settings


def wrong_settings(server: ServerStore, *, on_cluster: bool) -> str | None:
    groups = [server.settings, READING, UNLIMITED, {**DELETING, **ONE_BLOCK, **BY_NAME, **ANY_SIZE}]
    groups += [{**cluster.READS, **cluster.FIRST_REPLICA, **cluster.WRITES}] if on_cluster else []
    # Asking for each setting alone finds all the wrong ones, but takes a request for each.
    suspects = {pair for group in groups if _problem(server, group) for pair in group.items()}
    problems = (_problem(server, dict([pair])) for pair in sorted(suspects, key=str))
    return " ".join(filter(None, problems)) or None


def _problem(server: ServerStore, settings: Settings) -> str | None:
    listed = ", ".join(f"{key} = {value}" for key, value in settings.items())
    ask = f"SELECT name, value FROM system.settings WHERE name IN {one_of(settings)}"
    try:
        held = {row[0]: row[1] for row in server.plain_rows(ask, settings)}
    except StoreUnavailable:
        raise
    except EngineError as error:
        return (
            f"The server refuses {listed} ({error.code}). Remove its constraint from this user's "
            "settings profile, and give the user `readonly = 0`."
        )
    if held != {key: str(value) for key, value in settings.items()}:
        return (
            f"The server does not apply {listed}. If a proxy drops the settings of a request, "
            "let it pass them, or connect to ClickHouse directly."
        )
    return None
