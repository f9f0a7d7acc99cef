"""Compares the new classification of messages with the outcomes and rows that they have."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Wait
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED
from tallystream.compiler.plans import DIMENSION_GAP, Fault
from tallystream.migrate.change import Change
from tallystream.migrate.create import route_streams

Masks = dict[str, np.ndarray]
"""Some of a batch's messages for each route, by its id."""


@dataclass
class MessageCounts:
    """What reprocessing a stream has found."""

    chosen: int = 0
    """For a rebuild of a range, the messages that can affect it."""
    reprocessed: int = 0
    withdrawn: int = 0
    rejected: Counter[Fault] = field(default_factory=Counter)
    """Messages that had rows, or were parked, and are now rejected."""
    skips_rejected: int = 0
    """Skipped messages that are now rejected."""
    now_passing: int = 0
    """Rejects that now pass."""
    rows_parked: Counter[str] = field(default_factory=Counter)
    """Rows that are removed because their message is now parked, by the dimension's name."""
    parked: int = 0
    failed: int = 0
    """Messages that cannot be redone, because they would now be rejected or parked."""
    taken: Counter[str] = field(default_factory=Counter)
    """Messages that give a row, by route id."""
    had: Counter[str] = field(default_factory=Counter)
    """Messages that had given a row, by route id."""
    snapshots: set[str] = field(default_factory=set)
    """Those of which a message passes."""
    needs_more_tables: bool = False
    """Whether rows must be added to or removed from a table that is not being rebuilt."""


def lists_route(labels: pa.ChunkedArray, route: str) -> np.ndarray:
    """Which of the ledger's labels list a route."""
    listed = pc.binary_join_element_wise("", labels, "", ",")
    found: np.ndarray = pc.match_substring(listed, f",{route},").to_numpy()
    return found


def route_labels(masks: Mapping[str, np.ndarray], size: int) -> pa.Array:
    """For each message, the ledger's label that lists its routes."""
    parts = [pc.if_else(mask, f"{route},", "") for route, mask in masks.items()]
    return pc.utf8_rtrim(pc.binary_join_element_wise(pa.repeat("", size), *parts, ""), ",")


def with_columns(table: pa.Table, **columns: pa.Array) -> pa.Table:
    """`table` with other values in some of its columns."""
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


