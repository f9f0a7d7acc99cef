"""SQL that puts an actor's events with the same time into an order that a chain can follow.

Equal times count as in order, and one event fills one step. Where each event fits one step, sorting
them by step does that. Where an event fits several, no single order does. Such a moment's events
are replaced by *runs*: for each step, the consecutive steps that the events can fill from there on,
each as an event of its own. The runs are ordered so that no chain goes on from one into another.
"""


def in_order(events: str, times: str, steps: int) -> str:
    """`events` is a sorted array of (event, group), as `funnel_sql` has them, with its `times`."""
    moments = f"arraySplit((pair, gap) -> gap != 0, {events}, arrayDifference({times}))"
    masks = f"arrayMap(pair -> {_mask('pair', steps)}, moment)"
    tied = f"length(moment) > 1 AND arrayExists(mask -> bitCount(mask) > 1, {masks})"
    # More equal events than steps change nothing.
    few = f"arrayFilter((mask, nth) -> nth <= {steps}, {masks}, arrayEnumerateUniq({masks}))"
    replaced = _let(f"if(empty(few), moment, {_runs(steps)})", few=f"if({tied}, {few}, [])")
    return f"arrayFlatten(arrayMap(moment -> {replaced}, {moments}))"


def _runs(steps: int) -> str:
    """The events that stand for a moment, whose masks are `few`.

    A run is its `first` step, its length, and the mask of an event that is `used` up. Runs for
    chains from earlier moments come first, from the last step down. Then come the runs that follow
    the moment's own events of the first step, the longest first. Those events keep their groups.
    """
    later = f"arrayMap(first -> (first, 0), range(1, if(empty(few), 1, {steps})))"
    own = "arrayMap(used -> (1, used), arrayDistinct(arrayFilter(mask -> bitTest(mask, 0), few)))"
    length = _fillable("run.1", "run.2")
    runs = f"arrayMap(run -> (run.1, run.2, {length}), arrayConcat({later}, {own}))"
    ordered = f"arraySort(run -> (run.2 != 0, -run.1, -run.3), {runs})"
    time = f"bitShiftLeft(bitShiftRight(moment[1].1, {steps}), {steps})"
    starts = f"arrayFilter(pair -> {_mask('pair', steps)} = run.2, moment)"
    step = "(time + bitShiftLeft(toUInt32(1), step), label)"
    events = f"""arrayConcat(
        arrayMap(pair -> (time + 1, pair.2), {starts}),
        arrayMap(step -> {step}, range(run.1, run.1 + run.3)))"""
    every_run = f"arrayFlatten(arrayMap(run -> {events}, {ordered}))"
    return _let(every_run, time=time, label="moment[1].2")


def _fillable(first: str, used: str) -> str:
    """How many consecutive steps `few` can fill from `first` on, without one event of mask `used`.

    Steps can be filled if every subset of them has as many events that fit (Hall's marriage
    theorem). Subsets are numbered by their bits, so the first that fails gives the answer.
    """
    fitted = f"bitShiftRight(toUInt32(arrayReduce('groupBitOr', few)), {first})"
    most = f"least(bitCount(bitXor({fitted}, {fitted} + 1)) - 1, toInt16(length(few)))"
    past = f"bitShiftLeft(toUInt32(1), toUInt8({most}))"
    wanted = f"bitShiftLeft(toUInt32(subset), {first})"
    fitting = (
        f"arrayCount(mask -> bitAnd(mask, {wanted}) != 0, few) - (bitAnd({used}, {wanted}) != 0)"
    )
    fails = f"subset = {past} OR {fitting} < bitCount(subset)"
    failing = f"arrayFirstIndex(subset -> {fails}, range(1, toUInt32({past} + 1)))"
    return f"bitCount(roundToExp2({failing}) - 1)"


def _mask(pair: str, steps: int) -> str:
    return f"toUInt16(bitAnd({pair}.1, {2**steps - 1}))"


def _let(body: str, **values: str) -> str:
    """Names values within an expression."""
    arrays = ", ".join(f"[{value}]" for value in values.values())
    return f"arrayMap(({', '.join(values)}) -> {body}, {arrays})[1]"
