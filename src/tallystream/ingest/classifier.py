"""Decides each message's outcome and rows, on temporary tables of the local engine."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from tallystream.batch.classified import ClassifiedBatch, Output, Wait
from tallystream.batch.model import PARKED_VALUES, Batch
from tallystream.batch.outcomes import SKIPPED
from tallystream.batch.staging import STAGED, among, array_of, stage
from tallystream.clickhouse.base import Settings
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.memory import BatchTooLarge
from tallystream.compiler import elements
from tallystream.compiler.contract import (
    CARRIED,
    NAMED,
    full_select,
    parked_values_json,
    tombstone_key,
)
from tallystream.compiler.people import GIVEN_TIME
from tallystream.compiler.plans import (
    DELETING,
    DIMENSION_GAP,
    FIELD_INVALID,
    Fault,
    RoutePlan,
    Stage,
)
from tallystream.compiler.values import from_text
from tallystream.dimensions.caches import Cache
from tallystream.dimensions.opening import open_cache
from tallystream.formats.decoder import Decoder
from tallystream.formats.known import Transcoders
from tallystream.ingest.elements import ElementReader
from tallystream.ingest.erasure_screen import Screen
from tallystream.ingest.snapshots import label_snapshots
from tallystream.ingest.stages import StageResult, passing, run_stage
from tallystream.project.privacy import KAFKA_KEY, private_fields
from tallystream.storage.database import Database
from tallystream.telemetry.spans import span

MAX_LABELS = 100
"""Values that skips are counted by. Further ones count as OTHER, to keep the ledger small."""
OTHER = "(other)"
_CLASSIFYING: Settings = {
    # Small blocks stay in the processor's cache, and let a batch of wide messages use every core.
    "max_block_size": 16384,
    # Avro records are joined to their envelopes one to one, so a filter would drop nothing.
    "enable_join_runtime_filters": 0,
}
_ROUTE_CHANGED = Fault(DIMENSION_GAP, "", "the route changed while the message was parked")


class Classifier(AbstractContextManager["Classifier"]):
    """For one stream, and one thread at a time."""

    def __init__(self, db: Database, stream: str) -> None:
        self.plan = db.plans[stream]
        self.engine = db.store.engine()
        self.engine.set({**_CLASSIFYING, "session_timezone": db.project.timezone})
        self._db = db
        packings = db.project.streams[stream].compression
        self._decoder = Decoder(self.engine, self.plan.contract, Transcoders(db, stream), packings)
        self._elements = {
            route.id: ElementReader(self.engine, route.elements)
            for route in self.plan.routes
            if route.elements
        }
        self._labels: set[str] = set()
        self.screen = Screen(db, stream, self.engine)
        self.caches: dict[str, Cache] = {
            dimension: open_cache(db, dimension, self.engine)
            for dimension in {name for route in self.plan.routes for name in route.dimensions}
        }

    def classify(self, batch: Batch, *, divisible: bool = False) -> ClassifiedBatch:
        """If the batch is `divisible`, it may raise BatchTooLarge."""
        classified = ClassifiedBatch(batch, divisible=divisible)
        with self.redact_errors():
            rows = self._read(classified)
            if self.plan.checks:
                self._run(classified, self.plan.checks, rows, "checked")
            for route in self.plan.routes:
                self._route(classified, route, self._split(classified, route, rows), route.early)
            self._count_elements(classified)
            for feed in self.plan.feeds:
                self._route(classified, feed, rows, feed.early)
            self._tombstones(classified)
            self._drop_rejected(classified)
            self._label_batch(classified)
            self.screen.apply(classified)
        return classified

    def classify_in_parts(self, batch: Batch) -> Iterator[ClassifiedBatch]:
        """Halves a batch that is too large. Each part is valid until the next is asked for."""
        try:
            classified = self.classify(batch, divisible=True)
        except BatchTooLarge:
            for half in np.array_split(np.arange(len(batch)), 2):
                yield from self.classify_in_parts(batch.take(half))
        else:
            yield classified

    def resume(
        self, batch: Batch, waiting: Mapping[str, np.ndarray], rejected: Mapping[int, Fault]
    ) -> ClassifiedBatch:
        """Takes parked messages through the routes that they wait on, which `waiting` lists.

        Those in `rejected` stay so, whatever their routes find.
        """
        classified = ClassifiedBatch(batch, dict(rejected))
        routes = {route.id: route for route in self.plan.routes}
        values_only = np.array(batch.rows["encoding"].to_pylist()) == PARKED_VALUES
        with self.redact_errors():
            # These rows hold parked values and no message, so the stream's contract skips them.
            unread = dict.fromkeys(np.flatnonzero(values_only).tolist(), _ROUTE_CHANGED)
            stage(self.engine, batch)
            faults = self._decoder.decode(replace(batch, faults=unread), "read")
            classified.reject(
                {row: self._redacted(f) for row, f in faults.items() if row not in unread}
            )
            for name, rows in waiting.items():
                route = routes.get(name)
                if route is None or (values_only[rows].any() and not route.parked_contract):
                    classified.reject(dict.fromkeys(rows.tolist(), _ROUTE_CHANGED))
                    continue
                if len(whole := rows[~values_only[rows]]):
                    chosen = among(self.engine, "resumed", whole)
                    read = self._split(classified, route, passing("read", chosen))
                    self._route(classified, route, read, route.early)
                if len(private := rows[values_only[rows]]):
                    values = self._read_parked_values(classified, route, private)
                    self._route(classified, route, values, ())
            self._count_elements(classified)
            self._drop_rejected(classified)
            self.screen.apply(classified, were_parked=True)
        return classified

    @contextmanager
    def redact_errors(self) -> Iterator[None]:
        """The engine's errors quote values, so for a private stream only their codes pass."""
        try:
            yield
        except EngineError as error:
            if not self.plan.private:
                raise
            text = f"The engine failed on a batch of {self.plan.name} with {error.code}."
            raise type(error)(text, error.code) from None

    def _read(self, classified: ClassifiedBatch) -> str:
        stage(self.engine, classified.batch)
        faults = self._decoder.decode(classified.batch, "read", divisible=classified.divisible)
        classified.reject({row: self._redacted(fault) for row, fault in faults.items()})
        classified.transcoded = self._decoder.transcoded
        return passing("read", "true")

    def _redacted(self, fault: Fault) -> Fault:
        """In a private stream, an undeclared key may itself be private text."""
        if not self.plan.private or fault.field in self.plan.contract.children[()]:
            return fault
        unnamed = replace(fault, field="")
        return unnamed if unnamed in NAMED else fault

    def _read_parked_values(
        self, classified: ClassifiedBatch, route: RoutePlan, rows: np.ndarray
    ) -> str:
        """Reads the values that a private stream parked for a route."""
        assert route.parked_contract
        parked = f"SELECT * FROM {STAGED} WHERE {among(self.engine, 'resumed', rows)}"
        if route.elements:
            parked = elements.parked_elements(route.parked_contract, parked)
        table = f"parked_values_{len(classified.outputs)}"
        self.engine.keep(table, full_select(route.parked_contract, parked))
        found = self.engine.query(f"SELECT groupArray(_row) AS rows FROM {table} WHERE _fault != 0")
        classified.reject(dict.fromkeys(array_of(found, "rows").tolist(), _ROUTE_CHANGED))
        no_time = "CAST(NULL, 'Nullable(DateTime64(6))')"
        return f"""SELECT *, {no_time} AS {GIVEN_TIME} FROM ({passing(table, "true")})"""

    def _split(self, classified: ClassifiedBatch, route: RoutePlan, rows: str) -> str:
        """From a select of messages to one of their elements, if the route has `each`."""
        if not route.elements:
            return rows
        table = f"elements_{len(classified.outputs)}"
        for index, step in enumerate(route.elements.stages):
            rows = self._run(classified, step, rows, f"{table}_{index}").rows
        faults = self._elements[route.id].read(classified, rows, table)
        classified.reject({row: self._redacted(fault) for row, fault in faults.items()})
        kept = f"NOT {DELETING}" if route.elements.replaces else "true"
        classified.lists[route.id] = f"SELECT _row FROM ({rows}) WHERE {kept}"
        classified.elements[route.id] = f"SELECT * FROM {table}"
        return classified.elements[route.id]

    def _count_elements(self, classified: ClassifiedBatch) -> None:
        """Gives the routes with `each` their final rows, once those of erased people are out."""
        if not self._elements:
            return
        self.screen.drop_elements(classified)
        for index, output in enumerate(classified.outputs):
            if plan := output.route.elements:
                self.engine.keep(f"counted_{index}", elements.counted(plan, output.select))
                rows = f"SELECT * FROM counted_{index}"
                classified.outputs[index] = Output(output.route, rows, self._row_numbers(rows))

    def _route(
        self, classified: ClassifiedBatch, route: RoutePlan, rows: str, early: Sequence[Stage]
    ) -> None:
        prefix = f"route_{len(classified.outputs) + len(classified.feeds)}"
        for index, step in enumerate(early):
            rows = self._run(classified, step, rows, f"{prefix}_early_{index}").rows
        before_lookups = rows
        classified.before_lookups.append((route.id, rows))
        waiting: list[int] = []
        for index, step in enumerate(route.late):
            found = self._run(classified, step, rows, f"{prefix}_late_{index}")
            for row, key in found.waits.items():
                wait = Wait(route.id, step.dimension or "", key)
                classified.waits.setdefault(row, []).append(wait)
            waiting += found.waits
            rows = found.rows
        if route.parked_contract and waiting:
            member, grouping = parked_values_json(route.parked_contract), ""
            if route.elements:
                member = elements.parked_elements_json(route.parked_contract, member)
                grouping = "GROUP BY _row"
            values = self.engine.query(f"""
                SELECT _row, {member} FROM ({before_lookups})
                WHERE {among(self.engine, "waiting", waiting)} {grouping}""")
            for row, member in zip(*values.to_pydict().values(), strict=True):
                classified.parked_values.setdefault(row, []).append(member)
        if route.elements and waiting:
            # While one element waits, so do the others.
            waits = among(self.engine, f"{prefix}_waiting", waiting)
            rows = f"SELECT * FROM ({rows}) WHERE NOT {waits}"
        outputs = classified.feeds if route in self.plan.feeds else classified.outputs
        # `_count_elements` lists the rows of a route with `each`.
        numbers = np.zeros(0, np.int64) if route.elements else self._row_numbers(rows)
        outputs.append(Output(route, rows, numbers))

    def _run(self, classified: ClassifiedBatch, step: Stage, rows: str, table: str) -> StageResult:
        run = partial(run_stage, self.engine, step, rows, table, divisible=classified.divisible)
        if step.dimension is None:
            found = run()
        else:
            with span("lookup", stream=self.plan.name, dimension=step.dimension):
                cache = self.caches[step.dimension]
                cache.refresh()
                found = run()
                if found.unknown and cache.fetch(found.unknown):
                    found = run()
            classified.misses += Counter({step.dimension: found.misses})
        classified.reject(found.faults)
        classified.warnings += found.warnings
        return found

    def _row_numbers(self, rows: str) -> np.ndarray:
        return array_of(self.engine.query(f"SELECT groupArray(_row) AS rows FROM ({rows})"), "rows")

    def _tombstones(self, classified: ClassifiedBatch) -> None:
        if not self.plan.feeds or not classified.batch.rows["value"].null_count:
            return
        # The `d` before it has deleted the row, at its own place in the database's log.
        if self.plan.contract.changes:
            return
        # A deletion stores its key. So where that is private, a tombstone stays rejected.
        if any(it.origin == KAFKA_KEY for it in private_fields(self._db.project, self.plan.name)):
            return
        tombstones = f"FROM {STAGED} WHERE isNull(_value) AND isNotNull(_key)"
        every = set(self._row_numbers(f"SELECT _row {tombstones}").tolist())
        every -= set(classified.batch.faults)
        for row in every:
            del classified.faults[row]
        for feed in self.plan.feeds:
            dimension = self._db.layout.dimensions[feed.target]
            kind = dimension.columns[dimension.key]
            field = self._db.project.streams[self.plan.name].fields[dimension.key]
            text = tombstone_key("assumeNotNull(_key)", field.all_keys(dimension.key))
            key = from_text(text, kind, self.plan.contract.timezone)
            select = f"SELECT {CARRIED}, {key} AS _deleted_key {tombstones} AND isNotNull({key})"
            rows = self._row_numbers(select)
            bad_key = Fault(
                FIELD_INVALID, dimension.key, f"expected a tombstone's key of type {kind}"
            )
            classified.reject(dict.fromkeys(every - set(rows.tolist()), bad_key))
            classified.deletions.append(Output(feed, select, rows))

    def _drop_rejected(self, classified: ClassifiedBatch) -> None:
        """A message that any route rejects gives no row on any route."""
        rejected = np.zeros(len(classified.batch), bool)
        rejected[list(classified.faults)] = True
        groups = (classified.outputs, classified.feeds, classified.deletions)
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
        classified.waits = {
            row: waits for row, waits in classified.waits.items() if not rejected[row]
        }

    def _label_batch(self, classified: ClassifiedBatch) -> None:
        if self.plan.snapshot:
            label_snapshots(classified, self.plan, self.engine)
        skipped = classified.with_outcome(SKIPPED)
        if not self.plan.skip_label or not len(skipped):
            classified.skips = {"": skipped} if len(skipped) else {}
            return
        labels = self.engine.query(f"""
            SELECT leftUTF8(ifNull(toString({self.plan.skip_label}), ''), 100) AS label,
                groupArray(_row) AS rows
            FROM read WHERE {among(self.engine, "skipped", skipped)}
            GROUP BY label ORDER BY length(rows) DESC, label""")
        parts: dict[str, list[np.ndarray]] = {}
        groups = zip(labels["label"].to_pylist(), labels["rows"], strict=True) if labels else ()
        for label, rows in groups:
            if len(self._labels) < MAX_LABELS:
                self._labels.add(label)
            counted_as = label if label in self._labels else OTHER
            parts.setdefault(counted_as, []).append(rows.values.to_numpy())
        # A tombstone or a heartbeat among change events has no fields.
        labelled = np.concatenate([skipped[:0], *(rows for own in parts.values() for rows in own)])
        if len(labelled) < len(skipped):
            parts.setdefault("", []).append(np.setdiff1d(skipped, labelled))
        classified.skips = {label: np.concatenate(rows) for label, rows in parts.items()}

    def close(self) -> None:
        for cache in self.caches.values():
            cache.close()
        self.engine.close()

    def __exit__(self, *_: object) -> None:
        self.close()
