"""A plan as a list of steps, and the steps that claim, swap and clean up. See docs/apply.md."""

import time
from contextlib import closing, suppress
from dataclasses import replace

import pyarrow as pa
import structlog

from tallystream.batch.model import Fault
from tallystream.batch.outcomes import REJECTED
from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.clickhouse.quoting import name
from tallystream.errors import Error, Unavailable
from tallystream.ingest.pipeline import Pipeline
from tallystream.migrate import cleanup
from tallystream.migrate.change import Change
from tallystream.migrate.claims import TIMEOUT, Claim, Superseded, claim
from tallystream.migrate.create import (
    project_rollups,
    project_tables,
    project_views,
    unused,
    view_name,
)
from tallystream.migrate.difference import Difference
from tallystream.migrate.new_tables import NewTables
from tallystream.migrate.private_text import labels_to_purge
from tallystream.migrate.recovery import cancel
from tallystream.migrate.retention import DropExpired
from tallystream.migrate.steps import (
    FillTable,
    ReprocessStream,
    Step,
    count,
    count_rows,
    create_sql,
    label,
)
from tallystream.sources.originals import originals
from tallystream.sources.retained import in_flight
from tallystream.storage import parked, resolvable
from tallystream.storage.applied import read_applied
from tallystream.storage.batches import write_reprocessed
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.labels import has_labels
from tallystream.storage.positions import POSITION, index_in
from tallystream.storage.rejects import REJECTS

log = structlog.get_logger()

_OUTDATED = "Messages arrived after the plan was made, and change it. Run the command again."


class Plan:
    """The steps that `plan` prints and `run` runs, and the state that they pass on."""

    def __init__(self, tables: NewTables, difference: Difference | None = None) -> None:
        self.tables, self.change, self.difference = tables, tables.change, difference
        self.claim: Claim | None = None
        self.db = self.change.before
        """The database as the steps so far have left it."""
        self.postponed: dict[str, list[pa.Table]] = {}
        """By stream, the unfinished batches that only the new project can complete."""
        self.allow_loss, self.started = False, 0.0

        streams = [it for s in self.change.streams if (it := ReprocessStream(tables, s)).text]
        self.fills = [FillTable(tables, rebuild) for rebuild in tables.rebuilds]
        clean_up = CleanUp(self)
        expiry = DropExpired(self.change, lambda: self.db)
        last = [clean_up, expiry] if expiry.text else [clean_up]
        self.losses = [loss for step in (*streams, *self.fills, *last) for loss in step.losses]
        self.non_additive = list(difference.non_additive) if difference else []
        self.non_additive += [line for step in streams for line in step.non_additive]
        self.additive = difference is not None and not (self.non_additive or self.losses)
        # A change that only adds fills its tables while ingestion goes on.
        pause = ClaimStore(self)
        middle = [*self.fills, pause] if self.additive else [pause, *self.fills]
        steps = [*streams, *middle, Swap(self), *last]
        self.steps: list[Step] = steps if difference or self.change.streams else []

    @property
    def automatic(self) -> bool:
        """Whether any command applies it, because no data is at stake."""
        empty = self.difference is not None and self.difference.holds_no_messages()
        return self.additive or (empty and not self.losses)

    def run(self, *, allow_loss: bool = False) -> Database:
        """Until the swap, the store is as it was. After it, any process can do the rest."""
        self.refuse_losses(allow_loss)
        self.allow_loss, self.started = allow_loss, time.monotonic()
        try:
            for step in self.steps:
                step.run()
        except BaseException as error:
            if self.claim and not self.tables.swapped:
                # If the store is unreachable, the claim stays until the command is run again.
                with suppress(Unavailable):
                    if read_applied(self.db.store).revision == self.claim.applied.revision:
                        cancel(self.db.project, self.claim)
                    elif isinstance(error, Error):
                        raise Superseded from None
            raise
        return self.db

    def refuse_losses(self, allow_loss: bool) -> None:
        if self.losses and not allow_loss:
            costs = "".join(f"\n  - {loss}" for loss in self.losses)
            raise Error(
                f"This would destroy data, so nothing was changed.{costs}\n"
                "To go ahead, add --allow-data-loss."
            )


