"""Finds the messages that an unload, or a rebuild of a range, has to look at."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tallystream.batch.outcomes import UNKNOWN, WITHDRAWN
from tallystream.clickhouse.clauses import union
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal, name, one_of
from tallystream.compiler.plans import DIMENSION_GAP, ELEMENTS, RoutePlan
from tallystream.migrate.change import Change
from tallystream.migrate.create import target_tables, targets
from tallystream.migrate.stored import shape, stored_project
from tallystream.migrate.table_rebuild import TableRebuild
from tallystream.sources.retained import Block
from tallystream.storage import resolvable
from tallystream.storage.applied import all_definitions
from tallystream.storage.database import Database
from tallystream.storage.facts import messages_with_rows
from tallystream.storage.key_index import index_name
from tallystream.storage.ledger import BLOCK_BITS, outcome_entries, with_lows
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import ROW_POSITION, positions_at
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

Offsets = dict[Block, np.ndarray]


class AffectedMessages:
    """Of one stream. It may give more messages than it has to, and never fewer."""

    def __init__(self, change: Change, stream: str, rebuilds: Iterable[TableRebuild]) -> None:
        self._change, self._db, self._stream = change, change.before, stream
        self._routes = [
            (route, rebuild)
            for rebuild in rebuilds
            for route, own in change.rebuilt[rebuild.target].items()
            if own == stream
        ]

    def offsets(self) -> Offsets:
        load_id = self._change.load_id
        if load_id is not None:
            sets = [self._in_ledger(f"load_id = {literal(load_id)}")]
            sets += [self._without_row(route, it) for route, it in self._routes if it.keyed]
        else:
            sets = [self._in_ledger(f"entry = 'parked' OR label = {literal(DIMENSION_GAP)}")]
            for route, rebuild in self._routes:
                sets += self._for_range(route, rebuild)
        return dict(_offsets(self._db, union(sets)))

    def reasons(self) -> list[str]:
        """For the plan: why messages with no row in a rebuild's range are classified."""
        found = []
        for route, _ in self._routes if self._change.period else ():
            if why := self._why_times_move(route):
                found.append(f"Reads every message, since the time of route {route} {why}.")
            elif why := self._why_more_pass(route):
                found.append(
                    f"Also reads the messages that route {route} left out, since it {why}."
                )
        return found

    def _for_range(self, route: str, rebuild: TableRebuild) -> list[str]:
        assert rebuild.fact and rebuild.old
        if self._why_times_move(route):
            return [self._in_ledger("true")]
        inside = f"{_own(route)} AND {rebuild.in_period(name(rebuild.fact.time))}"
        sets = [_bitmaps(_positions(rebuild.old, inside)), self._without_row(route, rebuild)]
        if self._why_more_pass(route):
            sets.append(self._in_ledger(f"NOT {_lists(route)}"))
        return sets

    def _in_ledger(self, condition: str) -> str:
        return f"""
            SELECT source, partition, block, groupBitmapMergeState(offsets) AS bits
            FROM {outcome_entries(self._stream)} AND ({condition}) GROUP BY ALL"""

    def _without_row(self, route: str, rebuild: TableRebuild) -> str:
        """The messages that the route took, and whose row another has displaced or is lost."""
        assert rebuild.old
        shown = [_positions(rebuild.old, _own(route), final=rebuild.keyed)]
        if rebuild.has_elements:
            rows = f"{name(rebuild.old)}{' FINAL' * rebuild.keyed} WHERE {_own(route)}"
            shown = [f"SELECT {ROW_POSITION} FROM ({messages_with_rows(rows)})"]
        if rebuild.indexed:
            # One element's delete says nothing of the message's other elements.
            alone = f" AND {ELEMENTS} <= 1" if rebuild.has_elements else ""
            # A delete that another has displaced can be merged away before it is copied.
            deletes = f"_deleted AND {_own(route)}{alone}"
            shown.append(_positions(index_name(rebuild.old), deletes, final=True))
        return f"""
            SELECT source, partition, block, bitmapAndnot(taken.bits, shown.bits) AS bits
            FROM ({self._in_ledger(_lists(route))}) AS taken
            LEFT JOIN ({_bitmaps(union(shown))}) AS shown USING (source, partition, block)"""

    def _why_times_move(self, route: str) -> str | None:
        if not (plan := self._plan(route)):
            return None
        time = plan.columns[self._db.layout.facts[plan.target].time]
        if any(time in stage.columns for stage in plan.late):
            return "reads a lookup"
        settings = {_time_settings(project, plan) for project in self._projects} - {None}
        return "has changed since its first rows" if len(settings) > 1 else None

    def _why_more_pass(self, route: str) -> str | None:
        if not (plan := self._plan(route)):
            return None
        if any(stage.keep != "true" for stage in plan.late if not stage.dimension):
            return "has a `where` that reads a lookup"
        projects = [project for project in self._projects if self._stream in project["streams"]]
        settings = {_filter_settings(project, plan) for project in projects}
        return "has been added or changed" if len(settings) > 1 else None

    def _plan(self, route: str) -> RoutePlan | None:
        """None for a route that is switched off."""
        return next((it for it in self._db.plans[self._stream].routes if it.id == route), None)

    @cached_property
    def _projects(self) -> list[dict[str, Any]]:
        """All that the store has had. Each may have left messages that were not redone."""
        db = self._db
        distinct = {json.dumps(it): it for it in all_definitions(db.store) if it}.values()
        records = [replace(db.applied, definition=definition) for definition in distinct]
        return [shape(stored_project(db.project, record)) for record in records]


