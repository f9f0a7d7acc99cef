"""A draft in words: its steps, what becomes of history, and what it would destroy."""

from collections import Counter
from dataclasses import dataclass, field

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import name
from tallystream.compiler.plans import RoutePlan
from tallystream.migrate import chores
from tallystream.migrate.create import (
    project_rollups,
    project_views,
    target_table,
    unused,
    view_name,
)
from tallystream.migrate.difference import Difference
from tallystream.migrate.draft import Draft, Rows
from tallystream.migrate.renewal import Renewal
from tallystream.rollups.rollup import rollup_tables
from tallystream.storage import resolvable
from tallystream.storage.database import Database
from tallystream.storage.ledger import Tally
from tallystream.storage.parked import PARKED
from tallystream.storage.tables import SYSTEM


@dataclass
class Step:
    text: str
    history: list[str] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)


@dataclass
class Plan:
    draft: Draft
    difference: Difference | None
    steps: list[Step] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """What it would destroy, each with its cost."""
    moves: list[str] = field(default_factory=list)
    """Why it does more than add."""
    unfit: list[Renewal] = field(default_factory=list)
    """The targets that lose rows which can be neither redone nor copied."""

    @property
    def additive(self) -> bool:
        return self.difference is not None and not (self.moves or self.losses)

    @property
    def automatic(self) -> bool:
        """Whether any command applies it, because no data is at stake."""
        empty = self.difference is not None and self.difference.holds_no_messages()
        return self.additive or (empty and not self.losses)


def describe(draft: Draft, difference: Difference | None = None) -> Plan:
    plan = Plan(draft, difference, moves=list(difference.beyond_adding) if difference else [])
    if difference or draft.work.streams:
        _Describer(plan).run()
    return plan


def first_steps(db: Database) -> list[Step]:
    """For a store that has no project yet."""
    views = project_views(db)
    steps = [Step("Set up the store, which is empty.", sql=[_creation(t) for t in SYSTEM])]
    for target in db.applied.tables:
        view = f"CREATE VIEW {name(view_name(target))} AS {views[view_name(target)]}"
        steps.append(
            Step(f"Create {_called(target)}.", sql=[_creation(target_table(db, target)), view])
        )
    rollups = [_creation(table) for table in project_rollups(db)]
    return [*steps, Step("Create the rollups.", sql=rollups)] if rollups else steps


def _called(target: str) -> str:
    return target.replace("s.", " ", 1)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _creation(table: Table) -> str:
    return f"CREATE TABLE {name(table.name)} {table.definition()}"


