"""SQL for funnels. Both kinds give partial aggregates with a `_step`, counted from 0.

An ordered funnel sorts each actor's events into one array. From every event of the first step, a
*chain* takes the next event that fits the second step, then the next that fits the third, and so
on. No other choice of events reaches a step sooner. Every pass over the array is linear.

An event is one integer: its time, followed by a bit for each step that it could fill.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from tallystream.clickhouse.clauses import every, union
from tallystream.clickhouse.quoting import literal, name
from tallystream.compiler.layout import StepLayout
from tallystream.query.analyses.actors import actor_value
from tallystream.query.analyses.funnel_ties import in_order
from tallystream.query.partials import group_keys
from tallystream.query.reader import NO_FAST_PATH
from tallystream.storage.selection import Selection, TimeRange

_ORIGIN = 2_209_300_000 * 10**6
"""Microseconds from just before 1900 to 1970. Times count from there, so 0 can stand for never."""
_TIME_BITS = 54


def independent_steps(partials: Sequence[str]) -> str:
    """Numbers the partials of each step's count, for a funnel with no actor."""
    return union([f"SELECT *, {index} AS _step FROM ({sql})" for index, sql in enumerate(partials)])


def total_steps(
    steps: Sequence[StepLayout],
    sources: Mapping[str, Selection],
    actor: str,
    within: timedelta | None,
    span: TimeRange,
) -> str:
    """`ordered_steps` with no buckets, groups or times, by the engine's own `windowFunnel`.

    That would let one event fill several steps, so this throws on an event that fits several.
    """
    events = _events(steps, sources, actor, span)
    window = 2**_TIME_BITS if within is None else within // timedelta(microseconds=1)
    event = f"_event + throwIf(bitAnd(_mask, _mask - 1) != 0, {literal(NO_FAST_PATH)})"
    parts = [f"toUInt64(bitShiftRight(event, {len(steps)}))", *map(_fits, range(len(steps)))]
    arrays = ", ".join(f"arrayMap(event -> {part}, _events)" for part in parts)
    # Gathered as one integer each, the events take half the memory of the function's own state.
    return f"""
        SELECT toInt64(0) AS _time, _step, _n FROM (
            SELECT arrayReduce('windowFunnel({window})', {arrays}) AS _reached, count() AS _n
            FROM (SELECT groupArray({event}) AS _events FROM ({events}) GROUP BY _v)
            GROUP BY _reached)
        ARRAY JOIN range(_reached) AS _step"""


def ordered_steps(
    steps: Sequence[StepLayout],
    sources: Mapping[str, Selection],
    actor: str,
    within: timedelta | None,
    span: TimeRange,
    *,
    timed: bool,
) -> str:
    """A partial for each step that an actor (`_v`) reaches, by its first step's bucket and group.

    `sources` has the rows to read from each physical table. With `timed`, `_micros` is the time
    since the step before, in the earliest chain that reaches the step.
    """
    groups = group_keys(len(next(iter(sources.values())).by))
    events = _events(steps, sources, actor, span)
    chains = [_earliest(step, within, bool(groups), timed) for step in range(len(steps))]
    start = f"fromUnixTimestamp64Micro(time - {_ORIGIN}, {literal(span.timezone)})"
    arrays = [
        f"arrayMap(event -> toInt64(bitShiftRight(event, {len(steps)})), _events) AS _times0",
        *(f"{_times_of(step)} AS _times{step}" for step in range(1, len(steps))),
        f"arrayMap(time -> {span.key(start)}, _times0) AS _buckets",
    ]
    columns = [f"_chain.2.{index + 1} AS {key}" for index, key in enumerate(groups)]
    columns += [f"_chain.{2 + bool(groups)} AS _micros"] * timed
    return f"""
        SELECT {", ".join(["_chain.1 AS _time", *columns])}, _v, _step, toUInt64(1) AS _n
        FROM (
            SELECT _v, [{", ".join(chains)}] AS _by_step FROM (
                SELECT *, {", ".join(arrays)}
                FROM ({_sequences(events, len(steps), groups)})))
        ARRAY JOIN _by_step AS _chains, range({len(steps)}) AS _step
        ARRAY JOIN _chains AS _chain"""


