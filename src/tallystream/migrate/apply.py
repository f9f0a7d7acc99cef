"""Makes a plan stand: claim, catch up, fill, swap, finish."""

import time
from contextlib import closing, suppress
from dataclasses import replace

import pyarrow as pa
import structlog

from tallystream.batch.model import Fault
from tallystream.batch.outcomes import REJECTED
from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.errors import Error, Unavailable
from tallystream.ingest.pipeline import Pipeline
from tallystream.migrate import chores
from tallystream.migrate.claims import Claim, Overtaken, claim
from tallystream.migrate.holdings import in_flight
from tallystream.migrate.recovery import PATIENCE, give_up
from tallystream.migrate.steps import Plan, describe
from tallystream.migrate.work import Work
from tallystream.sources.originals import originals
from tallystream.storage import resolvable
from tallystream.storage.applied import read_applied
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.positions import POSITION, index_in
from tallystream.storage.rejects import REJECTS

log = structlog.get_logger()

FLAG = "--allow-data-loss"
_OUTDATED = "Messages that have just come change the plan. Run the command again."


class Outdated(SchemaChanged):
    """Messages that came after a plan was made need another plan."""


def refusal(plan: Plan) -> Error:
    costs = "".join(f"\n  - {loss}" for loss in plan.losses)
    return Error(
        f"This would destroy data, so nothing was changed.{costs}\nTo go ahead, add {FLAG}."
    )


def run(plan: Plan, *, allow_loss: bool = False) -> Database:
    """Until the swap, the store is as it was. After it, any process can do the rest."""
    if plan.losses and not allow_loss:
        raise refusal(plan)
    draft, work = plan.draft, plan.draft.work
    store, started = work.before.store, time.monotonic()
    patience: float | None = PATIENCE if plan.additive or not draft.renewals else None
    if plan.additive and draft.renewals:
        draft.merge()
        patience = 6 * PATIENCE + time.monotonic() - started

    work.before.check_current()
    draft.claimed = True
    ours = claim(store, work.before.applied, {"command": work.command, "patience": patience})
    try:
        if ours.applied.author != work.before.applied.author:
            raise Overtaken
        postponed = _complete(plan, ours, allow_loss)
    except BaseException as error:
        # If the store is away, the claim stays until the command is run again.
        with suppress(Unavailable):
            if read_applied(store).revision == ours.applied.revision:
                give_up(work.before.project, ours)
            elif isinstance(error, Error):
                raise Overtaken from None
        raise
    draft.swapped = True
    pending = {"command": work.command, "patience": PATIENCE}
    swapped = ours.swap(replace(work.after.applied, pending=pending, chores=chores.of(work)))
    after = replace(work.after, applied=swapped)
    for stream, positions in postponed.items():
        try:
            _land(after, stream, positions)
        except Error:
            log.warning("an unfinished batch is left for the next load or run", stream=stream)
    return chores.finish(after)


def _complete(plan: Plan, ours: Claim, allow_loss: bool) -> dict[str, list[pa.Table]]:
    """Brings the draft up to date, now that no worker can commit.

    Returns the positions of the unfinished batches that only the new project can complete.
    """
    draft, work = plan.draft, plan.draft.work
    earlier = replace(work.before, applied=ours.applied)
    postponed = {}
    for stream in (stream for stream in work.streams if stream in earlier.plans):
        positions = list(in_flight(earlier, stream))
        try:
            _land(earlier, stream, positions)
        except (StoreUnavailable, SchemaChanged):
            raise
        except Error:
            # The batch may be unfinished because of the very mistake that this change corrects.
            if stream not in work.changed:
                raise
            postponed[stream] = positions
    blocks = draft.catch_up()
    tallies = draft.tallies.values()
    if any(tally.spreads for tally in tallies):
        raise Outdated(_OUTDATED)
    if plan.additive:
        if any(tally.rejected or tally.revived or tally.stranded for tally in tallies):
            raise Outdated(_OUTDATED)
        draft.merge(blocks)
    else:
        latest = describe(draft, plan.difference) if blocks else plan
        if latest.losses and not allow_loss:
            raise refusal(latest)
        draft.merge()
        draft.strike_unfit(latest.unfit)
    for stream in work.changed:
        _send_dead_letters(work, stream)
    ours.check()
    return postponed


def _land(db: Database, stream: str, unfinished: list[pa.Table]) -> None:
    """Completes the batches that workers had begun.

    A worker that checked the revision just before the claim will still write the ledger and
    commit. Its messages are in raw by then, so they are found here and redone with the rest.
    """
    for positions in unfinished:
        with Pipeline(db, stream) as pipeline:
            for batch in originals(db, stream, positions):
                pipeline.process(batch, reprocess=True)


def _send_dead_letters(work: Work, stream: str) -> None:
    db = work.after
    if not db.project.streams[stream].dead_letters:
        return
    from tallystream.sources.kafka.dead_letters import DeadLetters

    columns = [*POSITION, "class", "field", "reason"]
    for rows in resolvable.pages(db.store, work.staged[REJECTS.name], stream, columns):
        rows = rows.filter(db.ledger.states(stream, rows).outcomes != REJECTED)
        for batch in originals(db, stream, rows.select(POSITION)):
            causes = rows.take(index_in(batch.rows, rows)).to_pylist()
            faults = [Fault(it["class"], it["field"], it["reason"]) for it in causes]
            with closing(DeadLetters(db, stream)) as letters:
                letters.send(replace(batch, faults=dict(enumerate(faults))))