class _Describer:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.draft, self.work = plan, plan.draft, plan.draft.work
        self.before, self.after, self.store = (
            self.work.before,
            self.work.after,
            self.work.after.store,
        )
        self.ledger: dict[str, list[Tally]] = {
            stream: self.before.ledger.tallies(stream) for stream in self.work.streams
        }

    def run(self) -> None:
        judging = [step for stream in self.work.streams if (step := self._stream(stream))]
        building = [self._renewal(renewal) for renewal in self.draft.renewals]
        ending = [*self._rollups(), *self._purges(), *self._drops()]
        if self.plan.additive and building:
            pause = Step("Hold ingestion for a moment, and add what has come in the meantime.")
            building.append(pause)
        elif building:
            building.insert(
                0, Step("Pause ingestion, and classifier what has come in the meantime.")
            )
        self.plan.steps = [*judging, *building, self._swap(), *ending]

    def _messages(self, stream: str) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for tally in self.ledger[stream]:
            outcomes[tally.outcome] += tally.messages * (tally.outcome != "withdrawn")
        return outcomes

    def _stream(self, stream: str) -> Step | None:
        work, tally, total = self.work, self.draft.tallies[stream], self._messages(stream).total()
        if work.load_id is not None:
            text = f"Take back {count(tally.withdrawn, 'message')} of {stream}."
            return Step(text) if tally.withdrawn else None
        if not total:
            return None
        where = "raw or Kafka" if work.reads_kafka else "raw"
        step = Step(
            f"Classifier anew what {where} holds of {stream}: "
            f"{tally.judged:,} of {count(total, 'message')}."
        )
        if tally.judged < total:
            private = stream in self.before.plans and self.before.plans[stream].private
            why = (
                "the stream is private"
                if private and not work.reads_kafka
                else "they are no longer held"
            )
            step.history.append(f"Cannot redo {count(total - tally.judged, 'message')}: {why}.")
            if self.after.project.streams[stream].topic and not work.reads_kafka:
                step.history.append(
                    "Afterwards, `tallystream rebuild` can read what the topic still holds."
                )
        if tally.failed:
            step.history.append(
                f"Cannot redo {count(tally.failed, 'message')} that would now be rejected or wait "
                "for a dimension's row. Any rows of theirs stay."
            )
        if tally.parked:
            step.history.append(
                f"Parks {count(tally.parked, 'message')} until a dimension's row comes."
            )
        if tally.unskipped:
            step.history.append(f"Rejects {count(tally.unskipped, 'skipped message')}.")
        if tally.revived:
            step.history.append(
                text
                := f"Takes in {count(tally.revived, 'reject')} of {stream} that would now pass."
            )
            self.plan.moves.append(text)
        for fault, messages in tally.rejected.most_common():
            cause = ": ".join(filter(None, [fault.kind, fault.field, fault.reason]))
            self.plan.losses.append(
                f"Rejects {count(messages, 'message')} of {stream} that passed before, and takes "
                f"their rows from every fact ({cause}). If older messages lack a field, end its "
                "type with ?."
            )
        for dimension, rows in tally.stranded.items():
            self.plan.losses.append(
                f"Takes {count(rows, 'row')} of {stream} out of the facts, as {dimension} has no "
                "row for them. With `missing: keep` they stay."
            )
        if stale := self._stale_memos(stream):
            step.history.append(
                text := (
                    f"Up to {count(stale, 'parked message')} of {stream} kept too little for the "
                    "new routes. They become rejects, for `tallystream replay`."
                )
            )
            self.plan.moves.append(text)
        return step

    def _stale_memos(self, stream: str) -> int:
        def memos(routes: tuple[RoutePlan, ...]) -> dict[str, object]:
            return {
                route.id: route.parked_contract.slots[0].keys
                for route in routes
                if route.parked_contract
            }

        if stream not in self.before.plans:
            return 0
        was, now = memos(self.before.plans[stream].routes), memos(self.after.plans[stream].routes)
        if was.items() <= now.items():
            return 0
        [row] = self.store.rows(
            f"SELECT count() AS n FROM {resolvable.unresolved(PARKED, [stream])}"
        )
        return int(row["n"])

    def _renewal(self, renewal: Renewal) -> Step:
        what = _called(renewal.target)
        sql = [_creation(renewal.table)]
        sql += [renewal.merge(), *renewal.marks()] if renewal.fact or renewal.old else []
        if not renewal.old:
            routes = self.work.renewed[renewal.target].items()
            taken = sum(self.draft.tallies[stream].taken[route] for route, stream in routes)
            return Step(f"Create {what}.", [f"Fills it from {count(taken, 'message')}."], sql)
        rows = self.draft.rows(renewal)
        step = Step(f"Rebuild {what} beside its old table of {count(rows.old, 'row')}.", sql=sql)
        self._history(renewal, rows, step.history)
        self._losses(renewal, what, rows)
        return step

    def _history(self, renewal: Renewal, rows: Rows, history: list[str]) -> None:
        if self.work.load_id is not None:
            history.append(f"Drops the load's {count(rows.dropped, 'row')}.")
            if renewal.keyed and rows.dropped:
                history.append("Versions that they had displaced come back, where those are held.")
            return
        history.append(f"Redoes {count(rows.redone, 'row')}.")
        if rows.dropped:
            history.append(f"Drops {count(rows.dropped, 'row')} whose messages now give none.")
        if rows.carried:
            text = (
                f"Copies {count(rows.carried, 'row')} that it cannot redo, with their old values."
            )
            was, now = renewal.was.columns, renewal.now.columns
            added = ", ".join(column for column in now if column not in was)
            history.append(f"{text} These columns stay empty in them: {added}." if added else text)
        if (rows.dropped or renewal.rekeyed) and (hidden := self._hidden(renewal, rows)):
            history.append(
                f"Cannot bring back {count(hidden, 'displaced version')}: their messages are no "
                "longer held."
            )

    def _losses(self, renewal: Renewal, what: str, rows: Rows) -> None:
        losses = self.plan.losses
        if rows.unrouted:
            losses.append(
                f"Drops {count(rows.unrouted, 'row')} of {what} with the route that took them. To "
                "stop a route and keep its rows, set `enabled: false` on it."
            )
        if rows.unfit:
            self.plan.unfit.append(renewal)
            needed = "the new time, key or tenant" if renewal.fact else "a field that is required"
            losses.append(
                f"Drops {count(rows.unfit, 'row')} of {what} that cannot be redone and have no "
                f"value for {needed}."
            )
        if rows.merged:
            losses.append(
                f"Drops {count(rows.merged, 'row')} of {what} that cannot be redone and share the "
                "new key with another."
            )
        for column, values in rows.blanked.items():
            private = (renewal.name, column) in self.work.private_columns
            losses.append(
                f"Empties {count(values, 'value')} of {column} in {what} that cannot be redone and "
                + ("show a private field." if private else "do not fit the new type.")
            )
        if self.work.load_id is not None and (
            keys := min(rows.dropped, self._hidden(renewal, rows))
        ):
            losses.append(
                f"Up to {count(keys, 'key')} of {what} cannot get back the version that the load "
                "displaced, as its message is no longer held."
            )
        was, now = renewal.was.columns, renewal.now.columns
        for column in (column for column in was if column not in now):
            filled = (
                f"notEmpty({name(column)})" if was[column].item else f"isNotNull({name(column)})"
            )
            if values := self._rows(renewal.old or "", filled):
                losses.append(f"Drops column {column} of {what}, with {count(values, 'value')}.")

    def _hidden(self, renewal: Renewal, rows: Rows) -> int:
        """The messages that gave a row which another displaced, and that cannot be redone."""
        if not renewal.keyed:
            return 0
        gave = sum(
            tally.messages
            for route, stream in self.work.renewed[renewal.target].items()
            for tally in self.ledger[stream]
            if tally.outcome in ("accepted", "parked") and route in tally.label.split(",")
        )
        return max(0, gave - self.draft.had(renewal) - (rows.unheld - rows.unrouted))

    def _rows(self, table: str, condition: str = "true") -> int:
        [row] = self.store.rows(f"SELECT count() AS n FROM {name(table)} FINAL WHERE {condition}")
        return int(row["n"])

    def _swap(self) -> Step:
        views = project_views(self.after)
        moved = [view_name(target) for target in self.work.renewed]
        sql = [f"CREATE OR REPLACE VIEW {name(view)} AS {views[view]}" for view in moved]
        sql += [
            chores.fold(table, staged) for table, staged in chores.of(self.work)["fold"].items()
        ]
        return Step(
            "Swap the new tables in, all at once." if moved else "Record the change.", sql=sql
        )

    def _rollups(self) -> list[Step]:
        known = {table.name for table in project_rollups(self.before)}
        steps = []
        for fact in self.after.layout.facts.values():
            wanted = rollup_tables(self.after.layout, fact, self.after.fact_table(fact.name))
            if sql := [_creation(table) for table in wanted if table.name not in known]:
                history = ["They cover all its history. Reads are exact in the meantime."]
                steps.append(Step(f"Fill new rollups of {fact.name} from its rows.", history, sql))
        return steps

    def _purges(self) -> list[Step]:
        steps = []
        for stream in self.work.purged:
            if texts := chores.texts_held(self.store, stream):
                self.plan.losses.append(
                    f"Deletes the text of {stream} from {count(texts, 'row')} of raw, the "
                    "rejects and the like, since a private stream may keep none."
                )
                steps.append(
                    Step(f"Delete the text held of {stream}.", sql=chores.purge_sql(stream))
                )
        return steps

    def _drops(self) -> list[Step]:
        for target, table in self.before.applied.tables.items():
            if target not in self.after.applied.tables and (rows := self._rows(table)):
                self.plan.losses.append(f"Drops {_called(target)}, with {count(rows, 'row')}.")
        old = {
            *self.before.applied.tables.values(),
            *(t.name for t in project_rollups(self.before)),
        }
        tables = [*chores.of(self.work)["views"], *unused(self.after, old)]
        sql = [f"DROP TABLE {name(table)}" for table in tables]
        return [Step("Drop the tables that are no longer used.", sql=sql)] if sql else []
