"""SQL for a cohort table. It keeps one row in memory for each actor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import integers, literal, name, names
from tallystream.query import partials
from tallystream.query.analyses.actors import actor_value
from tallystream.storage.selection import Selection, TimeRange

_BITS = 64


@dataclass(frozen=True)
class Events:
    """The `start` or the `return` events of a cohort."""

    table: str
    visible: Selection
    """The scope's rows of the fact, without the query's filters."""
    where: str


def cells(
    actor: str, start: Events, back: Events, first: Selection, span: TimeRange, buckets: list[int]
) -> str:
    """The `_count` of actors for each `_cohort`, group and bucket (`_time`) that has any.

    `first` groups and filters the actors by their first `start` event. `buckets` are all of `span`.
    """
    groups = partials.group_keys(len(first.by))
    columns = [f"{span.key('_first')} AS _cohort", "_returns", *groups]
    keys = ", ".join(["_cohort", "_time", *groups])
    actors = _actors(actor, start, back, span, buckets)
    wanted = f"_first >= {literal(span.start)}" if span.start else "1"
    if first != start.visible:
        value = actor_value(actor, [start.visible.fact, back.visible.fact])
        actors = _with_first_event(actors, actor, value, start, first, span)
        wanted = every(wanted, "_passes")
    return f"""
        SELECT {keys}, count() AS _count
        FROM (SELECT {", ".join(columns)} FROM ({actors}) WHERE {wanted})
        ARRAY JOIN arrayPushFront(arrayFilter(key -> key > _cohort, _returns), _cohort) AS _time
        GROUP BY {keys}"""


def ranked(cells: str, groups: int, top: int | None, only: Sequence[str] | None) -> str:
    """Adds each cell's `_group`, and its group's `_place` by number of actors, from 1."""
    if not groups:
        return f"SELECT *, '' AS _group, 1 AS _place FROM ({cells})"
    keys = ", ".join(partials.group_keys(groups))
    cells = cells if only is None else partials.of_groups(cells, groups, only)
    return f"""
        SELECT *, {partials.identity(groups)} AS _group FROM (
            SELECT *, dense_rank() OVER (ORDER BY _actors DESC, {keys}) AS _place FROM (
                SELECT *, sumIf(_count, _time = _cohort) OVER (PARTITION BY {keys}) AS _actors
                FROM ({cells})))
        WHERE {f"_place <= {top}" if top else "1"}"""


def _with_first_event(
    actors: str, actor: str, value: str, start: Events, first: Selection, span: TimeRange
) -> str:
    """Adds the group of each actor's first event, and whether that event `_passes` the filters.

    Of several events at the first time, it is the one with the lowest key. Reading the fact again
    is faster than keeping each actor's earliest event so far.
    """
    fact = start.visible.fact
    columns = ["_v", "_first", "_returns", f"ifNull({first.condition()}, 0) AS _passes"]
    starts = every(
        start.visible.condition(), f"isNotNull({name(actor)})", start.where, span.condition(fact)
    )
    return f"""
        SELECT {", ".join([*columns, *first.groups()])} FROM {name(start.table)} FINAL
        JOIN ({actors}) AS _by_actor ON {value} = _v AND {span.moment(fact)} = _first
        WHERE {starts} ORDER BY {names(fact.key)} LIMIT 1 BY _v"""


def _distinct_buckets(key: str, where: str, buckets: list[int]) -> str:
    """An aggregate that lists them. A bit for each bucket is much cheaper than a set."""
    if len(buckets) > _BITS:
        return f"groupUniqArrayIf({key}, {where})"
    listed, places = integers(buckets), integers(range(len(buckets)))
    bit = f"bitShiftLeft(toUInt64(1), transform({key}, {listed}, {places}, toInt64(0)))"
    return f"arrayMap(i -> {listed}[i + 1], bitPositionsToArray(groupBitOrIf({bit}, {where})))"


def _actors(actor: str, start: Events, back: Events, span: TimeRange, buckets: list[int]) -> str:
    """For each actor, the `_first` time and the buckets of its `_returns`."""
    start_fact, return_fact = start.visible.fact, back.visible.fact
    value = actor_value(actor, [start_fact, return_fact])
    # An actor's first event can be before the range.
    starts = every(start.where, replace(span, start=None).condition(start_fact))
    returns = every(back.where, span.condition(return_fact))
    of_starts = [f"minIf({span.moment(start_fact)}, {starts}) AS _first"]
    bucket = span.key(span.moment(return_fact))
    of_returns = [f"{_distinct_buckets(bucket, returns, buckets)} AS _returns"]

    def by_actor(events: Events, columns: list[str], where: str) -> str:
        return f"""
            SELECT {value} AS _v, {", ".join(columns)} FROM {name(events.table)} FINAL
            WHERE {every(events.visible.condition(), f"isNotNull({name(actor)})", where)}
            GROUP BY _v"""

    if start.table == back.table:
        either = by_actor(start, of_starts + of_returns, f"({starts}) OR ({returns})")
        return f"{either} HAVING countIf({starts}) > 0"
    return f"""
        SELECT * FROM ({by_actor(start, of_starts, starts)}) AS _starting
        LEFT ANY JOIN ({by_actor(back, of_returns, returns)}) AS _returning USING (_v)"""
