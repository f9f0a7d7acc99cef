"""The table `_expired`: the messages whose rows a fact's retention has dropped, or that
have lost some of their elements to an erasure.

The ledger still says that they gave a row. With this, an audit tells them from rows that are lost.
"""

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import LABEL
from tallystream.storage.ledger import BLOCK_BITS

EXPIRED = Table(
    "_expired",
    {
        "route": LABEL,
        "source": "UInt64",
        "partition": "Int32",
        "block": "Int64",
        "offsets": "AggregateFunction(groupBitmap, UInt32)",
    },
    order_by=["route", "source", "partition", "block"],
    engine="AggregatingMergeTree()",
    settings={"index_granularity": 64},
)


def record_expired(store: Store, fact: str, rows: str) -> None:
    """`rows` is what follows FROM."""
    store.execute(
        f"""INSERT INTO {EXPIRED.name}
        SELECT concat({literal(f"{fact}.")}, _route), _source, _partition,
            bitShiftRight(_offset, {BLOCK_BITS}),
            groupBitmapState(toUInt32(bitAnd(_offset, {2**BLOCK_BITS - 1})))
        FROM {rows} GROUP BY ALL""",
        UNLIMITED,
    )


def expired_positions(route: str, blocks: list[tuple[int, int, int]]) -> str:
    """Selects the `source`, `partition` and `offset` of a route's expired rows in some blocks."""
    return f"""
        SELECT source, partition,
            bitShiftLeft(block, {BLOCK_BITS}) + toInt64(arrayJoin(bitmapToArray(offsets))) AS offset
        FROM {EXPIRED.name}
        WHERE route = {literal(route)} AND (source, partition, block) IN {literal(blocks)}"""
