"""What a step of a plan is, and the steps that reprocess a stream and fill a table."""

from dataclasses import dataclass, field

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import name
from tallystream.compiler.plans import ELEMENT_COLUMNS
from tallystream.migrate.create import project_rollups, project_views, target_tables, view_name
from tallystream.migrate.new_tables import NewTables, RowCounts
from tallystream.migrate.table_rebuild import TableRebuild
from tallystream.storage import resolvable
from tallystream.storage.database import Database
from tallystream.storage.parked import PARKED
from tallystream.storage.tables import SYSTEM


@dataclass
class Step:
    """A subclass describes itself when it is made, and `run` does what it has described."""

    text: str = ""
    history: list[str] = field(default_factory=list)
    """What becomes of the messages and rows that are already stored."""
    losses: list[str] = field(default_factory=list)
    """What it would destroy, each with its cost."""
    non_additive: list[str] = field(default_factory=list)
    """The lines of `history` that do more than add, so that the change needs `apply`."""
    sql: list[str] = field(default_factory=list)

    def run(self) -> None:
        """Does nothing for a step whose work is done elsewhere, such as during planning."""


class ReprocessStream(Step):
    """Done during planning, in scratch tables. It has no `text` if no message is affected."""

    def __init__(self, tables: NewTables, stream: str) -> None:
        super().__init__()
        self._change, self._stream, self._counts = tables.change, stream, tables.counts[stream]
        entries = self._change.before.ledger.outcome_counts(stream)
        if self._change.load_id is not None:
            if self._counts.withdrawn:
                self.text = f"Take back {count(self._counts.withdrawn, 'message')} of {stream}."
        elif total := sum(it.messages for it in entries if it.outcome != "withdrawn"):
            self._describe_reach(self._counts.chosen if self._change.partial else total)
            self.history += tables.affected[stream].reasons() if self._change.partial else []
            self._describe_outcomes()

    def _describe_reach(self, total: int) -> None:
        change, stream, done = self._change, self._stream, self._counts.reprocessed
        where = "raw or Kafka" if change.reads_kafka else "raw"
        which = count(total, "message") + " that can affect the range" * change.partial
        self.text = f"Reprocess {stream} from {where}: {done:,} of {which}."
        if done < total:
            private = stream in change.before.plans and change.before.plans[stream].private
            private &= not change.reads_kafka
            why = "the stream is private" if private else "they are no longer held"
            self.history.append(f"Cannot redo {count(total - done, 'message')}: {why}.")
            if change.after.project.streams[stream].topic and not change.reads_kafka:
                self.history.append(
                    "Afterwards, `tallystream rebuild` can read what the topic still holds."
                )

    def _describe_outcomes(self) -> None:
        counts, stream, history = self._counts, self._stream, self.history
        if counts.failed:
            history.append(
                f"Cannot redo {count(counts.failed, 'message')} that would now be rejected or wait "
                "for a dimension's row. Any rows of theirs stay."
            )
        if counts.parked:
            history.append(
                f"Parks {count(counts.parked, 'message')} until a dimension's row comes."
            )
        if counts.skips_rejected:
            history.append(f"Rejects {count(counts.skips_rejected, 'skipped message')}.")
        if counts.now_passing:
            self.non_additive.append(
                f"Accepts {count(counts.now_passing, 'reject')} of {stream} that would now pass."
            )
        if stale := self._stale_parked():
            self.non_additive.append(
                f"Up to {count(stale, 'parked message')} of {stream} lack fields that the new "
                "routes need. They become rejects, for `tallystream replay`."
            )
        history += self.non_additive
        for fault, messages in counts.rejected.most_common():
            cause = ": ".join(filter(None, [fault.kind, fault.field, fault.reason]))
            self.losses.append(
                f"Rejects {count(messages, 'message')} of {stream} that passed before, and takes "
                f"their rows from every fact ({cause}). If older messages lack a field, end its "
                "type with ?."
            )
        for dimension, rows in counts.rows_parked.items():
            self.losses.append(
                f"Takes {count(rows, 'row')} of {stream} out of the facts, as {dimension} has no "
                "row for them. With `missing: keep` they stay."
            )

    def _stale_parked(self) -> int:
        """Counts the parked messages, if the values kept of them no longer fit their routes."""
        before, after, stream = self._change.before, self._change.after, self._stream
        if stream not in before.plans:
            return 0
        was, now = (
            {it.id: it.parked_contract.slots[0].keys for it in plan.routes if it.parked_contract}
            for plan in (before.plans[stream], after.plans[stream])
        )
        if was.items() <= now.items():
            return 0
        parked = resolvable.unresolved(PARKED, [stream])
        return int(after.store.rows(f"SELECT count() AS n FROM {parked}")[0]["n"])


