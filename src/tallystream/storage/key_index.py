"""The key index: a second table of a fact whose rows can move in time, or be deleted.

The fact's own table is sorted by time, so two versions of a key with different times never meet
in it. The index holds the same rows sorted by key, as *entries*. The entry of a key with the
highest rank is its *winner*, and is the only one that the fact's table shows. A row at any other
time is hidden there by a row of the winner's rank with `_superseded` set.

Where a message replaces all of its key's elements, each of its entries is a winner.
"""

import math

import numpy as np

from tallystream.batch.staging import array_of
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import name, names
from tallystream.compiler.layout import FactLayout
from tallystream.storage.facts import fact_table, row_columns

INDEX_PREFIX = "_index"
ROWS_AT_ONCE = 1_000_000
"""The entries that one statement sorts."""


def index_name(table: str) -> str:
    """The key index of the fact whose table is `table`."""
    return f"{INDEX_PREFIX}{table}"


def index_table(fact: FactLayout, table: str) -> Table:
    own = {
        # The hash only finds entries quickly. They are told apart by the key itself.
        "_key_hash": f"UInt64 DEFAULT {key_hash(fact)} CODEC(Delta, LZ4)",
        # The entry of a deleting message.
        "_deleted": "Bool",
        # The attempt that wrote the entry. With writer 0, the fact's table was filled from it.
        "_writer": "UInt64",
        "_attempt": "UInt64",
    }
    return Table(
        index_name(table),
        {**fact_table(fact, table).columns, **own},
        # The time is part of the order, so that no merge removes an entry before its row is hidden.
        order_by=list(dict.fromkeys(["_key_hash", *fact.row_key, "_deleted", fact.time])),
        engine="ReplacingMergeTree(_rank)",
        shard_by=fact.key,
        settings={"index_granularity": 1024},
    )


def key_hash(fact: FactLayout) -> str:
    return f"sipHash64({names(fact.key)})"


def place_columns(fact: FactLayout) -> list[str]:
    """The columns that say where a row stands in the fact's table."""
    return list(dict.fromkeys([*fact.row_key, fact.time]))


def entries(fact: FactLayout, table: str, condition: str, columns: str = "*") -> str:
    """The entries that are not superseded. `condition` takes all of a key's entries or none."""
    return f"""
        SELECT * FROM (
            SELECT {columns} FROM {name(index_name(table))} WHERE {condition}
            ORDER BY _rank DESC, _superseded DESC LIMIT 1 BY {names(place_columns(fact))}, _deleted)
        WHERE NOT _superseded"""


def best_first(fact: FactLayout) -> str:
    """The order in which a key's entries win.

    One message can have two times with one rank, if its time is looked up and it was retried.
    """
    return f"_rank DESC, _deleted DESC, {name(fact.time)} DESC"


def winning(fact: FactLayout, then: str = "") -> str:
    """The clauses that keep each key's winners. `then` orders those that tie."""
    latest = f"QUALIFY {_has_best_rank(fact)} " if fact.replacing else ""
    return f"{latest}ORDER BY {best_first(fact)}{then} LIMIT 1 BY {names(fact.row_key)}"


def _has_best_rank(fact: FactLayout) -> str:
    return f"_rank = max(_rank) OVER (PARTITION BY {names(fact.key)})"


def winners(fact: FactLayout, table: str, condition: str = "1") -> str:
    """Each key's winning entry, which may be a delete."""
    return f"SELECT * FROM ({entries(fact, table, condition)}) {winning(fact)}"


def hash_ranges(store: Store, table: str) -> list[str]:
    """Conditions that split as many entries as `table` has rows into shares, by their key."""
    [size] = store.rows(f"SELECT count() AS entries FROM {name(table)}")
    shares = max(1, math.ceil(size["entries"] / ROWS_AT_ONCE))
    return [
        f"_key_hash BETWEEN {2**64 * share // shares} AND {2**64 * (share + 1) // shares - 1}"
        for share in range(shares)
    ]


def key_hashes(store: Store, table: str, condition: str) -> np.ndarray:
    """Of the entries that meet a condition."""
    entries = f"{name(index_name(table))} WHERE {condition}"
    return array_of(
        store.query(f"SELECT groupUniqArray(_key_hash) AS hashes FROM {entries}"), "hashes"
    )


def fill_statements(fact: FactLayout, table: str, condition: str = "1") -> list[str]:
    """Fill a fact's new table from its index, and supersede the entries that lose."""
    columns, place = names(row_columns(fact)), names(place_columns(fact))
    rows = f"FROM ({winners(fact, table, condition)}) WHERE NOT _deleted"
    narrow = f"{place}, _rank, _deleted, _superseded"
    losing = f"ORDER BY {best_first(fact)} LIMIT 1, {2**32} BY {names(fact.key)}"
    if fact.replacing:
        nth = f"row_number() OVER (PARTITION BY {names(fact.row_key)} ORDER BY {best_first(fact)})"
        losing = f"QUALIFY NOT ({_has_best_rank(fact)}) OR {nth} > 1"
    return [
        f"INSERT INTO {name(table)} ({columns}) SELECT {columns} {rows}",
        f"""INSERT INTO {name(index_name(table))} ({place}, _rank, _superseded)
        SELECT {place}, _rank, 1
        FROM (SELECT * FROM ({entries(fact, table, condition, narrow)}) {losing})
        WHERE NOT _deleted""",
    ]
