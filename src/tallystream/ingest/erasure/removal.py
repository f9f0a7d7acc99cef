"""Removes what has been found of erased people. Any step can be repeated.

The ledger is written first, and rows are then removed by what it says. So a second run completes
an interrupted one, although the rows or the text that showed whose a message was may be gone.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch import outcomes
from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.parts import merge_fully, remove_deleted_rows
from tallystream.clickhouse.quoting import literal, name, one_of
from tallystream.ingest.erasure import elements
from tallystream.ingest.erasure.finding import Findings, distinct
from tallystream.ingest.take_back import take_back, take_back_from_dimension
from tallystream.ingest.text_search import TextSearch
from tallystream.rollups.definitions import rollups
from tallystream.rollups.rollup import UNSETTLED
from tallystream.rollups.settle import Settler
from tallystream.sources.retained import messages_at
from tallystream.storage import erased_text
from tallystream.storage.database import Database
from tallystream.storage.erased_text import HAS_TEXT, at_positions, mask
from tallystream.storage.erasures import ERASED, ErasedPeople
from tallystream.storage.ledger import BLOCK_BITS, outcome_entries
from tallystream.storage.marks import versions
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import POSITION
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

_REVISION_STEP = 2
"""It is not 1, as a worker may still write that revision."""


@dataclass
class Counts:
    messages: int = 0
    """Those that become skipped."""
    texts: int = 0
    """Other messages, which keep their outcome and lose their text."""
    rows: Counter[str] = field(default_factory=Counter)
    """The rows that reads show, by `fact NAME` or `dimension NAME`."""


def count(db: Database, findings: Findings) -> Counts:
    counts = Counts()
    for stream in db.plans:
        erased = distinct(findings.erased[stream])
        counts.messages += len(erased)
        counts.texts += len(distinct([erased, *findings.withheld[stream]])) - len(erased)
        for places in at_positions(erased, "_"):
            for fact, routes in _facts(db, stream).items():
                rows = f"{name(db.fact_table(fact))} FINAL WHERE {routes} AND {places}"
                counts.rows[f"fact {fact}"] += _count(db, rows)
            for feed in db.plans[stream].feeds:
                rows = f"{name(db.dimension_table(feed.target))} FINAL WHERE NOT _deleted"
                counts.rows[f"dimension {feed.target}"] += _count(db, f"{rows} AND {places}")
        others = every(*(f"NOT ({places})" for places in at_positions(erased, "_")))
        for fact, condition in _elements(db, stream, findings):
            rows = f"{name(db.fact_table(fact))} FINAL WHERE {condition} AND {others}"
            counts.rows[f"fact {fact}"] += _count(db, rows)
    return counts


def remove(db: Database, erased: ErasedPeople, findings: Findings) -> None:
    """On return, the tables' files hold nothing of what was found."""
    streams = [stream for stream in db.plans if stream in findings.erased]
    for stream in streams:
        _skip_in_ledger(db, stream, findings)
        erased_text.relabel_skips(db.store, stream, erased, findings.labels.get(stream, ()))
    for stream in streams:
        gone = distinct([*findings.erased[stream], *_erased_in_ledger(db, stream)])
        _remove_rows(db, stream, gone)
        for fact, condition in _elements(db, stream, findings):
            elements.remove_elements(db, fact, condition)
        withheld = distinct([gone, *findings.withheld[stream]])
        own = f"stream = {literal(stream)}"
        for places in at_positions(gone):
            mask(db.store, REJECTS.name, f"{own} AND {places}")
        for places in at_positions(withheld):
            mask(db.store, PARKED.name, f"{own} AND {places} AND {HAS_TEXT}")
        erased_text.withhold_text(db.store, stream, withheld)
    paths = erased_text.drift_paths(db.store)
    found = TextSearch(erased, certain=False).find([path.encode() for path in paths])
    erased_text.remove_drift_examples(db.store, erased, [paths[index] for index, *_ in found])
    _replace_rollup_rows(db)
    remove_deleted_rows(db.store, sorted(db.store.tables()))


