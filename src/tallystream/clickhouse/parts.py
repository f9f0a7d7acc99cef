"""Statements about the files of a table: its parts and partitions."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tallystream.clickhouse.base import DELETING, Settings, Store
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.errors import Unavailable

OLD_PARTS_SECONDS = 120
"""How long a running read or merge may keep a replaced part on the disk."""
_MERGING: Settings = {**UNLIMITED, "optimize_throw_if_noop": 1, "alter_sync": 2}


def merge_fully(store: Store, table: str) -> None:
    """Leaves only the winning version of each row."""
    store.execute(f"OPTIMIZE TABLE {store.physical(table)} FINAL", _MERGING)


def drop_partition(store: Store, table: str, partition_id: str) -> None:
    store.execute(
        f"ALTER TABLE {store.physical(table)} DROP PARTITION ID {literal(partition_id)}",
        {"max_partition_size_to_drop": 0, "alter_sync": 2},
    )


def remove_deleted_rows(store: Store, tables: list[str]) -> None:
    """Rewrites the parts that hold masked rows, and removes the files of all replaced parts."""
    for table in _with_parts(store, tables, "active AND has_lightweight_delete"):
        store.execute(f"ALTER TABLE {store.physical(table)} APPLY DELETED MASK", DELETING)
    old = _parts(store, tables, "NOT active")
    deadline = time.monotonic() + OLD_PARTS_SECONDS
    while old:
        if time.monotonic() > deadline:
            raise Unavailable(
                f"A running query still holds old files of {min(old)[0]}. Run the command again."
            )
        # Each table's statements mostly wait for its running reads and merges.
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(clear_old_parts, store), {table for table, _ in old}))
        if old := old & _parts(store, tables, "NOT active"):
            time.sleep(0.2)


def detached_parts(store: Store) -> list[tuple[str, str]]:
    """The table and the name of each part that has been set aside."""
    rows = store.rows(f"""
        SELECT table, name FROM system.detached_parts
        WHERE {_ours(store)} AND ifNull(reason, '') NOT IN ('attaching', 'deleting')""")
    return [(row["table"], row["name"]) for row in rows]


def drop_detached_part(store: Store, table: str, part: str) -> None:
    store.execute(
        f"ALTER TABLE {store.physical(table)} DROP DETACHED PART {literal(part)}",
        {"allow_drop_detached": 1},
    )


def clear_old_parts(store: Store, table: str) -> None:
    """Removes the files of replaced parts, which the engine would do only after some minutes."""
    alter = f"ALTER TABLE {store.physical(table)}"
    store.execute(f"{alter} MODIFY SETTING old_parts_lifetime = 0")
    # Dropping a partition clears old parts at once, also when there is no such partition.
    drop_partition(store, table, "none")
    store.execute(f"{alter} RESET SETTING old_parts_lifetime")


def _with_parts(store: Store, tables: list[str], condition: str) -> list[str]:
    return sorted({table for table, _ in _parts(store, tables, condition)})


def _parts(store: Store, tables: list[str], condition: str) -> set[tuple[str, str]]:
    # Parts that are being removed are listed only if `_state` is read.
    rows = store.rows(f"""
        SELECT table, name, _state FROM system.parts
        WHERE {_ours(store)} AND table IN {one_of(tables)} AND {condition}
            AND _state NOT IN ('Temporary', 'PreActive')""")
    return {(row["table"], row["name"]) for row in rows}


def _ours(store: Store) -> str:
    return f"database IN {one_of([store.database, f'{store.database}_local'])}"
