"""What the batch path does about erased people, beside what its classifier does."""

import numpy as np

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import PARKED_VALUES, Batch
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.erasure.finding import Findings, find
from tallystream.ingest.erasure.removal import remove, was_stored
from tallystream.ingest.erasure_screen import without_text
from tallystream.storage.database import Database
from tallystream.storage.erasures import read_erasures
from tallystream.storage.ledger import LedgerState


class ErasureGuard:
    """For one pipeline. `begin` and `end` enclose each batch."""

    def __init__(self, db: Database, classifier: Classifier) -> None:
        self._db, self._classifier = db, classifier
        self._version = 0
        self._findings = Findings()
        self._redelivered = np.zeros(0, np.int64)

    def begin(self, batch: Batch, is_new: np.ndarray) -> bool:
        """Whether anyone is erased, so that raw has to wait until the batch is classified."""
        self._version, self._findings = self._classifier.screen.refresh(), Findings()
        again, done, withheld = np.flatnonzero(~is_new), 0, [np.zeros(0, np.int64)]
        if self._version and len(again):
            for classified in self._classifier.classify_in_parts(batch.take(again)):
                self._findings.add(classified)
                withheld.append(again[done + classified.withheld])
                done += len(classified.batch)
        self._redelivered = np.concatenate(withheld)
        return bool(self._version)

    def for_raw(self, batch: Batch, is_new: np.ndarray, classified: ClassifiedBatch) -> Batch:
        new = np.flatnonzero(is_new)[classified.withheld]
        return without_text(batch, np.concatenate([new, self._redelivered]))

    def end(self, classified: ClassifiedBatch, before: LedgerState, batch: Batch) -> None:
        """Removes what this batch or an earlier attempt at it has stored of erased people.

        An erasure whose receipt comes after this check finds all that the batch has written.
        """
        findings, stream = self._findings, batch.stream
        findings.add(classified)
        had_rows = any(np.isin(before.outcomes[classified.erased], (ACCEPTED, PARKED, REJECTED)))
        if self._classifier.screen.refresh() != self._version:
            if PARKED_VALUES in batch.rows["encoding"].unique().to_pylist():
                # Parked values are no message, so only the stored rows show whose they were.
                findings = find(self._db, read_erasures(self._db.store))
            else:
                for again in self._classifier.classify_in_parts(batch):
                    findings.add(again)
            had_rows = any(map(len, [*findings.erased[stream], *findings.withheld[stream]]))
        if had_rows or (self._version and was_stored(self._db, findings, stream)):
            remove(self._db, read_erasures(self._db.store), findings)
