"""Drafts a change, a rebuild or an unload. The draft is what `apply.run` then swaps in."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from tallystream.batch.outcomes import OUTCOMES, WITHDRAWN
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.errors import Error, UsageError, suggest
from tallystream.migrate.create import targets
from tallystream.migrate.difference import Difference, gaps
from tallystream.migrate.draft import Draft, Progress
from tallystream.migrate.order import in_recorded_order
from tallystream.migrate.steps import Plan, describe
from tallystream.migrate.stored import database
from tallystream.migrate.work import Period, Work, renewing
from tallystream.project.model import Project
from tallystream.storage.database import Database


def quietly(_: str) -> None:
    pass


def compare(before: Database, project: Project) -> tuple[Database, Difference]:
    """A project as it would stand in `before`'s store, but for its tables, and how they differ."""
    project = in_recorded_order(project, before.project)
    applied = replace(before.applied, definition=project.definition(), gaps={})
    after = database(project, before.store, applied)
    if holes := gaps(before, project, after.layout):
        after = database(project, before.store, replace(applied, gaps=holes))
    return after, Difference(before, after)


@contextmanager
def plan_change(
    before: Database, after: Database, difference: Difference, progress: Progress = quietly
) -> Iterator[Plan]:
    renewed, changed = set(difference.targets), set(difference.streams)
    while True:
        tabled, generation = renewing(before, after, renewed)
        work = Work(
            "apply", before, tabled, generation, changed, difference.steady, difference.kept
        )
        with _drafted(work, progress) as draft:
            # A message that is rejected, or no longer is, moves in every fact of its stream.
            spread = {stream for stream, tally in draft.tallies.items() if tally.spreads}
            if not spread:
                yield describe(draft, difference)
                return
        renewed |= _fed_by(after, spread)


@contextmanager
def plan_rebuild(
    db: Database, name: str, period: Period, progress: Progress = quietly
) -> Iterator[Plan]:
    known = {target.partition(".")[2]: target for target in targets(db.project)}
    if name not in known:
        raise UsageError(f"There is no fact {name!r}. {suggest(name, known)}")
    if name not in db.project.facts and any(period):
        raise UsageError(f"The dimension {name} has no time. Leave out --from and --to.")
    after, generation = renewing(db, db, [known[name]])
    work = Work("rebuild", db, after, generation, steady=_routes(db), period=period)
    with _drafted(work, progress) as draft:
        yield describe(draft)


@contextmanager
def plan_unload(db: Database, load_id: str, progress: Progress = quietly) -> Iterator[Plan]:
    tallies = [(stream, it) for stream in db.plans for it in db.ledger.tallies(stream)]
    loads = dict.fromkeys(it.load_id for _, it in tallies if it.load_id)
    if load_id not in loads:
        known = suggest(load_id, list(loads)[-20:]) if loads else "Nothing has been loaded."
        raise UsageError(f"No message came first with the load {load_id!r}. {known}")
    standing = [(s, it) for s, it in tallies if it.outcome != OUTCOMES[WITHDRAWN]]
    streams = {stream for stream, it in standing if it.load_id == load_id}
    after, generation = renewing(db, db, _fed_by(db, streams))
    kept = {
        f"{fact.name}.{route}": [*fact.columns, "_identity"]
        for fact in db.layout.facts.values()
        for route in db.project.facts[fact.name].routes
    }
    work = Work("unload", db, after, generation, (), _routes(db), kept, None, load_id, streams)
    with _drafted(work, progress) as draft:
        yield describe(draft)


def _routes(db: Database) -> set[str]:
    return {route for routes in targets(db.project).values() for route in routes}


def _fed_by(db: Database, streams: set[str]) -> set[str]:
    return {t for t, routes in targets(db.project).items() if streams & set(routes.values())}


@contextmanager
def _drafted(work: Work, progress: Progress) -> Iterator[Draft]:
    draft = Draft(work, progress)
    try:
        draft.begin()
        yield draft
    except EngineError as error:
        if not (draft.claimed or isinstance(error, StoreUnavailable)):
            # A change that ends drops every other draft.
            work.before.check_current()
        raise
    finally:
        # What cannot be dropped now goes with the next change.
        with suppress(Error):
            draft.discard()
