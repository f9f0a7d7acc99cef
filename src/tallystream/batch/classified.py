"""The outcomes and rows of a batch's messages, before anything is written."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallystream.batch.model import Batch
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED
from tallystream.batch.report import Report
from tallystream.compiler.plans import CLASSES, Fault, RoutePlan


class Wait(NamedTuple):
    route: str
    dimension: str
    key: str


@dataclass(frozen=True)
class Output:
    """The rows that one route gives."""

    route: RoutePlan
    select: str
    """Over the classifier's temporary tables, so valid until it classifies the next batch."""
    rows: np.ndarray
    """The message of each row. With `each`, a message can be listed several times."""


@dataclass
class ClassifiedBatch:
    """Messages are identified by their index in the batch."""

    batch: Batch
    faults: dict[int, Fault] = field(default_factory=dict)
    waits: dict[int, list[Wait]] = field(default_factory=dict)
    parked_values: dict[int, list[str]] = field(default_factory=dict)
    """For a private stream, members of the JSON object that is parked in place of a message."""
    outputs: list[Output] = field(default_factory=list)
    feeds: list[Output] = field(default_factory=list)
    deletions: list[Output] = field(default_factory=list)
    """Tombstones. Their select gives the dimension's key as `_deleted_key`."""
    earlier: dict[str, np.ndarray] = field(default_factory=dict)
    """On a release, the messages that each route took before, by the route's id."""
    empty: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The messages that a route accepts with no row, because their list is empty."""
    skips: dict[str, np.ndarray] = field(default_factory=dict)
    """The skipped messages of each label."""
    transcoded: list[Batch] = field(default_factory=list)
    """A sample of the messages of other encodings, as JSON."""
    before_lookups: list[tuple[str, str]] = field(default_factory=list)
    """Each route's id, and a select of the messages that reached its first lookup."""
    lists: dict[str, str] = field(default_factory=dict)
    """By the id of a route with `each`, a select of the messages whose list it has read."""
    elements: dict[str, str] = field(default_factory=dict)
    """The same for all of their elements, as they were decoded."""
    erased_elements: dict[str, np.ndarray] = field(default_factory=dict)
    """By `each`, pairs of a message and a place in its list: the elements of erased people."""
    erased: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The messages that are skipped because their person was erased."""
    withheld: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Those, and others that hold an erased value. `batch` has no text for them."""
    snapshots: list[str] = field(default_factory=list)
    failed_snapshots: list[str] = field(default_factory=list)
    """Those of which every message in the batch is rejected."""
    warnings: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)
    divisible: bool = False
    """Whether the caller can take the batch in halves, if its rows are too large together."""

    def reject(self, faults: dict[int, Fault]) -> None:
        """The first class that applies wins and, within a class, the first fault found."""
        for row, fault in faults.items():
            known = self.faults.get(row)
            if known is None or CLASSES.index(fault.kind) < CLASSES.index(known.kind):
                self.faults[row] = fault

    @cached_property
    def outcomes(self) -> np.ndarray:
        """Indexes into the ledger's OUTCOMES."""
        outcomes = np.full(len(self.batch), SKIPPED, np.int8)
        for _, rows in self._taken():
            outcomes[rows] = ACCEPTED
        outcomes[self.empty] = ACCEPTED
        outcomes[list(self.waits)] = PARKED
        outcomes[list(self.faults)] = REJECTED
        outcomes[self.erased] = SKIPPED
        return outcomes

    def _taken(self) -> list[tuple[str, np.ndarray]]:
        outputs = (*self.outputs, *self.feeds, *self.deletions)
        return [*self.earlier.items(), *((output.route.id, output.rows) for output in outputs)]

    def with_outcome(self, outcome: int) -> np.ndarray:
        return np.flatnonzero(self.outcomes == outcome)

    def labels(self) -> pa.Array:
        """For the ledger: a reject's class, a skip's value, or the routes that took a message."""
        labels, codes = [""], np.zeros(len(self.batch), np.int32)
        for route, rows in self._taken():
            known = codes[rows]
            extended = np.zeros(len(labels), np.int32)
            for code in np.flatnonzero(np.bincount(known)).tolist():
                extended[code] = len(labels)
                labels.append(f"{labels[code]},{route}".lstrip(","))
            codes[rows] = extended[known]
        codes[list(self.faults)] = [
            len(labels) + CLASSES.index(fault.kind) for fault in self.faults.values()
        ]
        labels += CLASSES
        for label, rows in self.skips.items():
            codes[rows] = len(labels)
            labels.append(label)
        return pa.array(labels).take(codes)

    def still_waiting(self) -> np.ndarray:
        """The messages that are parked, and give no row now."""
        waiting: np.ndarray = self.outcomes == PARKED
        for output in self.outputs:
            waiting[output.rows] = False
        return waiting

    def ledger_entries(self, revisions: np.ndarray, wanted: np.ndarray) -> pa.Table:
        entries = self.batch.rows.select(["source", "partition", "offset", "load_id"])
        entries = entries.append_column("label", self.labels())
        entries = entries.append_column("revision", pa.array(revisions))
        entries = entries.append_column("outcome", pa.array(self.outcomes))
        return entries if wanted.all() else entries.filter(wanted)

    def report(self) -> Report:
        counts = np.bincount(self.outcomes, minlength=SKIPPED + 1).tolist()
        routed: Counter[str] = Counter()
        for output in (*self.outputs, *self.feeds, *self.deletions):
            routed += Counter({output.route.id: len(output.rows)})
        return Report(
            delivered=len(self.batch),
            accepted=counts[ACCEPTED],
            skipped=counts[SKIPPED],
            rejected=counts[REJECTED],
            parked=counts[PARKED],
            written=routed.total(),
            routed=routed,
            skips=Counter({label: len(rows) for label, rows in self.skips.items()}),
            rejects=Counter(fault.kind for fault in self.faults.values()),
            misses=self.misses,
            warnings=self.warnings,
        )