def was_stored(db: Database, findings: Findings, stream: str) -> bool:
    """Whether raw shows another attempt at a message that a worker has just withheld."""
    return any(
        db.store.rows(f"""
            SELECT 1 FROM {RAW.name} WHERE stream = {literal(stream)} AND {places}
            GROUP BY source, partition, offset
            HAVING max({HAS_TEXT}) OR countIf(NOT redelivered) > 1 LIMIT 1""")
        for places in at_positions(distinct(findings.withheld[stream]))
    )


def _facts(db: Database, stream: str) -> dict[str, str]:
    """The facts that a stream feeds, each with the condition for the stream's rows."""
    routes = [(fact, route) for fact, route, _ in db.project.routes(stream)]
    return {f: f"_route IN {one_of(r for own, r in routes if own == f)}" for f, _ in routes}


def _elements(db: Database, stream: str, findings: Findings) -> Iterator[tuple[str, str]]:
    """Facts, each with a condition for the rows of some erased elements."""
    for (own, each), found in findings.elements.items():
        if own == stream:
            yield from elements.conditions(db, stream, each, distinct(found))


def _count(db: Database, rows: str) -> int:
    return int(db.store.rows(f"SELECT count() AS n FROM {rows}")[0]["n"])


def _skip_in_ledger(db: Database, stream: str, findings: Findings) -> None:
    # A message that is parked cannot wait without its text.
    withheld = distinct(findings.withheld[stream])
    parked = db.ledger.states(stream, withheld).outcomes == outcomes.PARKED
    positions = distinct([*findings.erased[stream], withheld.filter(parked)])
    with db.store.engine() as engine:
        for messages in messages_at(db, stream, positions):
            stays = pc.equal(messages["outcome"], outcomes.WITHDRAWN)
            messages = messages.filter(pc.invert(pc.or_(stays, _is_erased(messages))))
            entries = {column: messages[column] for column in (*POSITION, "load_id")}
            entries |= {
                "revision": pc.add(messages["revision"], _REVISION_STEP),
                "outcome": pa.repeat(outcomes.SKIPPED, len(messages)),
                "label": pa.repeat(ERASED, len(messages)),
            }
            db.ledger.write(stream, pa.table(entries), (), engine)


def _is_erased(messages: pa.Table) -> pa.ChunkedArray:
    return pc.equal(messages["label"], ERASED)


def _erased_in_ledger(db: Database, stream: str) -> Iterator[pa.Table]:
    found = db.store.query(f"""
        SELECT source, partition, revision,
            bitShiftLeft(block, {BLOCK_BITS}) + toInt64(arrayJoin(bitmapToArray(offsets))) AS offset
        FROM {outcome_entries(stream)} AND entry = 'skipped' AND label = {literal(ERASED)}""")
    if found:
        state = db.ledger.states(stream, found)
        current = state.revisions == found["revision"].to_numpy()
        yield found.filter(current & (state.outcomes == outcomes.SKIPPED)).select(POSITION)


def _remove_rows(db: Database, stream: str, positions: pa.Table) -> None:
    for places in at_positions(positions, "_"):
        for fact, routes in _facts(db, stream).items():
            take_back(db, fact, f"{routes} AND {places}", leaving=[positions])
        for feed in db.plans[stream].feeds:
            take_back_from_dimension(db, feed.target, places, leaving=[positions])


def _replace_rollup_rows(db: Database) -> None:
    """No row is deleted, since a read may have chosen it already. Each gets a successor."""
    Settler(db).settle(everything=True)
    for fact in db.layout.facts.values():
        for rollup in rollups(db.layout, fact, db.fact_table(fact.name)):
            # Writes keep these from settling. At the old version, no new read uses the new row.
            stale = db.store.rows(f"""
                {rollup.states(versions(rollup.source))} HAVING _settled > 0 AND ({UNSETTLED})""")
            if stale:
                buckets = {row["_bucket"]: row["_settled"] for row in stale}
                db.store.execute(rollup.recompute(buckets))
            merge_fully(db.store, rollup.table_name)
