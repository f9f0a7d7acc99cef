"""Takes rows out of a fact or a dimension, and brings back the versions they had displaced."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.model import Batch
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED
from tallystream.batch.staging import array_of
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name, numbers
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.plans import DIMENSION_GAP, RoutePlan
from tallystream.ingest.classifier import Classifier
from tallystream.sources.retained import Block, RetainedMessages, block_messages
from tallystream.storage.database import Database
from tallystream.storage.dimension_retraction import DimensionRetraction
from tallystream.storage.facts import messages_with_rows
from tallystream.storage.key_index import index_name
from tallystream.storage.ledger import BLOCK_BITS, outcome_entries
from tallystream.storage.marks import LastMessage
from tallystream.storage.positions import index_in
from tallystream.storage.retraction import Retraction
from tallystream.storage.row_writer import RowWriter


def take_back(
    db: Database,
    fact: str,
    condition: str,
    *,
    leaving: Sequence[pa.Table] = (),
    stream: str = "",
    last_messages: Sequence[LastMessage] = (),
    purge: bool = False,
) -> None:
    """Retracts the rows that meet a condition. If it is interrupted, call it again.

    `leaving` has the positions of messages that must not come back although the ledger still gives
    them a row. The other arguments are those of `Retraction`.
    """
    retraction = Retraction(db, fact, stream, last_messages, purge=purge)
    retracted = retraction.retract(condition)
    if len(retracted.key_hashes):
        for plan in db.plans.values():
            for route in (route for route in plan.routes if route.target == fact):
                _restore(db, plan.name, route, retracted.key_hashes, leaving)
    retraction.finish(retracted)


def take_back_from_dimension(
    db: Database,
    dimension: str,
    condition: str,
    *,
    leaving: Sequence[pa.Table] = (),
    purge: bool = False,
) -> None:
    """Like `take_back`, for a dimension that a stream feeds."""
    retraction = DimensionRetraction(db, dimension, purge=purge)
    retracted = retraction.retract(condition)
    if len(retracted.key_hashes):
        for plan in db.plans.values():
            for feed in (feed for feed in plan.feeds if feed.target == dimension):
                _restore(db, plan.name, feed, retracted.key_hashes, leaving)
    retraction.finish(retracted)


def _restore(
    db: Database, stream: str, route: RoutePlan, hashes: np.ndarray, leaving: Sequence[pa.Table]
) -> None:
    """Writes again the route's displaced messages that have these keys, as far as they are held."""
    if route in db.plans[stream].feeds:
        dimension = db.layout.dimensions[route.target]
        key = route.columns[dimension.key]
        deleted = f"CAST(_deleted_key, {literal(sql_type(dimension.columns[dimension.key]))})"
    else:
        key = deleted = ", ".join(route.columns[c] for c in db.layout.facts[route.target].key)
    with Classifier(db, stream) as classifier:
        writer = RowWriter(db, classifier.engine)
        wanted = partial(_with_keys, classifier.engine, route=route, hashes=hashes)
        for batch in _displaced(db, stream, route, leaving):
            for classified in classifier.classify_in_parts(batch):
                own = ClassifiedBatch(
                    classified.batch,
                    outputs=wanted(classified.outputs, key=key),
                    feeds=wanted(classified.feeds, key=key),
                    deletions=wanted(classified.deletions, key=deleted),
                )
                with classifier.redact_errors():
                    writer.write(own)


def _with_keys(
    engine: Engine, outputs: list[Output], route: RoutePlan, key: str, hashes: np.ndarray
) -> list[Output]:
    """The route's outputs, narrowed to the rows whose `key` has one of these hashes."""
    narrowed = []
    for output in (output for output in outputs if output.route.id == route.id):
        select = f"SELECT * FROM ({output.select}) WHERE sipHash64({key}) IN {numbers(hashes)}"
        rows = engine.query(f"SELECT groupArray(_row) AS rows FROM ({select})")
        narrowed.append(Output(route, select, array_of(rows, "rows")))
    return narrowed


def _displaced(
    db: Database, stream: str, route: RoutePlan, leaving: Sequence[pa.Table]
) -> Iterator[Batch]:
    """The messages that the route took, and whose rows the fact's tables lack, even in part."""
    retained = RetainedMessages(db, stream, kafka=True)
    for block, offsets in _without_rows(db, stream, route):
        if retained.has_any(block):
            messages = block_messages(db, stream, block)
            messages = messages.filter(np.isin(messages["offset"].to_numpy(), offsets))
            outcomes = messages["outcome"].to_numpy()
            is_gap = (outcomes == REJECTED) & pc.equal(messages["label"], DIMENSION_GAP).to_numpy()
            kept = np.isin(outcomes, (ACCEPTED, PARKED)) | is_gap
            for positions in leaving:
                kept &= index_in(messages, positions) < 0
            yield from retained.batches(block, messages.filter(kept))


def _without_rows(
    db: Database, stream: str, route: RoutePlan
) -> Iterator[tuple[Block, np.ndarray]]:
    if route in db.plans[stream].feeds:
        stored = name(db.dimension_table(route.target))
    else:
        table, own = db.fact_table(route.target), f"_route = {literal(route.name)}"
        table = index_name(table) if db.layout.facts[route.target].indexed else table
        stored = f"{name(table)} WHERE {own}"
        stored = f"({messages_with_rows(stored)})" if route.elements else stored
    found = db.store.query(f"""
        SELECT source, partition, block, bitmapToArray(bitmapAndnot(taken, stored)) AS lows
        FROM (
            SELECT source, partition, block, groupBitmapMergeState(offsets) AS taken
            FROM {outcome_entries(stream)} AND has(splitByChar(',', label), {literal(route.id)})
            GROUP BY ALL) AS ledger
        LEFT JOIN (
            SELECT _source AS source, _partition AS partition,
                bitShiftRight(_offset, {BLOCK_BITS}) AS block,
                groupBitmapState(toUInt32(bitAnd(_offset, {2**BLOCK_BITS - 1}))) AS stored
            FROM {stored} GROUP BY ALL) AS fact
        USING (source, partition, block)
        WHERE notEmpty(lows)""")
    for index, row in enumerate(found.drop_columns("lows").to_pylist() if found else []):
        lows = array_of(found.slice(index, 1), "lows").astype(np.int64)
        yield (row["source"], row["partition"], row["block"]), lows + (row["block"] << BLOCK_BITS)