class OutcomeChanges:
    """`before` has the ledger's entry for each message of the batch."""

    def __init__(self, change: Change, classified: ClassifiedBatch, before: pa.Table) -> None:
        self._change, self._classified, self._before = change, classified, before
        stream = classified.batch.stream
        self._plan = change.after.plans[stream]
        self._stream_changed = stream in change.changed
        self._rebuilt = {route for routes in change.rebuilt.values() for route in routes}
        self._old = before["outcome"].to_numpy()
        was_rejected = self._old == REJECTED
        self._gap = was_rejected & pc.equal(before["label"], DIMENSION_GAP).to_numpy()
        self._rejected_without_rows = was_rejected & ~self._gap
        self._fails = classified.outcomes == REJECTED

        routes = [r for r, own in route_streams(change.after.project).items() if own == stream]
        listed = np.isin(self._old, (ACCEPTED, PARKED))
        self.had = {
            route: lists_route(before["label"], route)
            & listed
            & (change.removed_routes.get(route) != stream)
            for route in routes
        }
        self._all_rebuilt = self._rebuilt >= self.had.keys()
        self._gives = {route: self._mask([]) for route in routes}
        for output in (*classified.outputs, *classified.feeds, *classified.deletions):
            self._gives[output.route.id][output.rows] = True
        self._waiting = {route: self._mask([]) for route in routes}
        for row, waits in classified.waits.items():
            for wait in waits:
                self._waiting[wait.route][row] = True

        self.redone: Masks = {}
        """The messages whose rows are written again."""
        self.gone: Masks = {}
        """The messages whose rows are removed."""
        for route in self._rebuilt.intersection(routes):
            self.redone[route], self.gone[route] = self._rows(route)
        self.waits = self._waits()

    def _mask(self, rows: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self._old), bool)
        mask[list(rows)] = True
        return mask

    def _rows(self, route: str) -> tuple[np.ndarray, np.ndarray]:
        """Only a changed stream may reject or park a message and take its rows away."""
        change, gives, waiting = self._change, self._gives[route], self._waiting[route]
        redone = gives if self._stream_changed else gives & ~self._rejected_without_rows
        gone = self._fails if self._stream_changed else self._rejected_without_rows
        if change.load_id is not None:
            return redone & (self.had[route] | (self._old != SKIPPED)), gone
        if any(route == it.id for it in (*self._plan.routes, *self._plan.feeds)):
            if route not in change.same_messages:
                gone = gone | ~gives
            elif change.period:
                gone = gone | ~(gives | waiting | self._fails)
        return redone, gone

    def _waits(self) -> dict[int, list[Wait]]:
        """The messages that are to be parked, and for what."""
        if not self._stream_changed:
            return {}
        done = np.isin(self._old, (ACCEPTED, SKIPPED))
        waits = {
            row: [
                wait for wait in own if not (done[row] and wait.route in self._change.same_messages)
            ]
            for row, own in self._classified.waits.items()
            if not self._gap[row]
        }
        # If its table is not rebuilt, a message whose dimension row has come stays parked for now.
        for route in self._plan.routes:
            if route.id not in self._rebuilt and route.dimensions:
                owed = (self._old == PARKED) & self._gives[route.id] & ~self.had[route.id]
                for row in np.flatnonzero(owed).tolist():
                    waits.setdefault(row, []).append(Wait(route.id, min(route.dimensions), ""))
        return {row: own for row, own in waits.items() if own}

    def entries(self, has_row: Callable[[str, np.ndarray, np.ndarray], np.ndarray]) -> pa.Table:
        """The ledger's entries from now on, with `moved` for those that are to be written.

        `has_row` is given a route, the messages that had a row, and those whose row is removed.
        It returns those that have one in the end.
        """
        old, classified = self._old, self._classified
        has = dict(self.had)
        if self._change.load_id is None:
            has |= {r: has_row(r, has[r], self.gone[r]) for r in self.redone}
        rows = np.logical_or.reduce([self._mask([]), *has.values()])
        taken = rows | ((old == ACCEPTED) & (classified.outcomes != SKIPPED))
        taken[classified.empty] = True
        outcomes = np.where(taken, ACCEPTED, SKIPPED)
        outcomes[list(self.waits)] = PARKED
        if self._stream_changed:
            stays = (
                self._gap
                & ~self._fails
                & ((classified.outcomes == PARKED) | (not self._all_rebuilt))
            )
            outcomes[self._fails | stays] = REJECTED
        else:
            outcomes = np.where(np.isin(old, (PARKED, REJECTED)), old, outcomes)
            stays = self._fails | (old == REJECTED) | (self._change.load_id is not None)
            outcomes = np.where(stays, old, outcomes)
        stays |= (old == SKIPPED) & (outcomes == SKIPPED)
        labels = pc.if_else(
            np.isin(outcomes, (ACCEPTED, PARKED)), route_labels(has, len(old)), classified.labels()
        )
        labels = pc.if_else(stays, self._before["label"], labels)
        moved = (outcomes != old) | pc.not_equal(labels, self._before["label"]).to_numpy()
        entries = with_columns(self._before, outcome=pa.array(outcomes), label=labels)
        return entries.append_column("moved", pa.array(moved | self._mask(self.waits)))

    def count(self, counts: MessageCounts) -> None:
        old, classified = self._old, self._classified
        counts.reprocessed += len(old)
        counts.taken.update({route: int(mask.sum()) for route, mask in self.redone.items()})
        counts.had.update(
            {r: int((self.had[r] & (self.redone[r] | self.gone[r])).sum()) for r in self.redone}
        )
        if not self._stream_changed:
            stuck = np.logical_or.reduce([self._fails, *(self._waiting[r] for r in self.redone)])
            counts.failed += int((stuck & (old == ACCEPTED)).sum())
            return
        rejected = self._fails & (np.isin(old, (ACCEPTED, PARKED)) | self._gap)
        now_passing = self._rejected_without_rows & np.isin(classified.outcomes, (ACCEPTED, PARKED))
        counts.rejected.update(classified.faults[row] for row in np.flatnonzero(rejected).tolist())
        counts.skips_rejected += int((self._fails & (old == SKIPPED)).sum())
        counts.now_passing += int(now_passing.sum())
        counts.parked += int((self._mask(self.waits) & (old != PARKED)).sum())
        counts.rows_parked.update(
            wait.dimension
            for row, waits in self.waits.items()
            for wait in waits
            if self.had[wait.route][row] and wait.route in self.gone and self.gone[wait.route][row]
        )
        counts.needs_more_tables |= not self._all_rebuilt and bool((rejected | now_passing).any())
