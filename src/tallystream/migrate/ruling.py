"""Decides what a new classified changes, for messages that already have an outcome and rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Wait
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED
from tallystream.compiler.plans import DIMENSION_GAP, Fault
from tallystream.migrate.create import targets
from tallystream.migrate.work import Work

Masks = dict[str, np.ndarray]
"""Some of a batch's messages for each route, by its id."""


@dataclass
class Tally:
    """What judging a stream anew has found."""

    judged: int = 0
    withdrawn: int = 0
    rejected: Counter[Fault] = field(default_factory=Counter)
    """Messages that had rows, or were parked, and are now rejected."""
    unskipped: int = 0
    """Skipped messages that are now rejected."""
    revived: int = 0
    """Rejects that now pass."""
    stranded: Counter[str] = field(default_factory=Counter)
    """Rows that leave to wait for a row of a dimension, by its name."""
    parked: int = 0
    failed: int = 0
    """Messages that cannot be redone, because they would now be rejected or parked."""
    taken: Counter[str] = field(default_factory=Counter)
    """Messages that give a row, by route id."""
    had: Counter[str] = field(default_factory=Counter)
    """Messages that had given a row, by route id."""
    spreads: bool = False
    """Whether rows must come to or leave a target that gets no new table."""


def named(labels: pa.ChunkedArray, route: str) -> np.ndarray:
    """Which of the ledger's labels list a route."""
    listed = pc.binary_join_element_wise("", labels, "", ",")
    found: np.ndarray = pc.match_substring(listed, f",{route},").to_numpy()
    return found


def listing(masks: Mapping[str, np.ndarray], size: int) -> pa.Array:
    """For each message, the ledger's label that lists its routes."""
    parts = [pc.if_else(mask, f"{route},", "") for route, mask in masks.items()]
    return pc.utf8_rtrim(pc.binary_join_element_wise(pa.repeat("", size), *parts, ""), ",")


