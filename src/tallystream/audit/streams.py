"""One stream's ledger against its facts, dimensions, rejects and parked messages."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from tallystream.audit.blocks import Block, Key, stored_offsets, walk
from tallystream.audit.extra_rows import doubled, not_taken
from tallystream.audit.findings import (
    DOUBLED,
    EXTRA,
    MISSING,
    UNRECORDED,
    UNVERIFIED,
    Finding,
    PartitionId,
    runs,
)
from tallystream.audit.offsets import Partitions, unrecorded
from tallystream.audit.parts import Parts
from tallystream.audit.retention import first_kept_reject, first_original
from tallystream.audit.second_look import wait_for_writers
from tallystream.audit.targets import RankedKey, Target, targets
from tallystream.batch import outcomes as ledger
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import literal
from tallystream.ingest.classifier import Classifier
from tallystream.sources import http
from tallystream.sources.originals import originals
from tallystream.storage.database import Database
from tallystream.storage.expired import expired_positions
from tallystream.storage.messages import arrivals
from tallystream.storage.parked import PARKED
from tallystream.storage.ranges import subtract_ranges
from tallystream.storage.rejects import REJECTS
from tallystream.storage.reservations import unfinished_offsets

KEYS_PER_SCAN = 500_000
"""Keys that one scan of a fact looks for."""
LOADING = timedelta(minutes=10)
"""For this long, a file's rows that the ledger lacks are assumed to be of a batch in progress."""
MESSAGE_TABLES = {"rejects": (REJECTS, ledger.REJECTED), "parked": (PARKED, ledger.PARKED)}

_NOT_WANTED = {
    EXTRA: "These messages have rows, but are rejected, skipped, unloaded or not of this route.",
    DOUBLED: "Each of these messages has two rows.",
}


