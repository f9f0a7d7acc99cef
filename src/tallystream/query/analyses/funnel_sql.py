"""SQL for funnels. Both kinds give partial aggregates with a `_step`, counted from 0.

The engine's `windowFunnel` follows any chain within a window, but lets one event fill several
steps. So an actor's events with the same time are first replaced by a sequence of *places*: one
for each run of consecutive steps that those events can fill, using each event once.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from tallystream.clickhouse.clauses import every, union
from tallystream.clickhouse.quoting import literal, name
from tallystream.compiler.layout import StepLayout
from tallystream.query.partials import group_keys
from tallystream.storage.selection import Selection, TimeRange

_TICKS = 512
"""Places in the sequence for each microsecond: 256 for a moment's steps, and as many between."""
_ORIGIN = 2_209_100_000 * 10**6
"""Microseconds from just before 1900 to 1970, as the engine's function takes no negative time."""
_FOREVER = timedelta(days=402 * 366)
_LONGEST = {
    "hour": 1,
    "day": 48,
    "week": 8 * 24,
    "month": 32 * 24,
    "quarter": 93 * 24,
    "year": 367 * 24,
}
"""Hours that a bucket never exceeds."""


def independent_steps(partials: Sequence[str]) -> str:
    """Numbers the partials of each step's count, for a funnel with no actor."""
    return union([f"SELECT *, {index} AS _step FROM ({sql})" for index, sql in enumerate(partials)])


def ordered_steps(
    steps: Sequence[StepLayout],
    sources: Mapping[str, Selection],
    actor: str,
    within: timedelta | None,
    span: TimeRange,
) -> str:
    """A partial for each step that an actor (`_v`) reaches, by the bucket of its first step.

    `sources` has the rows to read from each physical table.
    """
    groups = group_keys(len(next(iter(sources.values())).by))
    keys = ", ".join([*groups, "_v"])
    window = (_FOREVER if within is None else within) // timedelta(microseconds=1)
    kinds = {selection.fact.columns[actor].required for selection in sources.values()}
    value = f"assumeNotNull({name(actor)})"
    value = value if len(kinds) == 1 else f"toString({value})"
    events = [_events(steps, table, rows, actor, value, span) for table, rows in sources.items()]
    moments = f"""
        SELECT {keys}, _micros, groupArray(_mask) AS _masks
        FROM ({union(events)}) GROUP BY {keys}, _micros"""
    sequence = f"SELECT {keys}, _micros, {_places(len(steps))} AS _places FROM ({moments})"
    # A place is 16 times its run's rank, plus its step.
    tests = ", ".join(f"_place % 16 = {index}" for index in range(len(steps)))
    depths = f"""
        SELECT _time, {keys}, windowFunnel({window * _TICKS + 255})(
            toUInt64(_micros + {_ORIGIN}) * {_TICKS} + _place, {tests}) AS _depth
        FROM ({_by_bucket(sequence, keys, window, span)}) GROUP BY _time, {keys}"""
    return f"""
        SELECT _time, {keys}, arrayJoin(range(_depth)) AS _step, toUInt64(1) AS _n
        FROM ({depths})"""


def _events(
    steps: Sequence[StepLayout],
    table: str,
    selection: Selection,
    actor: str,
    value: str,
    span: TimeRange,
) -> str:
    """A fact's rows, each with a bit for every step that it could fill."""
    fact = selection.fact
    bits = [f"if({s.where}, {1 << i}, 0)" for i, s in enumerate(steps) if s.fact == fact.name]
    columns = [
        *selection.groups(),
        f"{value} AS _v",
        f"toUnixTimestamp64Micro({span.moment(fact)}) AS _micros",
        f"toUInt16({' + '.join(bits)}) AS _mask",
    ]
    known = f"isNotNull({name(actor)})"
    return f"""
        SELECT {", ".join(columns)} FROM {name(table)} FINAL
        WHERE {every(span.condition(fact), selection.condition(), known, "_mask != 0")}"""


def _places(steps: int) -> str:
    """The runs of steps that the events of one moment can fill, with one event for each step.

    A run that starts at a later step is placed earlier, so that no chain joins two runs. Steps can
    be filled if every subset of them has as many events that fit (Hall's marriage theorem).
    """
    size = "(last - first + 1)"
    run = f"bitShiftLeft(bitShiftLeft(toUInt32(1), {size}) - 1, first)"
    fitting = "arrayCount(mask -> bitAnd(mask, bitShiftLeft(subset, first)) != 0, few)"
    subsets = f"range(toUInt32(if(shared, bitShiftLeft(toUInt32(1), {size}), 0)))"
    fillable = f"arrayAll(subset -> {fitting} >= bitCount(subset), {subsets})"
    ends = f"range(first, least({steps}, first + length(few)))"
    covered = f"arrayFilter(last -> bitAnd(arrayReduce('groupBitOr', few), {run}) = {run}, {ends})"
    runs = f"arrayMap(last -> (15 - first) * 16 + last, arrayFilter(last -> {fillable}, {covered}))"
    tied = f"arrayFlatten(arrayMap(first -> {runs}, range(if(length(few) > 1, {steps}, 0))))"
    # More equal events than steps change nothing.
    few = f"arrayFilter((mask, nth) -> nth <= {steps}, _masks, arrayEnumerateUniq(_masks))"
    shared = "arrayExists(mask -> bitCount(mask) > 1, _masks)"
    alone = "arrayMap(step -> (15 - step) * 16 + step, bitPositionsToArray(_masks[1]))"
    bound = f"arrayMap((few, shared) -> {tied}, [{few}], [{shared}])[1]"
    return f"CAST(if(length(_masks) = 1, {alone}, {bound}), 'Array(UInt8)')"


def _by_bucket(sequence: str, keys: str, window: int, span: TimeRange) -> str:
    """Repeats each place for every bucket in which a chain that reaches it could start."""
    if not span.grain:
        return f"""
            SELECT toInt64(0) AS _time, {keys}, _micros, _place
            FROM ({sequence}) ARRAY JOIN _places AS _place"""
    own = span.key(f"fromUnixTimestamp64Micro(_micros, {literal(span.timezone)})")
    seconds = "start" if span.grain == "hour" else "start * 86400"
    # Two days cover the distance from a day's number to its local midnight.
    reach = window // 10**6 + 1 + (_LONGEST[span.grain] + 48 * (span.grain != "hour")) * 3600
    open_ = f"start <= _own AND {seconds} + {reach} >= intDiv(_micros, 1000000)"
    return f"""
        SELECT _time, {keys}, _micros, _place
        FROM (
            SELECT {keys}, _micros, _places, {own} AS _own,
                groupUniqArrayIf(_own, has(_places, 240)) OVER (PARTITION BY {keys}) AS _starts
            FROM ({sequence}))
        ARRAY JOIN arrayFilter(start -> {open_}, _starts) AS _time
        ARRAY JOIN _places AS _place
        WHERE _place % 16 != 0 OR _time = _own"""
