"""Removes single elements of messages, where a list holds the events of several people."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.quoting import among_numbers, name, names, one_of
from tallystream.compiler.elements import MAX_ELEMENTS
from tallystream.compiler.plans import ELEMENTS, INDEX
from tallystream.ingest.take_back import take_back
from tallystream.storage import key_index
from tallystream.storage.database import Database
from tallystream.storage.expired import record_expired
from tallystream.storage.positions import POSITION, by_partition

_STEP = MAX_ELEMENTS + 1
"""It leaves a gap for the place -1 of a deleting row."""
_AT_ONCE = 1_000_000


def numbered(positions: pa.Table, places: np.ndarray) -> pa.Table:
    """Elements as a table of positions, in which the offset also holds the place in the list."""
    offsets = positions["offset"].to_numpy() * _STEP + places
    return positions.select(POSITION[:2]).append_column("offset", pa.array(offsets))


def conditions(db: Database, stream: str, each: str, found: pa.Table) -> Iterator[tuple[str, str]]:
    """Each fact that has rows for a list's elements, with a condition for some `numbered` ones."""
    routes = [(f, own) for f, own, route in db.project.routes(stream) if route.each == each]
    for first in range(0, len(found), _AT_ONCE):
        some = found.slice(first, _AT_ONCE)
        number, wanted = f"(_offset * {_STEP} + {INDEX})", some["offset"].to_numpy()
        places = " OR ".join(
            f"(_source = {s} AND _partition = {p} AND {among_numbers(number, wanted[rows])})"
            for s, p, rows in by_partition(some)
        )
        for fact in dict(routes):
            yield fact, f"_route IN {one_of(r for f, r in routes if f == fact)} AND ({places})"


def remove_elements(db: Database, fact_name: str, condition: str) -> None:
    """The messages stay accepted, so an audit is told that they have lost rows for good."""
    fact, table = db.layout.facts[fact_name], db.fact_table(fact_name)
    stored = name(key_index.index_name(table) if fact.indexed else table)
    record_expired(db.store, fact_name, f"{stored} WHERE {condition}")
    if fact.replacing:
        # The version stays, even with no element left, so that the one before does not come back.
        keys = f"_key_hash IN (SELECT _key_hash FROM {stored} WHERE {condition})"
        columns = names(dict.fromkeys([*fact.key, *fact.version, *ORIGIN, "_route", "_rank"]))
        db.store.execute(
            f"""INSERT INTO {stored} ({columns}, _deleted, {INDEX}, {ELEMENTS})
            SELECT {columns}, true, -1, 0
            FROM ({key_index.winners(fact, table, keys)}) WHERE {condition}"""
        )
    take_back(db, fact_name, condition)
