"""Finds and removes rows that should not be there."""

import numpy as np

from tallystream.audit.blocks import Block, Key
from tallystream.audit.findings import PartitionId
from tallystream.audit.targets import Target
from tallystream.batch.outcomes import ACCEPTED, PARKED, SKIPPED, UNKNOWN
from tallystream.batch.staging import array_of
from tallystream.clickhouse.quoting import among_numbers, literal, name
from tallystream.ingest.take_back import take_back, take_back_from_dimension
from tallystream.storage.database import Database
from tallystream.storage.ledger import BLOCK_BITS
from tallystream.storage.positions import rows_at


def not_taken(db: Database, target: Target, block: Block, offsets: np.ndarray) -> np.ndarray:
    """Those of some rows' offsets for which the ledger gives the route no row."""
    lows, route = offsets - block.base, target.route
    outcomes = block.outcomes[lows]
    allowed = np.isin(offsets, block.taken_by(route.id)) | (outcomes == UNKNOWN) | block.gaps[lows]
    # A release writes its rows before the ledger lists them.
    allowed |= (outcomes == PARKED) & bool(route.dimensions)
    # The first release of Tallystream did not list every route of a message that had been parked.
    waited = block.was_parked[lows] & np.isin(outcomes, (ACCEPTED, PARKED, SKIPPED))
    if (
        route.dimensions
        and sum(bool(it.dimensions) for it in db.plans[block.place.stream].routes) > 1
    ):
        allowed |= waited
    elif route.id in block.taken_when_parked:
        allowed |= waited & block.taken_when_parked[route.id][lows]
    unexplained: np.ndarray = offsets[~allowed]
    return unexplained


def doubled(
    db: Database, target: Target, readable: str, stored: dict[Key, np.ndarray]
) -> dict[Key, np.ndarray]:
    """The offsets that have two different rows. `stored` has some blocks' distinct offsets."""
    rows = f"{name(target.table)} WHERE {target.own} AND {readable}"
    place = f"(_source, _partition, bitShiftRight(_offset, {BLOCK_BITS}))"
    counts = db.store.rows(f"""
        SELECT _source, _partition, bitShiftRight(_offset, {BLOCK_BITS}) AS _block, count() AS _rows
        FROM {rows} GROUP BY _source, _partition, _block""")
    found = {}
    for row in counts:
        key = row["_source"], row["_partition"], row["_block"]
        if key in stored and row["_rows"] > len(stored[key]):
            offsets = db.store.query(f"""
                SELECT arraySort(groupArray(_offset)) AS offsets FROM (
                    SELECT _offset FROM {rows} AND {place} = {literal(key)}
                    GROUP BY {target.element}
                    HAVING min({target.row_hash}) != max({target.row_hash}))""")
            found[key] = np.intersect1d(array_of(offsets, "offsets"), stored[key])
    return found


def remove_rows(db: Database, target: Target, place: PartitionId, offsets: np.ndarray) -> None:
    positions = place.positions(offsets)
    remove = take_back if target.is_fact else take_back_from_dimension
    remove(db, target.route.target, f"{target.own} AND {rows_at(positions)}", leaving=[positions])


def remove_doubles(db: Database, target: Target, place: PartitionId, offsets: np.ndarray) -> None:
    """Keeps each message's row that arrived last: that of the retry, or of the completed line."""
    own = f"{target.own} AND {rows_at(place.positions(offsets))}"
    found = db.store.query(f"""
        SELECT groupArray(_kept) AS hashes FROM (
            SELECT argMax({target.row_hash}, (_arrived_at, {target.row_hash})) AS _kept
            FROM {name(target.table)} WHERE {own} GROUP BY {target.element})""")
    others = f"{own} AND NOT {among_numbers(target.row_hash, array_of(found, 'hashes'))}"
    (take_back if target.is_fact else take_back_from_dimension)(db, target.route.target, others)
