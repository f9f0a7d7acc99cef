"""Checks the behaviours of the engine that exact counting rests on, in a scratch database."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tallystream.clickhouse.base import DURABLE, Store, Table
from tallystream.clickhouse.cluster import local_database
from tallystream.clickhouse.quoting import name, one_of

_NUMBERS = Table("numbers", {"n": "UInt64"}, ["n"], shard_by=["n"])
_VERSIONS = Table(
    "versions",
    {"key": "UInt64", "rank": "UInt256", "hidden": "UInt8"},
    ["key"],
    "ReplacingMergeTree(rank, hidden)",
    shard_by=["key"],
)
_ROWS = 100_000
"""More than an approximate distinct count gets right."""
_PROFILE = "Look for a row policy, or a setting such as additional_table_filters, on this user."


def _table(store: Store, like: Table, title: str) -> str:
    store.create(replace(like, name=title))
    return title


def _fill(store: Store, table: str, select: str) -> None:
    """As a worker writes: the rows are made in this process, and sent in the Native format."""
    columns = _VERSIONS.columns if table == _VERSIONS.name else _NUMBERS.columns
    with store.engine() as engine:
        store.write(table, list(columns), select, engine)


def _value(store: Store, sql: str) -> Any:
    [row] = store.rows(sql)
    return next(iter(row.values()))


def _sees_each_insert(store: Store) -> str | None:
    table = _table(store, _NUMBERS, "inserts")
    for done in range(1, 11):
        store.insert(table, [{"n": done}])
        if (seen := _value(store, f"SELECT count() FROM {table}")) != done:
            return (
                f"After {done} inserts, a read saw {seen} rows. If store.url leads to several "
                f"servers, name one of them, or set store.cluster. {_PROFILE}"
            )
    return None


def _keeps_equal_inserts(store: Store) -> str | None:
    table = _table(store, _NUMBERS, "repeats")
    for _ in range(2):
        _fill(store, table, "SELECT toUInt64(7)")
    if (seen := _value(store, f"SELECT count() FROM {table}")) != 2:
        return f"Two equal inserts gave {seen} rows. Turn off deduplication for this user."
    return None


def _syncs_inserts(store: Store) -> str | None:
    table = _table(store, _NUMBERS, "synced")
    engines = store.rows(f"""
        SELECT engine_full FROM system.tables
        WHERE database IN {one_of([store.database, local_database(store.database)])}
            AND name = '{table}' AND endsWith(engine, 'MergeTree')""")
    made = " ".join(row["engine_full"] for row in engines)
    if lacking := [key for key, value in DURABLE.items() if f"{key} = {value}" not in made]:
        return f"A new table lacks {', '.join(lacking)}. Remove the server's constraint on them."
    return None


def _picks_the_highest_version(store: Store) -> str | None:
    table = _table(store, _VERSIONS, _VERSIONS.name)
    for rank, hidden in ((3, "number % 2"), (1, "0"), (2, "0")):
        rows = f"number, bitShiftLeft(toUInt256({rank}), 200), toUInt8({hidden})"
        _fill(store, table, f"SELECT {rows} FROM numbers(1000)")
    ask = f"SELECT count() AS rows, toUInt8(bitShiftRight(min(rank), 200)) AS lowest FROM {table}"
    if store.rows(f"{ask} FINAL") != [{"rows": 500, "lowest": 3}]:
        return f"FINAL shows rows that a later version has replaced or hidden. {_PROFILE}"
    return None


def _counts_distinct_values(store: Store) -> str | None:
    table = _table(store, _NUMBERS, "visitors")
    _fill(store, table, f"SELECT number FROM numbers({2 * _ROWS})")
    if (seen := _value(store, f"SELECT count(DISTINCT n % {_ROWS}) FROM {table}")) != _ROWS:
        return f"{_ROWS:,} distinct values were counted as {seen:,}. {_PROFILE}"
    return None


def _deletes_at_once(store: Store) -> str | None:
    table = _table(store, _NUMBERS, "deletions")
    _fill(store, table, "SELECT number FROM numbers(30)")
    for left, rewrite in ((20, False), (10, True)):
        store.delete(table, f"n >= {left}", rewrite=rewrite)
        if (seen := _value(store, f"SELECT count() FROM {table}")) != left:
            return f"A deletion that was to leave {left} rows left {seen}. See system.mutations."
    return None


def _links_tables(store: Store) -> str | None:
    source, copy = (_table(store, _NUMBERS, title) for title in ("linked_from", "linked_to"))
    _fill(store, source, "SELECT number FROM numbers(30)")
    store.link(copy, source)
    store.drop(source)
    if (seen := _value(store, f"SELECT count() FROM {name(copy)}")) != 30:
        return f"ATTACH PARTITION FROM gave {seen} of 30 rows. `rebuild` and `unload` need it."
    return None


BEHAVIOURS: dict[str, Callable[[Store], str | None]] = {
    "A read sees every confirmed insert": _sees_each_insert,
    "Equal inserts are both kept": _keeps_equal_inserts,
    "Inserts are synced to disk": _syncs_inserts,
    "FINAL gives each key's highest version": _picks_the_highest_version,
    "Distinct counts are exact": _counts_distinct_values,
    "A deletion holds when it returns": _deletes_at_once,
    "Tables can share files": _links_tables,
}