class ClaimStore(Step):
    """Stops workers and other changes, then catches up with what came after planning."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._is_long = plan, bool(plan.fills) and not plan.additive
        pause = "Pause ingestion" if self._is_long else "Hold ingestion for a moment"
        catch_up = ", and reprocess what has come in the meantime" if plan.change.streams else ""
        super().__init__(f"{pause}{catch_up}.")

    def run(self) -> None:
        plan, before = self._plan, self._plan.change.before
        timeout = 6 * TIMEOUT + time.monotonic() - plan.started if plan.fills else TIMEOUT
        pending = {"command": plan.change.command, "patience": None if self._is_long else timeout}
        before.check_current()
        plan.tables.claimed = True
        plan.claim = claim(before.store, before.applied, pending)
        if plan.claim.applied.author != before.applied.author:
            raise Superseded
        plan.db = replace(before, applied=plan.claim.applied)
        for stream in plan.change.streams:
            if stream in before.plans:
                self._complete_or_postpone(stream)
        self._catch_up()

    def _complete_or_postpone(self, stream: str) -> None:
        positions = list(in_flight(self._plan.db, stream))
        if unloaded := self._plan.tables.unrecorded.get(stream):
            positions = [some.filter(index_in(some, unloaded) < 0) for some in positions]
        try:
            _complete_batches(self._plan.db, stream, positions)
        except (StoreUnavailable, SchemaChanged):
            raise
        except Error:
            # The batch may be unfinished because of the very mistake that this change corrects.
            if stream not in self._plan.change.changed:
                raise
            self._plan.postponed[stream] = positions

    def _catch_up(self) -> None:
        plan, tables = self._plan, self._plan.tables
        blocks = tables.catch_up()
        for it in tables.counts.values():
            does_more_than_add = it.rejected or it.now_passing or it.rows_parked
            if it.needs_more_tables or (plan.additive and does_more_than_add):
                raise SchemaChanged(_OUTDATED)
        if blocks and plan.additive:
            for rebuild in tables.rebuilds:
                if rebuild.fact:
                    tables.fill(rebuild, blocks)
        elif blocks:
            # The new messages can add losses, and rows that cannot be copied.
            latest = Plan(tables, plan.difference)
            latest.refuse_losses(plan.allow_loss)
            plan.fills = latest.fills


class Swap(Step):
    """Writes the one record that switches every reader and worker to the new tables."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        swaps = "Swap the new tables in, all at once."
        super().__init__(swaps if plan.fills else "Record the change.")

    def run(self) -> None:
        plan, change = self._plan, self._plan.change
        assert plan.claim
        plan.tables.record_lost_rows([it.rebuild for it in plan.fills if it.rows.uncopyable])
        for stream in change.changed:
            _send_dead_letters(change, stream)
        plan.claim.check()
        plan.tables.swapped = True
        pending = {"command": change.command, "patience": TIMEOUT}
        applied = replace(change.after.applied, pending=pending, chores=cleanup.tasks(change))
        plan.db = replace(change.after, applied=plan.claim.swap(applied))
        for stream, counts in plan.tables.counts.items() if change.load_id is None else ():
            snapshots = sorted(counts.snapshots) if counts.now_passing else []
            write_reprocessed(plan.db.store, stream, counts.taken.total(), snapshots)
        for stream, positions in plan.postponed.items():
            try:
                _complete_batches(plan.db, stream, positions)
            except Error:
                log.warning("an unfinished batch is left for the next load or run", stream=stream)


class CleanUp(Step):
    """Runs from the swap's record alone, so that another process can do it instead."""

    def __init__(self, plan: Plan) -> None:
        super().__init__("Clean up, and let ingestion go on.")
        self._plan, before, after = plan, plan.change.before, plan.change.after
        tasks, views = cleanup.tasks(plan.change), project_views(after)
        self.sql += [cleanup.copy_staged(*pair) for pair in reversed(tasks["fold"].items())]
        self._describe_purges(plan.change)
        old = project_tables(before)
        rollups = [create_sql(it) for it in project_rollups(after) if it.name not in old]
        if rollups and not plan.change.partial:
            self.history.append("Fills new rollups from all history. Reads are exact meanwhile.")
            self.sql += rollups
        for view in map(view_name, plan.change.rebuilt):
            self.sql.append(f"CREATE OR REPLACE VIEW {name(view)} AS {views[view]}")
        if dropped := [*tasks["views"], *unused(after, old)]:
            self.history.append("Drops the tables that are no longer used.")
            self.sql += [f"DROP TABLE {name(table)}" for table in dropped]
        for target, table in before.applied.tables.items():
            if target not in after.applied.tables and (rows := count_rows(after.store, table)):
                self.losses.append(f"Drops {label(target)}, with {count(rows, 'row')}.")

    def _describe_purges(self, change: Change) -> None:
        store = change.after.store
        for stream in change.purged:
            if texts := cleanup.count_stored_text(store, stream):
                self.history.append(f"Deletes the stored text of {stream}.")
                self.sql += cleanup.purge_sql(stream)
                self.losses.append(
                    f"Deletes the text of {stream} from {count(texts, 'row')} of raw, the "
                    "rejects, parking and drift's samples, since a private stream may keep none."
                )
            for setting in labels_to_purge(change.after, stream):
                if has_labels(store, stream, [setting]):
                    self.losses.append(
                        f"Deletes the stored values of the `{setting}` field of {stream}, since "
                        "they may be of a field that is now private. No total changes."
                    )
        for stream, keys in change.kept_parked_keys.items():
            if messages := parked.count_with_values(store, stream, keys):
                self.losses.append(
                    f"Deletes the values of {count(messages, 'parked message')} of {stream}, since "
                    "they may show a private field. Each becomes a reject, which "
                    "`tallystream replay` can redo if a topic still holds the message."
                )

    def run(self) -> None:
        self._plan.db = cleanup.finish(self._plan.db)


def _complete_batches(db: Database, stream: str, unfinished: list[pa.Table]) -> None:
    """Completes the batches that workers had begun.

    A worker that checked the revision just before the claim will still write the ledger and
    commit. Its messages are in raw by then, so they are found here and redone with the rest.
    """
    for positions in unfinished:
        with Pipeline(db, stream) as pipeline:
            for batch in originals(db, stream, positions):
                pipeline.process(batch, reprocess=True)


def _send_dead_letters(change: Change, stream: str) -> None:
    db = change.after
    if not db.project.streams[stream].dead_letters:
        return
    from tallystream.sources.kafka.dead_letters import DeadLetters

    columns = [*POSITION, "class", "field", "reason"]
    for rows in resolvable.pages(db.store, change.staged[REJECTS.name], stream, columns):
        rows = rows.filter(db.ledger.states(stream, rows).outcomes != REJECTED)
        for batch in originals(db, stream, rows.select(POSITION)):
            causes = rows.take(index_in(batch.rows, rows)).to_pylist()
            faults = [Fault(it["class"], it["field"], it["reason"]) for it in causes]
            with closing(DeadLetters(db, stream)) as letters:
                letters.send(replace(batch, faults=dict(enumerate(faults))))