class FillTable(Step):
    """Fills a new table with the redone rows, and the old rows that cannot be redone."""

    def __init__(self, tables: NewTables, rebuild: TableRebuild) -> None:
        super().__init__(sql=[create_sql(table) for table in rebuild.tables])
        self._tables, self._change, self.rebuild = tables, tables.change, rebuild
        self._what = label(rebuild.target)
        self._routes = self._change.rebuilt[rebuild.target]
        self.rows = tables.rows(rebuild) if rebuild.old else RowCounts()
        if rebuild.fact or rebuild.old:
            self.sql += rebuild.fill_sql()
        if rebuild.old:
            old = count(self.rows.old, "row")
            self.text = f"Rebuild {self._what} beside its old table of {old}."
            self._describe_history()
            self._describe_losses()
        else:
            taken = sum(tables.counts[stream].taken[r] for r, stream in self._routes.items())
            self.text = f"Create {self._what}."
            self.history.append(f"Fills it from {count(taken, 'message')}.")

    def run(self) -> None:
        # A dimension is filled during planning, since reprocessing looks it up.
        if self.rebuild.fact:
            self._tables.fill(self.rebuild)

    def _describe_history(self) -> None:
        rebuild, rows, history = self.rebuild, self.rows, self.history
        if self._change.load_id is not None:
            deletes = f" and {count(rows.deletes_dropped, 'delete')}" * bool(rows.deletes_dropped)
            history.append(f"Drops the load's {count(rows.dropped, 'row')}{deletes}.")
            if rebuild.keyed and self._dropped:
                history.append("Versions that they had displaced come back, where those are held.")
            return
        history.append(f"Redoes {count(rows.redone, 'row')}.")
        if rows.dropped:
            history.append(f"Drops {count(rows.dropped, 'row')} whose messages now give none.")
        if rows.copied:
            text = f"Copies {count(rows.copied, 'row')} that it cannot redo, with their old values."
            added = ", ".join(
                c for c in rebuild.now.columns if c not in (*rebuild.was.columns, *ELEMENT_COLUMNS)
            )
            history.append(f"{text} These columns stay empty in them: {added}." if added else text)
        if (self._dropped or rebuild.rekeyed) and (lost := self._lost_versions()):
            history.append(
                f"Cannot bring back {count(lost, 'displaced version')}: their messages are no "
                "longer held."
            )

    def _describe_losses(self) -> None:
        rebuild, rows, what, losses = self.rebuild, self.rows, self._what, self.losses
        needed = "the new time, key or tenant" if rebuild.fact else "a field that is required"
        remedy = "To stop a route and keep its rows, set `enabled: false` on it"
        for dropped, why in (
            (rows.route_removed, f"with the route that took them. {remedy}"),
            (rows.uncopyable, f"that cannot be redone and have no value for {needed}"),
            (rows.merged, "that cannot be redone and share the new key with another"),
        ):
            if dropped:
                losses.append(f"Drops {count(dropped, 'row')} of {what} {why}.")
        if rows.deletes_forgotten:
            losses.append(
                f"Drops {count(rows.deletes_forgotten, 'delete')} of {what} that cannot be redone "
                "under the new key. The rows that they deleted can come back."
            )
        for column, values in rows.emptied.items():
            private = (rebuild.target, column) in self._change.private_columns
            losses.append(
                f"Empties {count(values, 'value')} of {column} in {what} that cannot be redone and "
                + ("show a private field." if private else "do not fit the new type.")
            )
        if self._change.load_id is not None and (keys := min(self._dropped, self._lost_versions())):
            losses.append(
                f"Up to {count(keys, 'key')} of {what} cannot get back the version that the load "
                "displaced, as its message is no longer held."
            )
        was, now = rebuild.was.columns, rebuild.now.columns
        for column in (column for column in was if column not in (*now, *ELEMENT_COLUMNS)):
            filled = f"{'notEmpty' if was[column].item else 'isNotNull'}({name(column)})"
            if values := count_rows(self._change.after.store, rebuild.old or "", filled):
                losses.append(f"Drops column {column} of {what}, with {count(values, 'value')}.")

    @property
    def _dropped(self) -> int:
        return self.rows.dropped + self.rows.deletes_dropped

    def _lost_versions(self) -> int:
        """The messages that gave a row which another displaced, and that cannot be redone."""
        if not self.rebuild.keyed:
            return 0
        gave = sum(
            entry.messages
            for route, stream in self._routes.items()
            for entry in self._change.before.ledger.outcome_counts(stream)
            if entry.outcome in ("accepted", "parked") and route in entry.label.split(",")
        )
        current = self.rows.not_retained - self.rows.route_removed + self.rows.deletes_not_retained
        return max(0, gave - self._tables.messages_with_row(self.rebuild) - current)


def setup_steps(db: Database) -> list[Step]:
    """Describes how `recovery` sets up a store that has no project yet."""
    views = project_views(db)
    steps = [Step("Set up the store, which is empty.", sql=[create_sql(t) for t in SYSTEM])]
    for target in db.applied.tables:
        view = f"CREATE VIEW {name(view_name(target))} AS {views[view_name(target)]}"
        sql = [*map(create_sql, target_tables(db, target)), view]
        steps.append(Step(f"Create {label(target)}.", sql=sql))
    rollups = [create_sql(table) for table in project_rollups(db)]
    return [*steps, Step("Create the rollups.", sql=rollups)] if rollups else steps


def label(target: str) -> str:
    """`facts.views` as "fact views"."""
    return target.replace("s.", " ", 1)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def count_rows(store: Store, table: str, condition: str = "true") -> int:
    [row] = store.rows(f"SELECT count() AS n FROM {name(table)} FINAL WHERE {condition}")
    return int(row["n"])


def create_sql(table: Table) -> str:
    return f"CREATE TABLE {name(table.name)} {table.definition()}"
