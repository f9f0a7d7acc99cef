"""Classifies a stream's messages again, and writes the rows and outcomes to scratch tables."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED, UNKNOWN, WITHDRAWN
from tallystream.batch.staging import among, array_of
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.ingest.classifier import Classifier
from tallystream.migrate.change import Change
from tallystream.migrate.outcome_changes import (
    MessageCounts,
    OutcomeChanges,
    lists_route,
    route_labels,
    with_columns,
)
from tallystream.migrate.table_rebuild import PLACE, TableRebuild
from tallystream.sources.retained import Block, RetainedMessages, block_messages
from tallystream.storage import parked
from tallystream.storage.ledger import LEDGER, Ledger, LedgerState
from tallystream.storage.parked import ParkedTable
from tallystream.storage.positions import POSITION
from tallystream.storage.rejects import REJECTS, RejectsTable
from tallystream.storage.row_writer import RowWriter, fact_rows

REVISION_STEP = 2
"""Added to the revision of a staged entry. It is not 1, as a worker may still write that one."""


class Reprocessor:
    def __init__(
        self,
        change: Change,
        classifier: Classifier,
        rebuilds: Iterable[TableRebuild],
        counts: MessageCounts,
        *,
        outcomes: bool,
    ) -> None:
        """Without `outcomes` it writes only rows: no ledger entries, rejects or parked messages."""
        self._outcomes = outcomes
        self._change, self._classifier, self._counts = change, classifier, counts
        self._db, self._stream, self._engine = change.after, classifier.plan.name, classifier.engine
        self._rebuilds: Mapping[str, TableRebuild] = {
            route: rebuild
            for rebuild in rebuilds
            for route, stream in change.rebuilt[rebuild.target].items()
            if stream == self._stream
        }
        self._removed = {
            route for route, stream in change.removed_routes.items() if stream == self._stream
        }
        self._retained = RetainedMessages(change.after, self._stream, kafka=change.reads_kafka)
        into = {table: staged.name for table, staged in change.staged.items()}
        self._rejects = RejectsTable(self._db, self._stream, self._engine, into[REJECTS.name])
        self._parked = ParkedTable(self._db, self._stream, self._engine, into[parked.PARKED.name])
        self._ledger = Ledger(self._db.store, into[LEDGER.name])
        self._dimensions = RowWriter(change.after, self._engine)

    def block(
        self, block: Block, only: np.ndarray | None, done: np.ndarray, advance: Callable[[], None]
    ) -> np.ndarray:
        """Reprocesses a block, or `only` some offsets, but for those in `done`.

        Returns all the offsets that are now final.
        """
        change = self._change
        # An unload has versions to bring back only where rows have a key.
        classifies = change.load_id is None or any(it.keyed for it in self._rebuilds.values())
        classifies = classifies and self._retained.has_any(block)
        if not (classifies or self._removed or change.partial):
            return done
        messages = block_messages(self._db, self._stream, block, only)
        outcomes, offsets = messages["outcome"].to_numpy(), messages["offset"].to_numpy()
        wanted = (outcomes != WITHDRAWN) & ~np.isin(offsets, done)
        self._counts.chosen += int(wanted.sum())
        if change.load_id is not None:
            own = pc.equal(messages["load_id"], change.load_id).to_numpy()
            self._withdraw(messages.filter(wanted & own))
            done = np.union1d(done, offsets[own])
            wanted &= ~own & (outcomes != SKIPPED)
        if self._removed and self._outcomes:
            self.remove_routes(messages.filter(wanted), {}, ahead=1)
        if classifies:
            for batch in self._retained.batches(block, messages.filter(wanted)):
                rows = offsets.searchsorted(batch.rows["offset"].to_numpy())
                with self._classifier.redact_errors():
                    for classified in self._classifier.classify_in_parts(batch):
                        part = offsets.searchsorted(classified.batch.rows["offset"].to_numpy())
                        self._batch(classified, messages.take(part))
                # Parked and rejected messages can get another outcome while ingestion runs.
                done = np.union1d(done, offsets[rows][np.isin(outcomes[rows], (ACCEPTED, SKIPPED))])
                advance()
        return done

    def remove_routes(self, messages: pa.Table, lost: Mapping[str, np.ndarray], ahead: int) -> None:
        """Removes from the messages' ledger labels each route that is removed or lost its row."""
        labels = messages["label"]
        listed = np.isin(messages["outcome"].to_numpy(), (ACCEPTED, PARKED))
        routes = {
            r for label in labels.filter(listed).unique().to_pylist() for r in label.split(",")
        }
        had = {route: lists_route(labels, route) & listed for route in sorted(routes - {""})}
        left = {
            route: mask & np.logical_not(lost.get(route, route in self._removed))
            for route, mask in had.items()
        }
        moved = np.logical_or.reduce([listed & False, *(had[r] != left[r] for r in had)])
        entries = with_columns(messages, label=route_labels(left, len(labels)))
        self._write_ledger(entries.filter(moved), ahead)

    def withdraw_unrecorded(self, messages: pa.Table) -> None:
        """Takes back messages that the ledger lacks. Each may have rows, a reject or be parked."""
        size = len(messages)
        for column, value in (
            ("outcome", UNKNOWN),
            ("label", ""),
            ("load_id", self._change.load_id),
        ):
            messages = messages.append_column(column, pa.repeat(value, size))
        self._withdraw(messages)
        revisions = messages["revision"].to_numpy()
        new = LedgerState(np.full(size, WITHDRAWN), revisions + REVISION_STEP)
        for table in (self._rejects, self._parked) if self._outcomes else ():
            table.resolve_changed(
                messages, LedgerState(np.full(size, table.outcome), revisions), new
            )

    def _withdraw(self, messages: pa.Table) -> None:
        if not len(messages):
            return
        for route in self._rebuilds:
            self._write_positions(route, messages, gone=True)
            self._counts.had[route] += int(lists_route(messages["label"], route).sum())
        if self._outcomes:
            self._counts.withdrawn += len(messages)
            outcome, label = pa.repeat(WITHDRAWN, len(messages)), pa.repeat("", len(messages))
            entries = with_columns(messages, outcome=outcome, label=label)
            self._write_ledger(entries)
            self._resolve(messages, entries)

    def _batch(self, classified: ClassifiedBatch, before: pa.Table) -> None:
        changes = OutcomeChanges(self._change, classified, before)
        outputs = {output.route.id: output for output in classified.outputs}
        ranged = self._rebuilds if any(self._change.period or ()) else {}
        within = {route: self._within_period(outputs.get(route), len(before)) for route in ranged}
        for route, rebuild in self._rebuilds.items():
            if rebuild.indexed and route in within:
                # Any version that the fact had taken may be the one that counts from now on.
                within[route] |= changes.had[route]
                changes.redone[route] = changes.redone[route] & within[route]
            if rebuild.fact and changes.redone[route].any():
                columns, select = fact_rows(self._db, self._only(outputs[route], changes))
                columns.remove("_rank")
                self._write_redone(rebuild, columns, f"SELECT {names(columns)} FROM ({select})")
            elif not rebuild.fact:
                self._write_dimension(route, classified, changes)
            self._write_positions(route, before.filter(changes.gone[route]), gone=True)
        changes.count(self._counts)
        self._counts.snapshots.update(classified.snapshots)
        if not self._outcomes:
            return

        def has_row(route: str, had: np.ndarray, gone: np.ndarray) -> np.ndarray:
            redone = changes.redone[route]
            if route in within:
                redone = redone & within[route]
                gone = gone & ~self._outside_period(route, before, had & gone)
            return np.asarray(redone | (had & ~gone))

        entries = changes.entries(has_row)
        moved, outcomes = entries["moved"].to_numpy(), entries["outcome"].to_numpy()
        revisions = entries["revision"].to_numpy() + REVISION_STEP
        faults = {
            r: f for r, f in classified.faults.items() if moved[r] and outcomes[r] == REJECTED
        }
        staged = ClassifiedBatch(classified.batch, faults, changes.waits, classified.parked_values)
        self._rejects.write(staged, revisions)
        self._parked.write(staged, revisions)
        self._write_ledger(entries.filter(moved))
        self._resolve(before, entries)

    def _only(self, output: Output, changes: OutcomeChanges) -> Output:
        rows = output.rows[changes.redone[output.route.id][output.rows]]
        if len(rows) == len(output.rows):
            return output
        chosen = among(self._engine, "redone", rows)
        return Output(output.route, f"SELECT * FROM ({output.select}) WHERE {chosen}", rows)

    def _write_dimension(
        self, route: str, classified: ClassifiedBatch, changes: OutcomeChanges
    ) -> None:
        """Old tombstones are copied too, as only they hold the version that they deleted."""
        for group in ("feeds", "deletions"):
            for output in getattr(classified, group):
                if output.route.id == route and len((own := self._only(output, changes)).rows):
                    alone = ClassifiedBatch(classified.batch)
                    getattr(alone, group).append(own)
                    self._dimensions.write(alone)
                    if group == "feeds":
                        self._write_positions(
                            route, classified.batch.rows.take(own.rows), gone=False
                        )

    def _within_period(self, output: Output | None, size: int) -> np.ndarray:
        """The messages whose new row is within a rebuild's range, and all that delete."""
        mask = np.zeros(size, bool)
        if output and (fact := self._rebuilds[output.route.id].fact):
            time = output.route.columns[fact.time]
            deletes = output.route.columns.get("_deleted", "false")
            within = f"{deletes} OR ({self._rebuilds[output.route.id].in_period(time)})"
            rows = f"SELECT groupArray(_row) AS rows FROM ({output.select}) WHERE {within}"
            mask[array_of(self._engine.query(rows), "rows")] = True
        return mask

    def _outside_period(self, route: str, before: pa.Table, asked: np.ndarray) -> np.ndarray:
        """Which of some messages have an old row outside a rebuild's range."""
        rebuild = self._rebuilds[route]
        if not (asked.any() and rebuild.fact and rebuild.old):
            return np.zeros_like(asked)
        place = tuple(before[column][0].as_py() for column in POSITION[:2])
        offsets = before["offset"].to_numpy()
        # A message with one element in the range is redone as a whole.
        every = "min" if rebuild.has_elements else "max"
        outside = f"{every}(NOT ({rebuild.in_period(name(rebuild.fact.time))}))"
        found = self._db.store.query(f"""
            SELECT groupArray(_offset) AS offsets FROM (
                SELECT _offset FROM {name(rebuild.old)}
                WHERE (_source, _partition, _route) = {literal((*place, route.partition(".")[2]))}
                    AND _offset IN {literal(offsets[asked].tolist())}
                GROUP BY _offset HAVING {outside})""")
        return np.isin(offsets, array_of(found, "offsets"))

    def _write_positions(self, route: str, positions: pa.Table, *, gone: bool) -> None:
        if len(positions) and self._rebuilds[route].old:
            self._engine.stage("places", positions.select(POSITION))
            places = ", ".join(f"assumeNotNull({column})" for column in POSITION)
            select = (
                f"SELECT {places}, {literal(route.partition('.')[2])}, {literal(gone)} FROM places"
            )
            self._write_redone(self._rebuilds[route], [*PLACE, "_gone"], select)

    def _write_redone(self, rebuild: TableRebuild, columns: list[str], select: str) -> None:
        if rebuild.has_elements:
            columns = [*columns, "_pass"]
            select = f"SELECT *, toUInt64({rebuild.next_pass()}) FROM ({select})"
        self._db.store.write(rebuild.redone.name, columns, select, self._engine)

    def _write_ledger(self, entries: pa.Table, ahead: int = REVISION_STEP) -> None:
        entries = with_columns(entries, revision=pc.add(entries["revision"], ahead))
        self._ledger.write(self._stream, entries, (), self._engine)

    def _resolve(self, before: pa.Table, entries: pa.Table) -> None:
        old = LedgerState(before["outcome"].to_numpy(), before["revision"].to_numpy())
        new = LedgerState(
            entries["outcome"].to_numpy(), entries["revision"].to_numpy() + REVISION_STEP
        )
        for table in (self._rejects, self._parked):
            table.resolve_changed(before, old, new)
