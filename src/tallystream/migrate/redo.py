"""Judges a stream's messages anew, and stages what comes of it. It changes nothing that is read."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED, WITHDRAWN
from tallystream.batch.staging import among, array_of
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.ingest.classifier import Classifier
from tallystream.migrate.holdings import Block, Holdings, block_messages
from tallystream.migrate.renewal import PLACE, Renewal
from tallystream.migrate.ruling import Ruling, Tally, listing, named
from tallystream.migrate.work import Work
from tallystream.storage import parked
from tallystream.storage.ledger import LEDGER, Ledger, LedgerState
from tallystream.storage.parked import ParkedTable
from tallystream.storage.positions import POSITION
from tallystream.storage.rejects import REJECTS, RejectsTable
from tallystream.storage.row_writer import RowWriter, fact_rows

AHEAD = 2
"""How far a staged entry's revision leads. A worker may yet write the one between."""


class Redo:
    """For one stream."""

    def __init__(
        self,
        work: Work,
        classifier: Classifier,
        renewals: Iterable[Renewal],
        tally: Tally,
        *,
        outcomes: bool,
    ) -> None:
        """Without `outcomes` it writes rows alone."""
        self._outcomes = outcomes
        self._work, self._classifier, self._tally = work, classifier, tally
        self._db, self._stream, self._engine = work.after, classifier.plan.name, classifier.engine
        self._renewals: Mapping[str, Renewal] = {
            route: renewal
            for renewal in renewals
            for route, stream in work.renewed[renewal.target].items()
            if stream == self._stream
        }
        self._gone = {route for route, stream in work.gone.items() if stream == self._stream}
        self._holdings = Holdings(work.after, self._stream, kafka=work.reads_kafka)
        into = {table: staged.name for table, staged in work.staged.items()}
        self._rejects = RejectsTable(self._db, self._stream, self._engine, into[REJECTS.name])
        self._parked = ParkedTable(self._db, self._stream, self._engine, into[parked.PARKED.name])
        self._ledger = Ledger(self._db.store, into[LEDGER.name])
        self._dimensions = RowWriter(work.after, self._engine)

    def block(self, block: Block, done: np.ndarray, advance: Callable[[], None]) -> np.ndarray:
        """Leaves out the offsets of `done`, and returns it with those that need no second look."""
        work = self._work
        # A row that is its message's own has displaced no other.
        judges = work.load_id is None or any(it.keyed for it in self._renewals.values())
        judges = judges and self._holdings.reaches(block)
        if not (judges or self._gone or work.load_id is not None):
            return done
        messages = block_messages(self._db, self._stream, block)
        outcomes, offsets = messages["outcome"].to_numpy(), messages["offset"].to_numpy()
        wanted = (outcomes != WITHDRAWN) & ~np.isin(offsets, done)
        if work.load_id is not None:
            own = pc.equal(messages["load_id"], work.load_id).to_numpy()
            self._withdraw(messages.filter(wanted & own))
            done = np.union1d(done, offsets[own])
            wanted &= ~own & (outcomes != SKIPPED)
        if self._gone and self._outcomes:
            self.strike(messages.filter(wanted), {}, ahead=1)
        if judges:
            for batch in self._holdings.batches(block, messages.filter(wanted)):
                rows = offsets.searchsorted(batch.rows["offset"].to_numpy())
                with self._classifier.redact_errors():
                    for classified in self._classifier.judge_in_parts(batch):
                        part = offsets.searchsorted(classified.batch.rows["offset"].to_numpy())
                        self._batch(classified, messages.take(part))
                # Parked and rejected messages can move on while ingestion runs.
                done = np.union1d(done, offsets[rows][np.isin(outcomes[rows], (ACCEPTED, SKIPPED))])
                advance()
        return done

    def strike(self, messages: pa.Table, lost: Mapping[str, np.ndarray], ahead: int) -> None:
        """Takes off some messages' labels the routes that are gone, or whose row is lost."""
        labels = messages["label"]
        listed = np.isin(messages["outcome"].to_numpy(), (ACCEPTED, PARKED))
        routes = {
            r for label in labels.filter(listed).unique().to_pylist() for r in label.split(",")
        }
        had = {route: named(labels, route) & listed for route in sorted(routes - {""})}
        left = {
            route: mask & np.logical_not(lost.get(route, route in self._gone))
            for route, mask in had.items()
        }
        moved = np.logical_or.reduce([listed & False, *(had[r] != left[r] for r in had)])
        entries = messages.drop_columns("label").append_column("label", listing(left, len(labels)))
        self._record(entries.filter(moved), ahead)

    def _withdraw(self, messages: pa.Table) -> None:
        if not len(messages):
            return
        for route in self._renewals:
            self._mark(route, messages, gone=True)
            self._tally.had[route] += int(named(messages["label"], route).sum())
        if self._outcomes:
            self._tally.withdrawn += len(messages)
            entries = messages.drop_columns(["outcome", "label"])
            entries = entries.append_column("outcome", pa.repeat(WITHDRAWN, len(messages)))
            entries = entries.append_column("label", pa.repeat("", len(messages)))
            self._record(entries)
            self._resolve(messages, entries)

    def _batch(self, classified: ClassifiedBatch, before: pa.Table) -> None:
        ruling = Ruling(self._work, classified, before)
        outputs = {output.route.id: output for output in classified.outputs}
        for route, renewal in self._renewals.items():
            if renewal.fact and ruling.redone[route].any():
                columns, select = fact_rows(self._db, self._only(outputs[route], ruling))
                columns.remove("_rank")
                select = f"SELECT {names(columns)} FROM ({select})"
                self._db.store.write(renewal.redone.name, columns, select, self._engine)
            elif not renewal.fact:
                self._feed(route, classified, ruling)
            self._mark(route, before.filter(ruling.gone[route]), gone=True)
        ruling.count(self._tally)
        if not self._outcomes:
            return

        def stand(route: str, had: np.ndarray, gone: np.ndarray) -> np.ndarray:
            redone = ruling.redone[route]
            if route in self._renewals and any(self._work.period or ()):
                redone = redone & self._lands(outputs.get(route), len(before))
                gone = gone & ~self._outside(route, before, had & gone)
            stands: np.ndarray = redone | (had & ~gone)
            return stands

        entries = ruling.entries(stand)
        moved, outcomes = entries["moved"].to_numpy(), entries["outcome"].to_numpy()
        revisions = entries["revision"].to_numpy() + AHEAD
        faults = {
            r: f for r, f in classified.faults.items() if moved[r] and outcomes[r] == REJECTED
        }
        staged = ClassifiedBatch(classified.batch, faults, ruling.waits, classified.parked_values)
        self._rejects.write(staged, revisions)
        self._parked.write(staged, revisions)
        self._record(entries.filter(moved))
        self._resolve(before, entries)

    def _only(self, output: Output, ruling: Ruling) -> Output:
        rows = output.rows[ruling.redone[output.route.id][output.rows]]
        if len(rows) == len(output.rows):
            return output
        chosen = among(self._engine, "redone", rows)
        return Output(output.route, f"SELECT * FROM ({output.select}) WHERE {chosen}", rows)

    def _feed(self, route: str, classified: ClassifiedBatch, ruling: Ruling) -> None:
        """An old tombstone is carried as well, as only it knows the version that it deleted."""
        for group in ("feeds", "deletions"):
            for output in getattr(classified, group):
                if output.route.id == route and len((own := self._only(output, ruling)).rows):
                    alone = ClassifiedBatch(classified.batch)
                    getattr(alone, group).append(own)
                    self._dimensions.write(alone)
                    if group == "feeds":
                        self._mark(route, classified.batch.rows.take(own.rows), gone=False)

    def _lands(self, output: Output | None, size: int) -> np.ndarray:
        """The messages whose new row a rebuild's range admits."""
        mask = np.zeros(size, bool)
        if output and (fact := self._renewals[output.route.id].fact):
            time = output.route.columns[fact.time]
            within = self._renewals[output.route.id].in_period(time) if fact.fixed_time else "true"
            rows = f"SELECT groupArray(_row) AS rows FROM ({output.select}) WHERE {within}"
            mask[array_of(self._engine.query(rows), "rows")] = True
        return mask

    def _outside(self, route: str, before: pa.Table, asked: np.ndarray) -> np.ndarray:
        """Which of some messages have an old row outside a rebuild's range."""
        renewal = self._renewals[route]
        if not (asked.any() and renewal.fact and renewal.old):
            return np.zeros_like(asked)
        place = tuple(before[column][0].as_py() for column in POSITION[:2])
        offsets = before["offset"].to_numpy()
        found = self._db.store.query(f"""
            SELECT groupArray(_offset) AS offsets FROM {name(renewal.old)}
            WHERE (_source, _partition, _route) = {literal((*place, route.partition(".")[2]))}
                AND _offset IN {literal(offsets[asked].tolist())}
                AND NOT ({renewal.in_period(name(renewal.fact.time))})""")
        return np.isin(offsets, array_of(found, "offsets"))

    def _mark(self, route: str, positions: pa.Table, *, gone: bool) -> None:
        if len(positions) and self._renewals[route].old:
            self._engine.stage("places", positions.select(POSITION))
            places = ", ".join(f"assumeNotNull({column})" for column in POSITION)
            select = (
                f"SELECT {places}, {literal(route.partition('.')[2])}, {literal(gone)} FROM places"
            )
            table = self._renewals[route].redone.name
            self._db.store.write(table, [*PLACE, "_gone"], select, self._engine)

    def _record(self, entries: pa.Table, ahead: int = AHEAD) -> None:
        revisions = pc.add(entries["revision"], ahead)
        entries = entries.drop_columns("revision").append_column("revision", revisions)
        self._ledger.write(self._stream, entries, (), self._engine)

    def _resolve(self, before: pa.Table, entries: pa.Table) -> None:
        old = LedgerState(before["outcome"].to_numpy(), before["revision"].to_numpy())
        new = LedgerState(entries["outcome"].to_numpy(), entries["revision"].to_numpy() + AHEAD)
        for table in (self._rejects, self._parked):
            table.resolve_changed(before, old, new)
