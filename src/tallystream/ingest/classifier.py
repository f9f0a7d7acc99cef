"""Decides each message's outcome and rows, on temporary tables of the local engine."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from tallystream.batch.classified import Output, Verdict, Wait
from tallystream.batch.model import PARKED, Batch
from tallystream.batch.outcomes import SKIPPED
from tallystream.batch.staging import STAGED, among, array_of, stage
from tallystream.clickhouse.base import Settings
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.memory import BatchTooLarge
from tallystream.compiler.contract import CARRIED, NAMED, full_select, memo_member
from tallystream.compiler.plans import DIMENSION_GAP, FIELD_INVALID, Fault, RoutePlan, Stage
from tallystream.compiler.values import from_text
from tallystream.dimensions.caches import Cache, open_cache
from tallystream.formats.decoder import Decoder
from tallystream.formats.transcoders import Transcoders
from tallystream.ingest.stages import Findings, passing, run_stage
from tallystream.project.privacy import KAFKA_KEY, private_fields
from tallystream.storage.database import Database
from tallystream.telemetry.spans import span

MAX_LABELS = 100
"""Values that skips are counted by. Further ones count as OTHER, to keep the ledger small."""
OTHER = "(other)"
_JUDGING: Settings = {
    # Small blocks stay in the processor's cache, and let a batch of wide messages use every core.
    "max_block_size": 16384,
    # Avro records are joined to their envelopes one to one, so a filter would drop nothing.
    "enable_join_runtime_filters": 0,
}
_STALE = Fault(DIMENSION_GAP, "", "the route changed while the message was parked")


class Judge:
    """For one stream, and one thread at a time."""

    def __init__(self, db: Database, stream: str) -> None:
        self.plan = db.plans[stream]
        self.engine = db.store.engine()
        self.engine.set({**_JUDGING, "session_timezone": db.project.timezone})
        self._db = db
        self._decoder = Decoder(self.engine, self.plan.contract, Transcoders(db, stream))
        self._labels: set[str] = set()
        self.caches: dict[str, Cache] = {
            dimension: open_cache(db, dimension, self.engine)
            for dimension in {name for route in self.plan.routes for name in route.dimensions}
        }

    def judge(self, batch: Batch, *, divisible: bool = False) -> Verdict:
        """If the batch is `divisible`, it may raise BatchTooLarge."""
        verdict = Verdict(batch, divisible=divisible)
        with self.discreet():
            rows = self._read(verdict)
            if self.plan.checks:
                self._run(verdict, self.plan.checks, rows, "checked")
            for route in self.plan.routes:
                self._route(verdict, route, rows, route.early)
            for feed in self.plan.feeds:
                self._route(verdict, feed, rows, feed.early)
            self._tombstones(verdict)
            self._conclude(verdict)
            self._describe(verdict)
        return verdict

    def judge_in_parts(self, batch: Batch) -> Iterator[Verdict]:
        """Nearly always one verdict. Each holds only until the next is asked for."""
        try:
            verdict = self.judge(batch, divisible=True)
        except BatchTooLarge:
            for half in np.array_split(np.arange(len(batch)), 2):
                yield from self.judge_in_parts(batch.take(half))
        else:
            yield verdict

    def resume(self, batch: Batch, waiting: Mapping[str, np.ndarray]) -> Verdict:
        """Takes parked messages through the routes that they wait on, which `waiting` lists."""
        verdict = Verdict(batch)
        routes = {route.id: route for route in self.plan.routes}
        memos = np.array(batch.rows["encoding"].to_pylist()) == PARKED
        with self.discreet():
            # The contract passes over these rows, since it has no use for a memo.
            unread = dict.fromkeys(np.flatnonzero(memos).tolist(), _STALE)
            stage(self.engine, batch)
            faults = self._decoder.decode(replace(batch, faults=unread), "read")
            verdict.blame({row: self._safe(f) for row, f in faults.items() if row not in unread})
            for name, rows in waiting.items():
                route = routes.get(name)
                if route is None or (memos[rows].any() and not route.memo):
                    verdict.blame(dict.fromkeys(rows.tolist(), _STALE))
                    continue
                if len(whole := rows[~memos[rows]]):
                    chosen = among(self.engine, "resumed", whole)
                    self._route(verdict, route, passing("read", chosen), route.early)
                if len(rows[memos[rows]]):
                    self._route(verdict, route, self._recall(verdict, route, rows[memos[rows]]), ())
            self._conclude(verdict)
        return verdict

    @contextmanager
    def discreet(self) -> Iterator[None]:
        """The engine's errors quote values, so for a private stream only their codes pass."""
        try:
            yield
        except EngineError as error:
            if not self.plan.private:
                raise
            text = f"The engine failed on a batch of {self.plan.name} with {error.code}."
            raise type(error)(text, error.code) from None

    def _read(self, verdict: Verdict) -> str:
        stage(self.engine, verdict.batch)
        faults = self._decoder.decode(verdict.batch, "read")
        verdict.blame({row: self._safe(fault) for row, fault in faults.items()})
        verdict.transcoded = self._decoder.transcoded
        return passing("read", "true")

    def _safe(self, fault: Fault) -> Fault:
        """In a private stream, an undeclared key may itself be private text."""
        if not self.plan.private or fault.field in self.plan.contract.children[()]:
            return fault
        unnamed = replace(fault, field="")
        return unnamed if unnamed in NAMED else fault

    def _recall(self, verdict: Verdict, route: RoutePlan, rows: np.ndarray) -> str:
        assert route.memo
        memos = f"SELECT * FROM {STAGED} WHERE {among(self.engine, 'resumed', rows)}"
        table = f"recalled_{len(verdict.outputs)}"
        self.engine.keep(table, full_select(route.memo, memos))
        found = self.engine.query(f"SELECT groupArray(_row) AS rows FROM {table} WHERE _fault != 0")
        verdict.blame(dict.fromkeys(array_of(found, "rows").tolist(), _STALE))
        return passing(table, "true")

    def _route(self, verdict: Verdict, route: RoutePlan, rows: str, early: Sequence[Stage]) -> None:
        prefix = f"route_{len(verdict.outputs) + len(verdict.feeds)}"
        for index, step in enumerate(early):
            rows = self._run(verdict, step, rows, f"{prefix}_early_{index}").rows
        before_lookups = rows
        waiting: list[int] = []
        for index, step in enumerate(route.late):
            found = self._run(verdict, step, rows, f"{prefix}_late_{index}")
            for row, key in found.waits.items():
                verdict.waits.setdefault(row, []).append(Wait(route.id, step.dimension or "", key))
            waiting += found.waits
            rows = found.rows
        if route.memo and waiting:
            memos = self.engine.query(f"""
                SELECT _row, {memo_member(route.memo)} FROM ({before_lookups})
                WHERE {among(self.engine, "waiting", waiting)}""")
            for row, member in zip(*memos.to_pydict().values(), strict=True):
                verdict.memos.setdefault(row, []).append(member)
        outputs = verdict.feeds if route in self.plan.feeds else verdict.outputs
        outputs.append(Output(route, rows, self._numbers(rows)))

    def _run(self, verdict: Verdict, step: Stage, rows: str, table: str) -> Findings:
        run = partial(run_stage, self.engine, step, rows, table, divisible=verdict.divisible)
        if step.dimension is None:
            found = run()
        else:
            with span("lookup", stream=self.plan.name, dimension=step.dimension):
                cache = self.caches[step.dimension]
                cache.refresh()
                found = run()
                if found.unknown and cache.fetch(found.unknown):
                    found = run()
            verdict.misses += Counter({step.dimension: found.misses})
        verdict.blame(found.faults)
        verdict.warnings += found.warnings
        return found

    def _numbers(self, rows: str) -> np.ndarray:
        return array_of(self.engine.query(f"SELECT groupArray(_row) AS rows FROM ({rows})"), "rows")

    def _tombstones(self, verdict: Verdict) -> None:
        if not self.plan.feeds or not verdict.batch.rows["value"].null_count:
            return
        # A deletion stores its key. So where that is private, a tombstone stays rejected.
        if any(it.origin == KAFKA_KEY for it in private_fields(self._db.project, self.plan.name)):
            return
        tombstones = f"FROM {STAGED} WHERE isNull(_value) AND isNotNull(_key)"
        every = set(self._numbers(f"SELECT _row {tombstones}").tolist()) - set(verdict.batch.faults)
        for row in every:
            del verdict.faults[row]
        for feed in self.plan.feeds:
            dimension = self._db.layout.dimensions[feed.target]
            kind = dimension.columns[dimension.key]
            key = from_text("assumeNotNull(_key)", kind, self.plan.contract.timezone)
            select = f"SELECT {CARRIED}, {key} AS _deleted_key {tombstones} AND isNotNull({key})"
            rows = self._numbers(select)
            unfit = Fault(
                FIELD_INVALID, dimension.key, f"expected a tombstone's key of type {kind}"
            )
            verdict.blame(dict.fromkeys(every - set(rows.tolist()), unfit))
            verdict.deletions.append(Output(feed, select, rows))

    def _conclude(self, verdict: Verdict) -> None:
        """A failure on any route takes the message from every route."""
        rejected = np.zeros(len(verdict.batch), bool)
        rejected[list(verdict.faults)] = True
        groups = (verdict.outputs, verdict.feeds, verdict.deletions)
        if any(rejected[output.rows].any() for outputs in groups for output in outputs):
            dropped = among(self.engine, "rejected", np.flatnonzero(rejected))
            for outputs in groups:
                outputs[:] = [
                    Output(
                        output.route,
                        f"SELECT * FROM ({output.select}) WHERE NOT {dropped}",
                        output.rows[~rejected[output.rows]],
                    )
                    for output in outputs
                ]
        verdict.waits = {row: waits for row, waits in verdict.waits.items() if not rejected[row]}

    def _describe(self, verdict: Verdict) -> None:
        if self.plan.snapshot:
            found = self.engine.rows(f"""
                SELECT DISTINCT toString({self.plan.snapshot}) AS snapshot FROM read
                WHERE _fault = 0 AND isNotNull({self.plan.snapshot})
                ORDER BY snapshot DESC LIMIT {MAX_LABELS}""")
            verdict.snapshots = [row["snapshot"] for row in found]
        skipped = verdict.with_outcome(SKIPPED)
        if not self.plan.skip_label or not len(skipped):
            verdict.skips = {"": skipped} if len(skipped) else {}
            return
        labels = self.engine.query(f"""
            SELECT leftUTF8(ifNull(toString({self.plan.skip_label}), ''), 100) AS label,
                groupArray(_row) AS rows
            FROM read WHERE {among(self.engine, "skipped", skipped)}
            GROUP BY label ORDER BY length(rows) DESC, label""")
        parts: dict[str, list[np.ndarray]] = {}
        for label, rows in zip(labels["label"].to_pylist(), labels["rows"], strict=True):
            if len(self._labels) < MAX_LABELS:
                self._labels.add(label)
            parts.setdefault(label if label in self._labels else OTHER, []).append(
                rows.values.to_numpy()
            )
        verdict.skips = {label: np.concatenate(rows) for label, rows in parts.items()}

    def close(self) -> None:
        for cache in self.caches.values():
            cache.close()
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
