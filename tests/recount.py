"""Metrics and funnels worked out in plain Python, with none of the product's code."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from operator import ge, gt, le, lt, ne
from zoneinfo import ZoneInfo

HOUR = timedelta(hours=1)
TICK = timedelta(microseconds=1)
COMPARISONS = {"!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


def current(events, key, version):
    """The row that stands for each key. `events` are by position, so the first wins a tie."""

    def rank(event):
        return event[version] is not None, event[version] or 0

    rows = {}
    for event in events:
        if event[key] not in rows or rank(event) > rank(rows[event[key]]):
            rows[event[key]] = event
    return list(rows.values())


def midnight(day, zone):
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def bucket(moment, grain, zone):
    """The first moment of the bucket that holds another, in UTC."""
    if grain is None:
        return None
    day = moment.astimezone(ZoneInfo(zone)).date()
    if grain == "hour":
        return midnight(day, zone) + (moment - midnight(day, zone)) // HOUR * HOUR
    if grain in ("quarter", "year"):
        month = 1 if grain == "year" else max(m for m in (1, 4, 7, 10) if m <= day.month)
        return midnight(day.replace(month=month, day=1), zone)
    back = {"day": 0, "week": day.weekday(), "month": day.day - 1}[grain]
    return midnight(day - timedelta(days=back), zone)


def buckets(times, query, zone):
    if query.grain is None:
        return [None]
    first = query.start or min(times, default=None)
    last = query.end - TICK if query.end else max(times, default=None)
    if first is None or last is None:
        return []
    steps = (first + index * HOUR / 2 for index in range((last - first) // (HOUR / 2) + 1))
    return sorted({bucket(moment, query.grain, zone) for moment in (*steps, last)})


def measure(function, values):
    if function == "count":
        return len(values)
    if function == "unique":
        return len(set(values))
    if function == "sum":
        return sum(values)
    if not values:
        return None
    if function == "avg":
        mean = sum(values) / len(values)
        return round(mean, 12) if isinstance(mean, Decimal) else mean
    return {"min": min, "max": max}[function](values)


def _holds(row, column, sign, text):
    value = row[column]
    if value is None or text is None:
        return sign == "!=" and value is not text
    return COMPARISONS[sign](value, type(value)(text))


def _grouped(rows, query, start):
    """The rows that pass the query's range and filters, by group."""
    wanted = defaultdict(set)
    for column, text in (test for test in query.where if len(test) == 2):
        wanted[column].add(text)
    rows = [row for row in rows if all(_holds(row, *t) for t in query.where if len(t) == 3)]
    groups = defaultdict(list, {} if query.by else {(): []})
    for row in rows:
        texts = {column: None if row[column] is None else str(row[column]) for column in wanted}
        in_range = (not start or row["time"] >= start) and (
            not query.end or row["time"] < query.end
        )
        if in_range and all(texts[column] in wanted[column] for column in wanted):
            groups[tuple(row[column] for column in query.by)].append(row)
    return groups


def _start(query, zone):
    """An hourly running total begins at midnight, wherever the range begins."""
    daily = query.cumulative and query.grain == "hour" and query.start
    return bucket(query.start, "day", zone) if daily else query.start


def _belongs(own, start, query, zone):
    """Whether what happened in one bucket counts in the cell of another."""
    if not query.cumulative:
        return own == start
    same_day = bucket(own, "day", zone) == bucket(start, "day", zone)
    return own <= start and (query.grain != "hour" or same_day)


def _top(groups, scores, query):
    """Equal scores go by the groups' values, with NULL last."""
    if not query.top:
        return groups
    ranked = sorted(scores, key=lambda group: [(value is None, value or 0) for value in group])
    ranked.sort(key=scores.get, reverse=True)
    return {group: groups[group] for group in ranked[: query.top]}


def metric(rows, function, column, query, zone):
    """{(bucket, *group): value}. Each row has its `time` in UTC, and has passed the `where`."""
    rows = [row for row in rows if column is None or row[column] is not None]

    def value(found):
        return measure(function, [row.get(column) for row in found])

    scores = {group: value(found) for group, found in _grouped(rows, query, query.start).items()}
    groups = _top(_grouped(rows, query, _start(query, zone)), scores, query)
    times = [row["time"] for found in groups.values() for row in found]
    cells = {}
    for group, found in groups.items():
        placed = [(bucket(row["time"], query.grain, zone), row) for row in found]
        for start in buckets(times, query, zone):
            inside = [row for own, row in placed if _belongs(own, start, query, zone)]
            cells[start, *group] = value(inside)
    return cells


def depth(chain, events, steps, within):
    """The most steps that any way of going on from a chain of events fills."""
    best = len(chain)
    for event in events:
        if (
            best < len(steps)
            and steps[len(chain)](event)
            and not any(event is used for used in chain)
            and event["time"] >= chain[-1]["time"]
            and (within is None or event["time"] - chain[0]["time"] <= within)
        ):
            best = max(best, depth([*chain, event], events, steps, within))
    return best


def funnel(rows, steps, actor, within, query, zone):
    """{(bucket, *group, step): value}. `steps` maps each name to a test of a row."""
    tests = list(steps.values())

    passing = _grouped(rows, replace(query, by=(), top=None), _start(query, zone))[()]

    def reached(found):
        """A time, a step and who reached it. An actor has the time and group of its first step."""
        if not actor:
            return [(r["time"], i, id(r)) for r in found for i, t in enumerate(tests) if t(r)]
        return [
            (row["time"], index, row[actor])
            for row in found
            if row[actor] is not None and tests[0](row)
            for own in [[other for other in passing if other[actor] == row[actor]]]
            for index in range(depth([row], own, tests, within))
        ]

    scores = {
        group: len(first)
        for group, found in _grouped(rows, query, query.start).items()
        if (first := {who for _, index, who in reached(found) if index == 0})
    }
    groups = _top(_grouped(rows, query, _start(query, zone)), scores, query)
    groups = {group: reached(found) for group, found in groups.items()}
    groups = {group: found for group, found in groups.items() if found or not query.by}
    times = [moment for found in groups.values() for moment, *_ in found]
    cells = {}
    for group, found in groups.items():
        placed = [(bucket(moment, query.grain, zone), index, who) for moment, index, who in found]
        for start in buckets(times, query, zone):
            inside = {(i, who) for own, i, who in placed if _belongs(own, start, query, zone)}
            for index, name in enumerate(steps):
                cells[start, *group, name] = sum(step == index for step, _ in inside)
    return cells


def cells(result):
    """A result in the shape that `metric` and `funnel` give."""
    found = {}
    for row in result.rows:
        start = row["bucket"].astimezone(UTC) if "bucket" in row else None
        labels = [value for column, value in row.items() if column not in ("bucket", "value")]
        found[start, *labels] = row["value"]
    assert len(found) == len(result.rows)
    return found
