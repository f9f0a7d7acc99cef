"""Cohorts and ordered funnels worked out in plain Python, with none of the product's code.

A row has its `time` in UTC, and an `id` that breaks ties.
"""

import operator
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from statistics import median
from zoneinfo import ZoneInfo

from tests.recount import TICK, bucket

_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def passes(row, where):
    """For `=` on text, and comparisons of integers."""
    allowed = defaultdict(set)
    for column, *sign, text in where:
        if not sign:
            allowed[column].add(text)
        elif sign == ["!="]:
            if str(row[column]) == text:
                return False
        elif row[column] is None or not _SIGNS[sign[0]](row[column], int(text)):
            return False
    return all(row[column] in texts for column, texts in allowed.items())


def in_range(row, query):
    after = not query.start or row["time"] >= query.start
    return after and (not query.end or row["time"] < query.end)


def by_actor(rows, actor):
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["time"], row["id"])):
        if row[actor] is not None:
            found[row[actor]].append(row)
    return found


def largest(sizes, top):
    """Equal sizes go by the groups' values, with NULL last."""
    ranked = sorted(sizes, key=lambda group: [(value is None, value or "") for value in group])
    return sorted(ranked, key=sizes.get, reverse=True)[:top]


def cohort(rows, actor, starts, returns, query, zone):
    """The result's rows and its incomplete periods. `rows` are all those of the cohort's facts."""
    grain, sizes, counts = query.grain or "week", Counter(), Counter()
    for own in by_actor(rows, actor).values():
        first = next(filter(starts, own), None)
        if first and in_range(first, query) and passes(first, query.where):
            group = tuple(first[column] for column in query.by)
            began = bucket(first["time"], grain, zone)
            back = {
                bucket(r["time"], grain, zone) for r in own if returns(r) and in_range(r, query)
            }
            sizes[group] += 1
            counts.update((began, group, at) for at in {began, *back})
    if not counts:
        return [], []
    first, latest = min(began for began, _, _ in counts), max(row["time"] for row in rows)
    last, step = query.end - TICK if query.end else latest, timedelta(hours=1)
    moments = [last, *(first + step * index for index in range((last - first) // step + 1))]
    buckets = sorted({bucket(moment, grain, zone) for moment in moments})
    known = bucket(min(query.end or latest, datetime.now(UTC)), grain, zone)
    table, incomplete = [], {}
    for index, began in enumerate(buckets):
        label = began.astimezone(ZoneInfo(zone)).isoformat()
        for group in largest(sizes, query.top):
            for period, at in enumerate(buckets[index:] if counts[began, group, began] else []):
                labels = {"cohort": label, **dict(zip(query.by, group, strict=True))}
                table.append({**labels, "period": period, "value": counts[began, group, at]})
                if at >= known or (query.start and at < query.start):
                    incomplete[label, period] = {"cohort": label, "period": period}
    return table, list(incomplete.values())


def _soonest(chain, events, steps, within):
    """Tries every way to go on. By number of steps filled, the earliest times of such a chain."""
    best = {len(chain): [event["time"] for event in chain]}
    for event in events if len(chain) < len(steps) else []:
        if (
            event["time"] >= chain[-1]["time"]
            and (within is None or event["time"] - chain[0]["time"] <= within)
            and steps[len(chain)](event)
            and not any(event is used for used in chain)
        ):
            for length, times in _soonest([*chain, event], events, steps, within).items():
                best[length] = min(times, best.get(length, times))
    return best


def funnel(rows, actor, steps, within, query, zone):
    """{(bucket, *group, step's index): (actors, median seconds)}, without the zeros."""
    rows = [row for row in rows if in_range(row, query) and passes(row, query.where)]
    gaps, actors = defaultdict(list), defaultdict(set)
    for who, own in by_actor(rows, actor).items():
        chains = {}
        for first in filter(steps[0], own):
            group = tuple(first[column] for column in query.by)
            actors[group].add(who)
            for length, times in _soonest([first], own, steps, within).items():
                cell = bucket(first["time"], query.grain, zone), *group, length - 1
                chains[cell] = min(times, chains.get(cell, times))
        for cell, times in chains.items():
            gaps[cell].append((times[-1] - times[-2]) // TICK if cell[-1] else 0)
    kept = largest({group: len(found) for group, found in actors.items()}, query.top)
    return {
        cell: (len(found), median(found) / 10**6 if cell[-1] else None)
        for cell, found in gaps.items()
        if cell[1:-1] in kept
    }


def funnel_cells(result, names):
    """A result in the shape that `funnel` gives."""
    return {
        (
            row["bucket"].astimezone(UTC) if result.query.grain else None,
            *(row[column] for column in result.query.by),
            names.index(row["step"]),
        ): (row["value"], row["median_seconds"])
        for row in result.rows
        if row["value"] or row["median_seconds"] is not None
    }
