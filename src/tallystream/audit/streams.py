"""One stream's ledger against its facts, dimensions, rejects and parked messages."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from tallystream.audit.blocks import Block, Key, held, walk
from tallystream.audit.findings import MISSING, UNRECORDED, UNVERIFIED, Finding, Place, runs
from tallystream.audit.offsets import Partitions, unrecorded
from tallystream.audit.parts import Parts
from tallystream.audit.retention import first_kept_reject, first_original
from tallystream.audit.targets import Claim, Target, targets
from tallystream.batch import outcomes as ledger
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import literal
from tallystream.ingest.classifier import Classifier
from tallystream.sources.originals import originals
from tallystream.storage.database import Database
from tallystream.storage.parked import PARKED
from tallystream.storage.ranges import without
from tallystream.storage.rejects import REJECTS

CLAIMS = 500_000
"""Keys that one scan of a fact looks for."""
LOADING = timedelta(minutes=10)
"""For this long, a file's rows that the ledger lacks are taken for a batch on its way."""
HELD = {"rejects": (REJECTS, ledger.REJECTED), "parked": (PARKED, ledger.PARKED)}


class StreamAudit:
    def __init__(self, db: Database, stream: str, parts: Parts) -> None:
        self._db = db
        self._stream = stream
        self._parts = parts
        self._targets = targets(db, stream)
        self._open = ExitStack()
        self._found: dict[tuple[str, str, Place], list[range]] = defaultdict(list)
        self.partitions = Partitions(db, stream)

    def run(self) -> list[Finding]:
        with self._open:
            for blocks in walk(self._db.store, self._stream, self._every_position()):
                for block in blocks.values():
                    self.partitions.count(block)
                for target in self._targets:
                    self._check_rows(target, blocks)
                for subject in HELD:
                    self._check_held(subject, blocks)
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

    def _held_positions(self, table: Table) -> str:
        return f"""
            SELECT source, partition, offset, arrived_at AS arrived FROM {table.name}
            WHERE stream = {literal(self._stream)} AND NOT resolved
                AND {self._parts.readable(table.name)}"""

    def _every_position(self) -> list[str]:
        held = [self._held_positions(table) for table, _ in HELD.values()]
        return [*map(self._positions, self._targets), *held]

    def _check_rows(self, target: Target, blocks: dict[Key, Block]) -> None:
        rows = held(self._db.store, self._positions(target), blocks)
        claims: list[tuple[Block, dict[int, Claim]]] = []
        for key, block in blocks.items():
            outcomes = block.outcomes[rows[key] - block.base]
            stray = np.isin(outcomes, (ledger.UNKNOWN, ledger.WITHDRAWN))
            self._note(UNRECORDED, "", block, rows[key][stray])
            absent = np.setdiff1d(block.taken_by(target.route.id), rows[key], assume_unique=True)
            if not target.key:
                self._note(MISSING, target.route.id, block, absent)
            elif len(absent):
                claims.append((block, self._claims(target, block, absent)))
            if sum(len(each) for _, each in claims) >= CLAIMS:
                self._check_claims(target, claims)
                claims = []
        self._check_claims(target, claims)

    def _claims(self, target: Target, block: Block, absent: np.ndarray) -> dict[int, Claim]:
        kafka = self.partitions.all[block.place].held
        first = first_original(self._db, block.place, self._parts, kafka.low if kafka else None)
        wanted = block.place.positions(absent[absent >= first])
        claims: dict[int, Claim] = {}
        for batch in originals(self._db, self._stream, wanted):
            claims |= target.claims(self._db, self._classifier, self._classifier.classify(batch))
        self._note(UNVERIFIED, target.route.id, block, np.setdiff1d(absent, list(claims)))
        return claims

    def _check_claims(self, target: Target, claims: list[tuple[Block, dict[int, Claim]]]) -> None:
        hashes = list({key for _, each in claims for key, _ in each.values()})
        best = target.best(self._db, hashes, self._parts.readable(target.table)) if hashes else {}
        for block, each in claims:
            unmet = [at for at, (key, rank) in each.items() if key not in best or best[key] < rank]
            self._note(MISSING, target.route.id, block, np.array(sorted(unmet), np.int64))

    def _check_held(self, subject: str, blocks: dict[Key, Block]) -> None:
        table, outcome = HELD[subject]
        rows = held(self._db.store, self._held_positions(table), blocks)
        for key, block in blocks.items():
            stray = block.outcomes[rows[key] - block.base] == ledger.UNKNOWN
            self._note(UNRECORDED, "", block, rows[key][stray])
            absent = np.setdiff1d(block.offsets(block.outcomes == outcome), rows[key])
            if len(absent) and outcome == ledger.REJECTED:
                selects = [self._positions(target) for target in self._targets]
                first = first_kept_reject(self._db, block.place, self._parts, selects)
                absent = absent[absent >= first]
            self._note(MISSING, subject, block, absent)

    def _note(self, kind: str, subject: str, block: Block, offsets: np.ndarray) -> None:
        """Leaves out messages that a worker or a command has dealt with since the first look."""
        if len(offsets):
            now = self._db.ledger.states(self._stream, block.place.positions(offsets))
            same = now.revisions == block.revisions[offsets - block.base]
            self._found[kind, subject, block.place] += runs(offsets[same])

    def _findings(self) -> Iterator[Finding]:
        tables_of = {target.route.id: target.table for target in self._targets}
        for (kind, subject, place), found in self._found.items():
            ranges = without(found, self._on_their_way(place) if kind == UNRECORDED else [])
            if not ranges:
                continue
            if kind == UNRECORDED:
                yield unrecorded(place, ranges)
            elif kind == MISSING:
                what = "The ledger has these messages, but their rows are gone."
                yield Finding(kind, f"{what} Run `audit --repair`.", place, ranges, subject)
            else:
                what = (
                    "These messages have no row, as is right for repeats and older versions. "
                    "Their keys cannot be worked out again to prove it."
                )
                fails = self._parts.lost_one(tables_of[subject])
                yield Finding(kind, what, place, ranges, subject, fails)

    def _on_their_way(self, place: Place) -> list[range]:
        """Offsets whose rows may have been written by a batch that has not ended."""
        partition = self.partitions.all[place]
        if place.source in self.partitions.topics:
            # A worker reads these again, also after a crash.
            return without([range(partition.committed, partition.in_log.stop)], partition.read)
        latest = " UNION ALL ".join(self._every_position())
        [row] = self._db.store.rows(f"""
            SELECT max(arrived) > {literal(datetime.now(UTC) - LOADING)} AS recent
            FROM ({latest}) WHERE source = {place.source}""")
        loading = row["recent"] and not self._db.store.exclusive
        return [range(2**63)] if loading else []