def unrecorded_messages(db: Database, stream: str, load_id: str) -> pa.Table:
    """The messages that an interrupted load has stored something of, and that the ledger lacks.

    Each has its position, and its `revision` in the ledger or -1.
    """
    plain, own = "SELECT source, partition, offset FROM", f"load_id = {literal(load_id)}"
    stored = [
        f"{plain} {resolvable.unresolved(it, [stream])} AND {own}" for it in (REJECTS, PARKED)
    ]
    for target, routes in targets(db.project).items():
        if ours := [route.partition(".")[2] for route in routes if routes[route] == stream]:
            routed = f"_route IN {one_of(ours)}" if target.startswith("facts.") else "true"
            tables = target_tables(db, target)
            stored += [_positions(table.name, f"_{own} AND {routed}") for table in tables]
    arrived = f"{plain} {RAW.name} WHERE stream = {literal(stream)} AND {own}"
    # Raw also keeps the messages of a load that has been taken back already.
    sets = [(union(stored), (UNKNOWN, WITHDRAWN)), (arrived, (UNKNOWN,))]
    found = [positions_at(0, 0, np.zeros(0)).append_column("revision", pa.array([], "int64"))]
    for select, lacking in sets:
        for block, offsets in _offsets(db, _bitmaps(select)):
            positions = positions_at(*block[:2], offsets)
            state = db.ledger.states(stream, positions)
            positions = positions.append_column("revision", pa.array(state.revisions))
            found.append(positions.filter(np.isin(state.outcomes, lacking)))
    return pa.concat_tables(found).group_by(found[0].column_names).aggregate([])


def _own(route: str) -> str:
    return f"_route = {literal(route.partition('.')[2])}"


def _lists(route: str) -> str:
    return f"has(splitByChar(',', label), {literal(route)})"


def _positions(table: str, condition: str, *, final: bool = False) -> str:
    """In two steps, since the fact may have a column named `source`."""
    rows = f"SELECT _source, _partition, _offset FROM {name(table)}{' FINAL' * final}"
    return f"SELECT {ROW_POSITION} FROM ({rows} WHERE {condition})"


def _bitmaps(positions: str) -> str:
    return f"""
        SELECT source, partition, bitShiftRight(offset, {BLOCK_BITS}) AS block,
            groupBitmapState(toUInt32(bitAnd(offset, {2**BLOCK_BITS - 1}))) AS bits
        FROM ({positions}) GROUP BY ALL"""


def _offsets(db: Database, bitmaps: str) -> Iterator[tuple[Block, np.ndarray]]:
    select = f"""
        SELECT source, partition, block, bitmapToArray(groupBitmapOrState(bits)) AS lows
        FROM ({bitmaps}) GROUP BY ALL HAVING notEmpty(lows)"""
    for row, lows in with_lows(db.store.query(select, {**UNLIMITED, "join_algorithm": "hash"})):
        block = row["source"], row["partition"], row["block"]
        yield block, np.sort(lows).astype(np.int64) + (row["block"] << BLOCK_BITS)


def _time_settings(project: dict[str, Any], plan: RoutePlan) -> str | None:
    """All that decides a row's time in a project's `shape`. None if it lacks the route."""
    fact = project["facts"].get(plan.target)
    if not fact or not (route := fact["from"].get(plan.name)):
        return None
    time = fact["time"]
    expressions = [route["columns"].get(time, time), route["delete"], route["each"]]
    return json.dumps([fact["types"].get(time), *_with_fields(project, plan, expressions)])


def _filter_settings(project: dict[str, Any], plan: RoutePlan) -> str | None:
    """All that decides whether a message keeps a row. None if the project lacks the route."""
    fact = project["facts"].get(plan.target)
    if not fact or not (route := fact["from"].get(plan.name)):
        return None
    settings = [
        {key: value for key, value in fact.items() if key not in ("from", "by")},
        {key: value for key, value in route.items() if key != "columns"},
        _with_fields(project, plan, [route["where"]]),
    ]
    return json.dumps(settings, sort_keys=True)


def _with_fields(project: dict[str, Any], plan: RoutePlan, texts: list[str | None]) -> list[object]:
    """Some of a route's expressions, the fields that they may name, and how those are read."""
    route = project["facts"][plan.target]["from"][plan.name]
    stream = dict(project["streams"][route["stream"] or plan.name])
    fields = {**stream.pop("fields"), **route["fields"]}
    del stream["checks"]
    named = [(key, fields[key]) for key in sorted(fields) if any(key in (t or "") for t in texts)]
    return [texts, named, route["stream"] or plan.name, stream, project["timezone"]]