class Ruling:
    """`before` has the ledger's entry for each of the classified's messages."""

    def __init__(self, work: Work, classified: ClassifiedBatch, before: pa.Table) -> None:
        self._work, self._classified, self._before = work, classified, before
        stream = classified.batch.stream
        self._plan = work.after.plans[stream]
        self._follows = stream in work.changed
        self._renewed = {route for routes in work.renewed.values() for route in routes}
        self._old = before["outcome"].to_numpy()
        was_rejected = self._old == REJECTED
        self._gap = was_rejected & pc.equal(before["label"], DIMENSION_GAP).to_numpy()
        self._rowless = was_rejected & ~self._gap
        self._fails = classified.outcomes == REJECTED

        routes = [
            route
            for own in targets(work.after.project).values()
            for route, source in own.items()
            if source == stream
        ]
        listed = np.isin(self._old, (ACCEPTED, PARKED))
        self._had = {
            route: named(before["label"], route) & listed & (work.gone.get(route) != stream)
            for route in routes
        }
        self._gives = {route: self._mask([]) for route in routes}
        for output in (*classified.outputs, *classified.feeds, *classified.deletions):
            self._gives[output.route.id][output.rows] = True
        self._waiting = {route: self._mask([]) for route in routes}
        for row, waits in classified.waits.items():
            for wait in waits:
                self._waiting[wait.route][row] = True

        self.redone: Masks = {}
        """The messages whose rows are written anew."""
        self.gone: Masks = {}
        """The messages whose rows leave."""
        for route in self._renewed.intersection(routes):
            self.redone[route], self.gone[route] = self._rows(route)
        self.waits = self._waits()

    def _mask(self, rows: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self._old), bool)
        mask[list(rows)] = True
        return mask

    def _rows(self, route: str) -> tuple[np.ndarray, np.ndarray]:
        """Only a changed stream may reject or park a message and take its rows away."""
        work, gives, waiting = self._work, self._gives[route], self._waiting[route]
        redone = gives if self._follows else gives & ~self._rowless
        gone = self._fails if self._follows else self._rowless
        if work.load_id is not None:
            return redone & (self._had[route] | (self._old != SKIPPED)), gone
        if any(route == it.id for it in (*self._plan.routes, *self._plan.feeds)):
            if route not in work.steady:
                gone = gone | ~gives
            elif work.period:
                gone = gone | ~(gives | waiting | self._fails)
        return redone, gone

    def _waits(self) -> dict[int, list[Wait]]:
        """The messages that are to be parked, and for what."""
        if not self._follows:
            return {}
        done = np.isin(self._old, (ACCEPTED, SKIPPED))
        waits = {
            row: [wait for wait in own if not (done[row] and wait.route in self._work.steady)]
            for row, own in self._classified.waits.items()
            if not self._gap[row]
        }
        # A row whose dimension has come, for a table that stays, is left to the next release.
        for route in self._plan.routes:
            if route.id not in self._renewed and route.dimensions:
                owed = (self._old == PARKED) & self._gives[route.id] & ~self._had[route.id]
                for row in np.flatnonzero(owed).tolist():
                    waits.setdefault(row, []).append(Wait(route.id, min(route.dimensions), ""))
        return {row: own for row, own in waits.items() if own}

    def entries(self, stand: Callable[[str, np.ndarray, np.ndarray], np.ndarray]) -> pa.Table:
        """The ledger's entries from now on, with `moved` for those that are to be written.

        `stand` is given a route, the messages that had a row, and those whose row leaves. It
        returns those that have one in the end.
        """
        old, classified = self._old, self._classified
        has = dict(self._had)
        if self._work.load_id is None:
            has |= {r: stand(r, has[r], self.gone[r]) for r in self.redone}
        rows = np.logical_or.reduce([self._mask([]), *has.values()])
        taken = rows | ((old == ACCEPTED) & (classified.outcomes != SKIPPED))
        outcomes = np.where(taken, ACCEPTED, SKIPPED)
        outcomes[list(self.waits)] = PARKED
        if self._follows:
            whole = self._renewed >= self._had.keys()
            stays = self._gap & ~self._fails & ((classified.outcomes == PARKED) | (not whole))
            outcomes[self._fails | stays] = REJECTED
        else:
            outcomes = np.where(np.isin(old, (PARKED, REJECTED)), old, outcomes)
            stays = self._fails | (old == REJECTED) | (self._work.load_id is not None)
            outcomes = np.where(stays, old, outcomes)
        stays |= (old == SKIPPED) & (outcomes == SKIPPED)
        labels = pc.if_else(
            np.isin(outcomes, (ACCEPTED, PARKED)), listing(has, len(old)), classified.labels()
        )
        labels = pc.if_else(stays, self._before["label"], labels)
        moved = (outcomes != old) | pc.not_equal(labels, self._before["label"]).to_numpy()
        entries = self._before.drop_columns(["outcome", "label"])
        for column, values in (
            ("outcome", outcomes),
            ("label", labels),
            ("moved", moved | self._mask(self.waits)),
        ):
            entries = entries.append_column(
                column, pa.array(values) if isinstance(values, np.ndarray) else values
            )
        return entries

    def count(self, tally: Tally) -> None:
        old, classified = self._old, self._classified
        tally.judged += len(old)
        tally.taken.update({route: int(mask.sum()) for route, mask in self.redone.items()})
        tally.had.update(
            {r: int((self._had[r] & (self.redone[r] | self.gone[r])).sum()) for r in self.redone}
        )
        if not self._follows:
            stuck = np.logical_or.reduce([self._fails, *(self._waiting[r] for r in self.redone)])
            tally.failed += int((stuck & (old == ACCEPTED)).sum())
            return
        rejected = self._fails & (np.isin(old, (ACCEPTED, PARKED)) | self._gap)
        revived = self._rowless & np.isin(classified.outcomes, (ACCEPTED, PARKED))
        tally.rejected.update(classified.faults[row] for row in np.flatnonzero(rejected).tolist())
        tally.unskipped += int((self._fails & (old == SKIPPED)).sum())
        tally.revived += int(revived.sum())
        tally.parked += int((self._mask(self.waits) & (old != PARKED)).sum())
        tally.stranded.update(
            wait.dimension
            for row, waits in self.waits.items()
            for wait in waits
            if self._had[wait.route][row] and wait.route in self.gone and self.gone[wait.route][row]
        )
        whole = self._renewed >= self._had.keys()
        tally.spreads |= not whole and bool((rejected | revived).any())
