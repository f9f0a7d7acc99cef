"""A batch that is being stored, with the state that a retry of it needs."""

import secrets
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.ingest.release import ParkedRetry
from tallystream.storage.ledger import LedgerState


@dataclass
class PendingBatch:
    batch: Batch
    arrived: bool
    """False for messages that are processed again: by `replay`, a repair or a release."""
    before: LedgerState | None = None
    """As the first attempt found it, so that a retry is not taken for a redelivery."""
    parked: ParkedRetry | None = None
    """For messages that are released from parking."""
    raw_write: Future[None] | None = None
    replaces: bool = False
    """Whether its text replaces that of a half-written line."""
    attempts: int = 0
    id: int = field(default_factory=lambda: secrets.randbits(63))
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    halves: list["PendingBatch"] = field(default_factory=list)
    """Of a batch that is too large as a whole, the halves that are still to be stored."""
    stored: Report = field(default_factory=Report)
    """The counts of the halves that are stored."""

    def split(self) -> None:
        assert self.before
        if self.raw_write:
            self.raw_write.result()
        first = np.arange(len(self.batch)) < len(self.batch) // 2
        self.halves = [
            PendingBatch(
                self.batch.take(np.flatnonzero(half)),
                self.arrived,
                self.before.take(half),
                raw_write=self.raw_write,
                replaces=self.replaces,
                # An attempt that finds its batch too large has written no row.
                attempts=self.attempts - 1,
            )
            for half in (first, ~first)
        ]