def _events(
    steps: Sequence[StepLayout], sources: Mapping[str, Selection], actor: str, span: TimeRange
) -> str:
    value = actor_value(actor, [rows.fact for rows in sources.values()])
    return union([_fact_events(steps, *source, actor, value, span) for source in sources.items()])


def _fact_events(
    steps: Sequence[StepLayout],
    table: str,
    selection: Selection,
    actor: str,
    value: str,
    span: TimeRange,
) -> str:
    """A fact's rows that fit a step. `_mask` has a bit for each such step."""
    fact = selection.fact
    bits = [f"if({s.where}, {1 << i}, 0)" for i, s in enumerate(steps) if s.fact == fact.name]
    integer = "toUInt64" if _TIME_BITS + len(steps) <= 64 else "toUInt128"
    time = f"{integer}(toUnixTimestamp64Micro({span.moment(fact)}) + {_ORIGIN})"
    columns = [
        *selection.groups(),
        f"{value} AS _v",
        f"toUInt16({' + '.join(bits)}) AS _mask",
        f"bitShiftLeft({time}, {len(steps)}) + _mask AS _event",
    ]
    known = f"isNotNull({name(actor)})"
    return f"""
        SELECT {", ".join(columns)} FROM {name(table)} FINAL
        WHERE {every(span.condition(fact), selection.condition(), known, "_mask != 0")}"""


def _sequences(events: str, steps: int, groups: Sequence[str]) -> str:
    """Each actor's `_events` in order and, with groups, their `_groups`. A zero ends the array."""
    labels = "arrayMap(event -> 0, _sorted)"
    if groups:
        labels = f"groupArray(tuple({', '.join(groups)}))"
        labels = f"arraySort((label, event) -> event, {labels}, groupArray(_event))"
    times = f"arrayMap(event -> toInt64(bitShiftRight(event, {steps})), _sorted)"
    columns = ["arrayPushBack(if(_tied, _untied.1, _sorted), 0) AS _events"]
    columns += ["arrayPushBack(if(_tied, _untied.2, _labels), _labels[1]) AS _groups"] * bool(
        groups
    )
    return f"""
        WITH _overlaps AND length(arrayCompact({times})) < length(_sorted) AS _tied,
            {in_order("arrayZip(_sorted, _labels)", times, steps)} AS _untied
        SELECT _v, {", ".join(columns)}
        FROM (
            SELECT _v, arraySort(groupArray(_event)) AS _sorted, {labels} AS _labels,
                max(bitCount(_mask)) > 1 AS _overlaps
            FROM ({events}) GROUP BY _v HAVING bitTest(groupBitOr(_mask), 0))"""


def _fits(step: int) -> str:
    # `bitTest` takes no integer of 128 bits.
    return f"bitAnd(event, {1 << step}) != 0"


def _times_of(step: int) -> str:
    """For a chain from each event, the time at which it fills a step, or 0."""
    times = "_times0"
    for earlier in range(step, 0, -1):
        # Each event takes the value of the next one that fits the step.
        filled = f"arrayReverseFill((time, event) -> {_fits(earlier)}, {times}, _events)"
        times = f"arrayPushBack(arrayPopFront({filled}), 0)"
    return times


def _earliest(step: int, within: timedelta | None, grouped: bool, timed: bool) -> str:
    """Of the chains that reach a step, the first of each bucket and group.

    Each is a tuple of its bucket, any group, and any time since the step before.
    """
    took = f"arrayMap((time, before) -> time - before, _times{step}, _times{max(step - 1, 0)})"
    chains = f"arrayZip({', '.join(['_buckets', *['_groups'] * grouped, *[took] * timed])})"
    in_time = "1" if within is None else f"time - start <= {within // timedelta(microseconds=1)}"
    reached = f"""arrayFilter(
        (chain, event, start, time) -> {every(_fits(0), "time != 0", in_time)},
        {chains}, _events, _times0, _times{step})"""
    keys = ", ".join(f"tupleElement({reached}, {index})" for index in range(1, 2 + grouped))
    return f"arrayFilter((chain, nth) -> nth = 1, {reached}, arrayEnumerateUniq({keys}))"