class StreamAudit:
    def __init__(self, db: Database, stream: str, parts: Parts) -> None:
        self._db = db
        self._stream = stream
        self._parts = parts
        self._targets = targets(db, stream)
        self._open = ExitStack()
        self._found: dict[tuple[str, str, PartitionId], list[range]] = defaultdict(list)
        self.partitions = Partitions(db, stream)
        # Read before the ledger is, so that a batch that ends meanwhile is among these.
        takes_posts = db.project.streams[stream].http
        self._being_posted = unfinished_offsets(db.store, stream) if takes_posts else []

    def run(self) -> list[Finding]:
        with self._open:
            for blocks in walk(self._db.store, self._stream, self._every_position()):
                for block in blocks.values():
                    self.partitions.count(block)
                for target in self._targets:
                    self._check_rows(target, blocks)
                for subject in MESSAGE_TABLES:
                    self._check_messages(subject, blocks)
        findings = []
        for finding in self.partitions.findings():
            if finding.kind == UNRECORDED and finding.place:
                self._found[UNRECORDED, "", finding.place] += finding.ranges
            else:
                findings.append(finding)
        return [*findings, *self._findings()]

    @cached_property
    def _classifier(self) -> Classifier:
        return self._open.enter_context(Classifier(self._db, self._stream))

    def _positions(self, target: Target) -> str:
        return target.positions(self._parts.readable(target.table))

    def _message_positions(self, table: Table) -> str:
        return arrivals(table, self._stream, self._parts.readable(table.name))

    def _every_position(self) -> list[str]:
        messages = [self._message_positions(table) for table, _ in MESSAGE_TABLES.values()]
        return [*map(self._positions, self._targets), *messages]

    def _check_rows(self, target: Target, blocks: dict[Key, Block]) -> None:
        rows = stored_offsets(self._db.store, self._positions(target), blocks)
        whole = rows
        if target.route.elements:
            some = target.partial_positions(self._parts.readable(target.table))
            partial = stored_offsets(self._db.store, some, blocks)
            whole = {key: np.setdiff1d(rows[key], partial[key]) for key in blocks}
        # Read after the rows, since a row is on record here before it is dropped.
        dropped = expired_positions(target.route.id, list(blocks))
        expired = stored_offsets(self._db.store, dropped, blocks)
        keys: list[tuple[Block, dict[int, list[RankedKey]]]] = []
        self._check_extra_rows(target, blocks, rows)
        for key, block in blocks.items():
            unknown = block.outcomes[rows[key] - block.base] == ledger.UNKNOWN
            self._add_finding(UNRECORDED, "", block, rows[key][unknown])
            absent = np.setdiff1d(block.taken_by(target.route.id), whole[key], assume_unique=True)
            absent = np.setdiff1d(absent, expired[key], assume_unique=True)
            if not target.key:
                self._add_finding(MISSING, target.route.id, block, absent)
            elif len(absent):
                keys.append((block, self._ranked_keys(target, block, absent)))
            if sum(len(each) for _, each in keys) >= KEYS_PER_SCAN:
                self._check_superseded(target, keys)
                keys = []
        self._check_superseded(target, keys)

    def _check_extra_rows(
        self, target: Target, blocks: dict[Key, Block], rows: dict[Key, np.ndarray]
    ) -> None:
        def find(stored: dict[Key, np.ndarray]) -> dict[tuple[str, Key], np.ndarray]:
            stored = {key: stored[key] for key in blocks}
            extra = {key: not_taken(self._db, target, blocks[key], stored[key]) for key in blocks}
            found = {(EXTRA, key): offsets for key, offsets in extra.items()}
            readable = self._parts.readable(target.table)
            for key, offsets in doubled(self._db, target, readable, stored).items():
                known = blocks[key].outcomes[offsets - blocks[key].base] != ledger.UNKNOWN
                found[DOUBLED, key] = np.setdiff1d(offsets[known], extra[key])
            return {each: offsets for each, offsets in found.items() if len(offsets)}

        found = find(rows)
        if found and wait_for_writers(self._db.store):
            again = find(stored_offsets(self._db.store, self._positions(target), blocks))
            found = {
                each: np.intersect1d(found[each], again[each]) for each in found.keys() & again
            }
        for (kind, key), offsets in found.items():
            self._add_finding(kind, target.route.id, blocks[key], offsets)

    def _ranked_keys(
        self, target: Target, block: Block, absent: np.ndarray
    ) -> dict[int, list[RankedKey]]:
        kafka = self.partitions.all[block.place].kafka
        first = first_original(self._db, block.place, self._parts, kafka.low if kafka else None)
        wanted = block.place.positions(absent[absent >= first])
        keys: dict[int, list[RankedKey]] = {}
        for batch in originals(self._db, self._stream, wanted):
            keys |= target.ranked_keys(self._db, self._classifier, self._classifier.classify(batch))
        self._add_finding(UNVERIFIED, target.route.id, block, np.setdiff1d(absent, list(keys)))
        return keys

    def _check_superseded(
        self, target: Target, keys: list[tuple[Block, dict[int, list[RankedKey]]]]
    ) -> None:
        hashes = list({key for _, each in keys for own in each.values() for key, _ in own})
        best = target.best(self._db, hashes, self._parts.readable(target.table)) if hashes else {}
        for block, each in keys:
            missing = [
                at
                for at, own in each.items()
                if not all(target.is_displaced(rank, best.get(key)) for key, rank in own)
            ]
            self._add_finding(MISSING, target.route.id, block, np.array(sorted(missing), np.int64))

    def _check_messages(self, subject: str, blocks: dict[Key, Block]) -> None:
        table, outcome = MESSAGE_TABLES[subject]
        rows = stored_offsets(self._db.store, self._message_positions(table), blocks)
        for key, block in blocks.items():
            unknown = block.outcomes[rows[key] - block.base] == ledger.UNKNOWN
            self._add_finding(UNRECORDED, "", block, rows[key][unknown])
            absent = np.setdiff1d(block.offsets(block.outcomes == outcome), rows[key])
            if len(absent) and outcome == ledger.REJECTED:
                selects = [self._positions(target) for target in self._targets]
                first = first_kept_reject(self._db, block.place, self._parts, selects)
                absent = absent[absent >= first]
            self._add_finding(MISSING, subject, block, absent)

    def _add_finding(self, kind: str, subject: str, block: Block, offsets: np.ndarray) -> None:
        """Leaves out messages that a worker or a command has changed since the ledger was read."""
        if len(offsets):
            now = self._db.ledger.states(self._stream, block.place.positions(offsets))
            same = now.revisions == block.revisions[offsets - block.base]
            self._found[kind, subject, block.place] += runs(offsets[same])

    def _findings(self) -> Iterator[Finding]:
        tables_of = {target.route.id: target.table for target in self._targets}
        for (kind, subject, place), found in self._found.items():
            ranges = subtract_ranges(found, self._in_progress(place) if kind == UNRECORDED else [])
            if not ranges:
                continue
            if kind == UNRECORDED:
                yield unrecorded(place, ranges)
            elif kind in _NOT_WANTED:
                what = f"{_NOT_WANTED[kind]} Run `audit --repair`."
                yield Finding(kind, what, place, ranges, subject)
            elif kind == MISSING:
                what = "The ledger has these messages, but their rows are gone."
                yield Finding(kind, f"{what} Run `audit --repair`.", place, ranges, subject)
            else:
                what = (
                    "These messages have no row, which is normal for repeats and old versions. "
                    "Their keys cannot be computed again to check that."
                )
                fails = self._parts.has_lost_part(tables_of[subject])
                yield Finding(kind, what, place, ranges, subject, fails)

    def _in_progress(self, place: PartitionId) -> list[range]:
        """Offsets whose rows may have been written by a batch that has not ended."""
        partition = self.partitions.all[place]
        if place.source in self.partitions.topics:
            # A worker reads these again, also after a crash.
            return subtract_ranges(
                [range(partition.committed, partition.in_log.stop)], partition.read
            )
        if place.source == http.source_id(self._stream):
            # `run` finishes these, also after a crash.
            return self._being_posted
        latest = " UNION ALL ".join(self._every_position())
        [row] = self._db.store.rows(f"""
            SELECT max(arrived) > {literal(datetime.now(UTC) - LOADING)} AS recent
            FROM ({latest}) WHERE source = {place.source}""")
        loading = row["recent"] and not self._db.store.exclusive
        return [range(2**63)] if loading else []
