"""Turns a route's compiled expressions into stages, once its fact's types are known.

What needs no lookup comes first, so that a bad message is rejected and not parked.
"""

from dataclasses import replace

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.compiler import route_filters
from tallystream.compiler.expressions import Term
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.lookups import FOUND, UNKNOWN, look_up
from tallystream.compiler.parked_key import parked_values_key
from tallystream.compiler.people import GIVEN_TIME
from tallystream.compiler.plans import (
    CHANGE_COLUMNS,
    DELETING,
    ELEMENT_COLUMNS,
    ELEMENTS,
    INDEX,
    IS_DELETE,
    LIST,
    REPLACES,
    REPLACING,
    Contract,
    RoutePlan,
    Slot,
    Stage,
)
from tallystream.compiler.retention import is_kept
from tallystream.compiler.route_filters import StreamRules
from tallystream.compiler.route_person import person_plan, time_field
from tallystream.compiler.routes import CompiledLookup, RouteCompiler
from tallystream.compiler.stage_builder import StageBuilder, epoch_warnings
from tallystream.compiler.values import as_text, convert
from tallystream.project.model import Field
from tallystream.project.types import Type

_DELETING_LATE = "_deleting_late"
"""DELETING for a change event, once the parts of `where` that read a lookup are known."""


def plan_route(route: RouteCompiler, fact: FactLayout, stream: StreamRules) -> RoutePlan:
    return _Planner(route, fact, stream).plan()


