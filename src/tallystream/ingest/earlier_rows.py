"""Takes back the rows that a batch's messages have from before, and must not keep.

A message has such rows if it was parked for another fact, if an attempt to store it has crashed,
or if it is a line that was half written. A row that is about to be written again stays.
"""

import re

import numpy as np
import pyarrow as pa

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.outcomes import REJECTED
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import among_numbers, literal, name
from tallystream.compiler.plans import DIMENSION_GAP, RULE_FAILED, RoutePlan
from tallystream.ingest.pending import PendingBatch
from tallystream.ingest.take_back import take_back, take_back_from_dimension
from tallystream.storage.database import Database
from tallystream.storage.facts import row_hash
from tallystream.storage.key_index import index_name, place_columns
from tallystream.storage.ledger_notes import note_started
from tallystream.storage.marks import last_messages
from tallystream.storage.positions import index_in, rows_at
from tallystream.storage.raw import delivered_twice
from tallystream.storage.rejects import RejectsTable
from tallystream.storage.retraction import is_unfinished
from tallystream.storage.row_writer import fact_rows


class EarlierRows:
    """For one stream. `engine` is the classifier's."""

    def __init__(self, db: Database, stream: str, engine: Engine, rejects: RejectsTable) -> None:
        self._db = db
        self._stream = stream
        self._engine = engine
        self._rejects = rejects
        self._plan = db.plans[stream]
        self._looks_up = any(route.late for route in self._plan.routes)
        self._lookups_decide = any(_lookups_decide(db, route) for route in self._plan.routes)

    def take_back(
        self, pending: PendingBatch, classified: ClassifiedBatch, revisions: np.ndarray
    ) -> None:
        """`revisions` are those that the ledger will give the messages."""
        if pending.parked:
            redone, rejected = self._on_release(pending, classified, revisions)
        else:
            suspects = self._suspects(pending, classified)
            redone = {route.id: suspects for route in (*self._plan.routes, *self._plan.feeds)}
            rejected = suspects & ((classified.outcomes == REJECTED) | pending.replaces)
        none = np.zeros_like(rejected)
        kept = {} if pending.replaces else {it.route.id: it for it in classified.outputs}
        # A route that is switched off still has its rows.
        for fact, declared in self._db.project.facts.items():
            messages = {
                own: rejected | redone.get(f"{fact}.{own}", none)
                for own, route in declared.routes.items()
                if (route.stream or own) == self._stream
            }
            if any(chosen.any() for chosen in messages.values()):
                self._from_fact(fact, classified.batch.rows, messages, kept, revisions)
        for feed in self._plan.feeds:
            if (chosen := rejected | redone.get(feed.id, none)).any():
                self._from_dimension(feed, classified, chosen, rejected)

    def _suspects(self, pending: PendingBatch, classified: ClassifiedBatch) -> np.ndarray:
        """The messages that may have rows other than those that they give now."""
        every = np.ones(len(classified.batch), bool)
        if pending.replaces or not pending.arrived:
            return every
        # Any lookup can turn a message that was accepted into one that is parked or rejected.
        may_differ = every & self._lookups_decide
        may_differ[[*classified.waits, *classified.faults]] = self._looks_up
        if not may_differ.any() or pending.attempts > 1:
            return may_differ
        rows = classified.batch.rows
        twice = delivered_twice(self._db.store, self._stream, rows.filter(may_differ))
        return may_differ & (index_in(rows, twice) >= 0) if twice else ~every

    def _on_release(
        self, pending: PendingBatch, classified: ClassifiedBatch, revisions: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The messages that each route does again after a crash, and those that leave all facts."""
        assert pending.parked
        retry, rows = pending.parked, classified.batch.rows
        rejected, writes = np.zeros((2, len(rows)), bool)
        rejected[[row for row, it in classified.faults.items() if it.kind != DIMENSION_GAP]] = True
        for output in classified.outputs:
            writes[output.rows] = True
        if (writes := writes | rejected).any():
            started = rows.filter(writes), revisions[writes]
            note_started(self._db.ledger, self._stream, *started, self._engine)
        if rejected.any():
            # A release does not write the other facts' rows again. So once these may be gone, the
            # message has to stay rejected, and the next attempt finds that in `_rejects`.
            self._rejects.write(classified, revisions)
        redone = {
            route: retry.interrupted & np.isin(np.arange(len(rows)), waiting)
            for route, waiting in retry.waiting.items()
        }
        return redone, rejected

    def _from_fact(
        self,
        fact: str,
        rows: pa.Table,
        messages: dict[str, np.ndarray],
        kept: dict[str, Output],
        revisions: np.ndarray,
    ) -> None:
        """`messages` go by the route's name. Of their rows, only those of `kept` stay."""
        db, layout, table = self._db, self._db.layout.facts[fact], self._db.fact_table(fact)
        stale, leaving = [], []
        for route, chosen in messages.items():
            if not chosen.any():
                continue
            own = f"_route = {literal(route)} AND {rows_at(rows.filter(chosen))}"
            found = db.store.query(f"""
                SELECT DISTINCT {row_hash(layout)} AS _hash
                FROM {name(index_name(table) if layout.indexed else table)}
                WHERE {own}""")
            if found and (output := kept.get(f"{fact}.{route}")):
                new = f"SELECT {row_hash(layout)} AS _hash FROM ({fact_rows(db, output)[1]})"
                found = _without(found, self._engine.query(new))
            if found:
                is_stale = among_numbers(row_hash(layout), found["_hash"].to_numpy())
                stale.append(f"({own} AND {is_stale})")
            leaving.append(rows.filter(chosen))
        if stale or is_unfinished(db.store, table):
            last = last_messages(rows, revisions)
            condition = " OR ".join(stale) or "false"
            take_back(db, fact, condition, leaving=leaving, stream=self._stream, last_messages=last)

    def _from_dimension(
        self, feed: RoutePlan, classified: ClassifiedBatch, chosen: np.ndarray, changed: np.ndarray
    ) -> None:
        """A feed looks nothing up, so a message that it takes gives the same row as before."""
        chosen = chosen.copy()
        for output in (*classified.feeds, *classified.deletions):
            if output.route.id == feed.id:
                chosen[output.rows] &= changed[output.rows]
        if chosen.any():
            leaving = classified.batch.rows.filter(chosen)
            take_back_from_dimension(self._db, feed.target, rows_at(leaving), leaving=[leaving])


def _without(found: pa.Table, others: pa.Table) -> pa.Table:
    if not others:
        return found
    return found.filter(~np.isin(found["_hash"].to_numpy(), others["_hash"].to_numpy()))


def _lookups_decide(db: Database, route: RoutePlan) -> bool:
    """Whether a lookup gives a row's time, key or version, or takes part in `where` or a check."""
    fact = db.layout.facts[route.target]
    placing = [route.columns.get(column, "") for column in (*place_columns(fact), *fact.version)]
    return any(
        stage.keep != "true"
        or any(fault.kind == RULE_FAILED for _, fault in stage.faults)
        or any(re.search(rf"\b{alias}\b", sql) for alias in stage.columns for sql in placing)
        for stage in route.late
        if not stage.dimension
    )
