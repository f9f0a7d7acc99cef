"""Plans a change, a rebuild or an unload. Planning fills scratch tables, so its counts are real."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from tallystream.batch.outcomes import OUTCOMES, WITHDRAWN
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.compiler.plans import ELEMENTS
from tallystream.errors import Error, UsageError, suggest
from tallystream.migrate.affected import unrecorded_messages
from tallystream.migrate.apply import Plan
from tallystream.migrate.change import Change, Period, with_new_tables
from tallystream.migrate.create import route_streams, targets
from tallystream.migrate.difference import Difference, gaps
from tallystream.migrate.new_tables import NewTables, Progress
from tallystream.migrate.order import in_recorded_order
from tallystream.migrate.stored import database
from tallystream.project.model import Project
from tallystream.storage.database import Database


def compare(before: Database, project: Project) -> tuple[Database, Difference]:
    """Compiles `project` for `before`'s store, still with the old tables, and compares the two."""
    project = in_recorded_order(project, before.project)
    applied = replace(before.applied, definition=project.definition(), gaps={})
    after = database(project, before.store, applied)
    if nullable := gaps(before, project, after.layout):
        after = database(project, before.store, replace(applied, gaps=nullable))
    return after, Difference(before, after)


@contextmanager
def plan_change(
    before: Database, after: Database, difference: Difference, progress: Progress = lambda _: None
) -> Iterator[Plan]:
    rebuilt, changed = set(difference.targets), set(difference.streams)
    while True:
        target, generation = with_new_tables(before, after, rebuilt)
        change = Change(
            "apply", before, target, generation, changed, difference.same_messages, difference.kept
        )
        with _prepared(change, progress) as tables:
            # A message that is rejected, or no longer is, affects every fact of its stream.
            streams = {stream for stream, it in tables.counts.items() if it.needs_more_tables}
            if not streams:
                yield Plan(tables, difference)
                return
        rebuilt |= _fed_by(after, streams)


@contextmanager
def plan_rebuild(db: Database, name: str, period: Period, progress: Progress) -> Iterator[Plan]:
    known = {target.partition(".")[2]: target for target in targets(db.project)}
    if name not in known:
        raise UsageError(f"There is no fact {name!r}. {suggest(name, known)}")
    if name not in db.project.facts and any(period):
        raise UsageError(f"The dimension {name} has no time. Leave out --from and --to.")
    after, generation = with_new_tables(db, db, [known[name]])
    routes = route_streams(db.project)
    change = Change("rebuild", db, after, generation, same_messages=routes, period=period)
    with _prepared(change, progress) as tables:
        yield Plan(tables)


@contextmanager
def plan_unload(db: Database, load_id: str, progress: Progress) -> Iterator[Plan]:
    entries = [(stream, it) for stream in db.plans for it in db.ledger.outcome_counts(stream)]
    loads = dict.fromkeys(it.load_id for _, it in entries if it.load_id)
    streams = {
        s for s, it in entries if it.load_id == load_id and it.outcome != OUTCOMES[WITHDRAWN]
    }
    streams |= {s for s in db.plans.keys() - streams if unrecorded_messages(db, s, load_id)}
    if load_id not in loads and not streams:
        known = suggest(load_id, list(loads)[-20:]) if loads else "Nothing has been loaded."
        raise UsageError(
            f"Cannot unload {load_id!r}: no stored message has this load id. A message keeps the "
            f"id of the first load that brought it, so give that id. {known}"
        )
    after, generation = with_new_tables(db, db, _fed_by(db, streams))
    kept = {
        f"{fact.name}.{route}": [*(c for c in fact.columns if c != ELEMENTS), "_identity"]
        for fact in db.layout.facts.values()
        for route in db.project.facts[fact.name].routes
    }
    routes = route_streams(db.project)
    change = Change("unload", db, after, generation, (), routes, kept, None, load_id, streams)
    with _prepared(change, progress) as tables:
        yield Plan(tables)


def _fed_by(db: Database, streams: set[str]) -> set[str]:
    return {t for t, routes in targets(db.project).items() if streams & set(routes.values())}


@contextmanager
def _prepared(change: Change, progress: Progress) -> Iterator[NewTables]:
    tables = NewTables(change, progress)
    try:
        tables.create()
        yield tables
    except EngineError as error:
        if not (tables.claimed or isinstance(error, StoreUnavailable)):
            # A change that ends drops the scratch tables of every other.
            change.before.check_current()
        raise
    finally:
        # What cannot be dropped now goes with the next change.
        with suppress(Error):
            tables.discard()