class _Planner:
    def __init__(self, route: RouteCompiler, fact: FactLayout, stream: StreamRules) -> None:
        self._route, self._fact, self._stream = route, fact, stream
        self._each, self._timezone = route.route.each, stream.contract.timezone
        # The stages, in their order. The lookups come between `_early` and `_late_where`.
        self._identifying, self._versions, self._early, self._late_where, self._late = (
            StageBuilder(self._timezone) for _ in range(5)
        )
        self._columns: dict[str, str] = {}
        self._before_lookups: dict[str, tuple[str, Type]] = {}
        """The label and type of each column that is known by then. Stored data has their order."""

    def plan(self) -> RoutePlan:
        route, fact, columns = self._route, self._fact, self._columns
        self._add_conditions()
        self._add_columns()
        lookups = [self._lookup_stage(lookup) for lookup in route.lookups]
        if fact.retention_days:
            timed = self._late if route.reads_lookup(route.columns[fact.time]) else self._early
            timed.keep.append(is_kept(fact, columns[fact.time], route.project.timezone))
        if route.deletes:
            self._exempt_deletes()
        split = None
        if self._each:
            self._before_lookups[INDEX] = INDEX, Type("int")
            self._before_lookups[REPLACING] = REPLACING, Type("bool")
            early = route_filters.element_filters(route, self._timezone, self._stream)
            split = route_filters.element_plan(route, fact, columns, self._stream)
        else:
            early = route_filters.message_filters(route, self._timezone)
        early += [*self._identifying.stages(), *self._versions.stages(), *self._early.stages()]
        return RoutePlan(
            route.id,
            route.name,
            fact.name,
            early=tuple(early),
            late=(*lookups, *self._late_where.stages(), *self._late.stages()),
            columns=columns,
            parked_contract=self._parked_contract(),
            person=person_plan(route, fact, columns),
            elements=split,
        )

    def _add_conditions(self) -> None:
        """The checks and the parts of `where` that `route_filters` leaves."""
        route = self._route
        self._late_where.where([term for term in route.where if route.reads_lookup(term)])
        self._early.warnings += epoch_warnings(
            [slot for slot in route.slots if slot.route and slot.in_element == bool(self._each)]
        )
        for label, term in route.checks.items():
            if route.reads_lookup(term):
                self._late.check(label, route.route.checks[label], term)
            elif not self._each or route.reads_element(term):
                self._early.check(label, route.route.checks[label], term)

    def _add_columns(self) -> None:
        route, fact, columns = self._route, self._fact, self._columns
        of_elements = {INDEX: INDEX, ELEMENTS: ELEMENTS, LIST: literal(self._each)}
        if not self._each:
            of_elements = {INDEX: "toInt64(0)", ELEMENTS: "toInt64(1)", LIST: "''"}
        identifying = route.identifying_columns()
        for index, (column, kind) in enumerate(fact.columns.items()):
            if column in ELEMENT_COLUMNS:
                columns[column] = of_elements[column]
                continue
            term = route.columns.get(column, Term("NULL", None))
            identifies = column in identifying
            if column in CHANGE_COLUMNS and route.changes:
                term, identifies = Term(column, kind.required, bare=True), True
            columns[column] = self._add(f"_c{index}", column, term, kind, identifies=identifies)
        own_key = []
        for index, (text, term) in enumerate(zip(route.route.key, route.key, strict=True)):
            kind = term.type or Type("string")
            column = self._add(f"_k{index}", text, term, kind.required, identifies=True)
            own_key.append((column, kind))
        if fact.indexed:
            columns["_deleted"] = DELETING if route.deletes else "false"
        if "_identity" in fact.key:
            columns["_identity"] = self._identity(own_key)

    def _add(
        self, column: str, label: str, term: Term, kind: Type, *, identifies: bool = False
    ) -> str:
        """Computes a column in the stage where it belongs, and returns its name."""
        route = self._route
        if route.reads_lookup(term):
            self._late.column(column, label, term, kind)
            return column
        builder = self._identifying if identifies and route.deletes else self._early
        in_key = label in route.fact.key or column.startswith("_k")
        if identifies and route.changes and label in route.fact.version and not in_key:
            # A change event that deletes may hold nothing but the key.
            builder = self._versions
        builder.column(column, label, term, kind)
        self._before_lookups[column] = label, kind
        return column

    def _identity(self, own: list[tuple[str, Type]]) -> str:
        """One text for a fact whose routes have keys of different kinds."""
        shared = [(self._columns[c], self._fact.columns[c]) for c in self._route.fact.key]
        parts = [as_text(column, kind) for column, kind in own or shared]
        owner = self._route.name if own or not shared else ""
        position = ["toString(_source)", "toString(_partition)", "toString(_offset)"]
        position += [f"toString({INDEX})"] if self._each else []
        return f"toString([{', '.join([literal(owner), *(parts or position)])}])"

    def _exempt_deletes(self) -> None:
        """A delete needs only its key and version, so it passes the other stages."""
        route, fact, early = self._route, self._fact, self._early
        self._before_lookups[DELETING] = "delete", Type("bool")
        early.exempt_deletes()
        if fact.person and time_field(route) != "NULL":
            early.columns[GIVEN_TIME] = time_field(route)
        self._versions.exempt_deletes(IS_DELETE)
        if route.replaces and fact.retention_days and self._gives_stored_time():
            # A version that is past retention is skipped, and so replaces nothing.
            kept = is_kept(fact, route.columns[fact.time].sql, route.project.timezone)
            early.keep.append(f"(NOT {REPLACING} OR ifNull({kept}, true))")
        if route.changes and self._late_where.keep and not self._each:
            self._before_lookups[REPLACES] = "replaces", Type("bool")
            self._late_where.delete_untaken(_DELETING_LATE, DELETING)
            self._columns["_deleted"] = _DELETING_LATE
        else:
            self._late_where.exempt_deletes()
        self._late.exempt_deletes(self._columns["_deleted"])

    def _gives_stored_time(self) -> bool:
        """Whether the fact's time is a field of the message, in the column's own type."""
        route, fact = self._route, self._fact
        timed = route.columns[fact.time]
        same = timed.type is not None and timed.type.kind == fact.columns[fact.time].kind
        return same and timed.bare and not (route.reads_lookup(timed) or route.reads_element(timed))

    def _lookup_stage(self, lookup: CompiledLookup) -> Stage:
        route, timezone, key = self._route, self._timezone, lookup.key
        if not route.reads_lookup(key) and key.type:
            column = self._add(f"{lookup.prefix}_key", lookup.alias, key, key.type)
            key = Term(column, key.type, bare=True)
        builder, dimension = StageBuilder(timezone), lookup.dimension
        given = builder.evaluate(lookup.alias, key)
        source, kind = key.type or Type("string"), dimension.columns[dimension.key]
        if route.deletes:
            given = f"if({DELETING}, NULL, {given})"
            builder.exempt_deletes()
        given = f"CAST({given}, {literal(sql_type(source.nullable))})"
        wanted = (
            given if source.required == kind.required else convert(given, source, kind, timezone)
        )
        row = f"{lookup.prefix}_row"
        columns = {row: look_up(dimension, wanted)}
        for index, column in enumerate(dimension.columns):
            if column in CHANGE_COLUMNS:
                continue
            variable = route.scope[f"{lookup.alias}.{column}"]
            value = f"tupleElement({row}, {index + 2})"
            plain = variable.type.optional or variable.type.item
            columns[variable.column] = value if plain else f"assumeNotNull({value})"
        state = f"tupleElement({row}, 1)"
        columns["_unknown"] = f"isNotNull({wanted}) AND {state} = {UNKNOWN}"
        columns["_missed"] = f"isNotNull({given}) AND {state} != {FOUND}"
        columns["_waits"] = "_missed" if lookup.parks else "false"
        columns["_key_text"] = (
            f"if(_unknown OR _waits, coalesce({as_text(wanted, kind)}, toString({given}), ''), '')"
        )
        faults, blamed = tuple(builder.invalid), tuple(builder.expressions)
        return Stage(columns, faults, "NOT _waits", (), blamed, dimension.name)

    def _parked_contract(self) -> Contract | None:
        route, held = self._route, dict(self._before_lookups)
        if not route.project.is_private(route.stream) or not any(it.parks for it in route.lookups):
            return None
        needed = {read for term in route.terms if route.reads_lookup(term) for read in term.reads}
        for read in sorted(needed - route.looked_up.keys()):
            variable = route.scope[read]
            if variable.private:
                raise route.project.error(
                    route.at,
                    f"one expression reads both a lookup and the private field {read!r}, which a "
                    "parked message would have to keep. Split it, or set `missing: keep`.",
                )
            if not read.startswith("_"):
                held[variable.column] = read, variable.type
        # Under other columns, a parked message lacks this key. It is then rejected, for `replay`.
        version = parked_values_key(route.id, held.values())
        held["_memo"] = "parked columns", Type("bool")
        slots = [
            Slot(
                label,
                Field.model_construct(type=_spelled(kind), path=[version, str(index)]),
                column,
            )
            for index, (column, (label, kind)) in enumerate(reversed(held.items()))
        ]
        return Contract(tuple(slots), "UTC")


def _spelled(kind: Type) -> Type:
    """A column of unchecked JSON holds its text, and is parked as that text."""
    unchecked = kind.kind in ("array", "object", "any") and not kind.item
    return replace(kind, kind="string") if unchecked else kind
