"""Checks rollups against a recount, and that no key breaks `fixed_time`."""

from collections.abc import Iterator
from datetime import timedelta

from tallystream.audit.findings import PROMISE, ROLLUP, Finding, listed
from tallystream.clickhouse.limits import READING
from tallystream.clickhouse.quoting import EPOCH, name, names
from tallystream.compiler.layout import FactLayout
from tallystream.query.calendar import Calendar
from tallystream.rollups.definitions import rollups
from tallystream.rollups.rollup import Rollup
from tallystream.rollups.settle import Settler
from tallystream.storage.database import Database
from tallystream.storage.marks import mark_changed, versions


def check_rollups(db: Database, fact: FactLayout) -> Iterator[Finding]:
    calendar = Calendar(db.layout.timezone)
    for rollup in rollups(db.layout, fact, db.fact_table(fact.name)):
        if wrong := _wrong_buckets(db, rollup):
            starts = [calendar.local(EPOCH + timedelta(seconds=bucket)) for bucket in wrong]
            spell = "%Y-%m-%dT%H:%M%z" if rollup.unit == "hour" else "%Y-%m-%d"
            what = (
                f"The rollup differs from a recount in the {rollup.unit} of "
                f"{listed(start.strftime(spell) for start in starts)}. Run `audit --repair`."
            )
            yield Finding(ROLLUP, what, subject=fact.name)


def recompute_rollups(db: Database, fact: FactLayout) -> None:
    for rollup in rollups(db.layout, fact, db.fact_table(fact.name)):
        mark_changed(db.store, rollup.source, _wrong_buckets(db, rollup))
    Settler(db).settle(everything=True)


def check_fixed_time(db: Database, fact: FactLayout) -> Iterator[Finding]:
    time, key = name(fact.time), names(fact.key)
    found = db.store.rows(
        f"""SELECT toString({key if len(fact.key) == 1 else f"tuple({key})"}) AS _key,
            count() OVER () AS _keys,
            argMin(_offset, {time}) AS _early, argMin(_partition, {time}) AS _early_in,
            argMax(_offset, {time}) AS _late, argMax(_partition, {time}) AS _late_in
        FROM {name(db.fact_table(fact.name))} GROUP BY {key} HAVING min({time}) != max({time})
        ORDER BY _key LIMIT 3""",
        READING,
    )
    if found:
        examples = "; ".join(
            "{_key} at {_early_in}:{_early} and {_late_in}:{_late}".format(**row) for row in found
        )
        what = (
            f"`fixed_time` is broken for {found[0]['_keys']:,} of the keys, which count once for "
            f"each of their times. With partition and offset: {examples}. Remove `fixed_time` "
            "from the fact, and run `tallystream apply`."
        )
        yield Finding(PROMISE, what, subject=fact.name)


def _wrong_buckets(db: Database, rollup: Rollup) -> dict[int, int]:
    """The buckets that a read would get wrong, each with the version that it was settled at."""

    def states() -> dict[int, tuple[int, int, bool]]:
        rows = db.store.rows(rollup.states(versions(rollup.source)))
        return {row["_bucket"]: (row["_marked"], row["_settled"], row["_open"]) for row in rows}

    before = states()
    # No read uses these. One whose measure is out of range never settles, and cannot be recounted.
    unsettled = [at for at, (marked, settled, busy) in before.items() if busy or marked != settled]
    differing = {row["_bucket"] for row in db.store.rows(rollup.differences(unsettled), READING)}
    after, wrong = states(), {}
    for bucket in sorted({*differing, *before}):
        marked, settled, is_open = state = before.get(bucket, (0, 0, False))
        used = marked == settled and not is_open
        # Marks only grow. Once some are lost, a stale row could come to look current.
        suspect = marked < settled or (used and bucket in differing)
        if suspect and after.get(bucket, (0, 0, False)) == state:
            wrong[bucket] = settled
    return wrong
