"""Compiles a project: the layout of its tables, and the plan of each stream."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from tallystream.clickhouse.engine import Engine
from tallystream.compiler.change_values import default_encoding
from tallystream.compiler.expressions import Expressions, Term, Variable
from tallystream.compiler.facts import check_version, fact_layout
from tallystream.compiler.formulas import compile_formulas
from tallystream.compiler.layout import DimensionLayout, FactLayout, Layout
from tallystream.compiler.metrics import MetricCompiler
from tallystream.compiler.people import check_person
from tallystream.compiler.plans import (
    CHANGE_COLUMNS,
    DELETING,
    ENVELOPE,
    IS_DELETE,
    LOG_POSITION,
    Contract,
    RoutePlan,
    Slot,
    StreamPlan,
    with_aliases,
)
from tallystream.compiler.rank import VERSION_BITS, change_order
from tallystream.compiler.route_filters import StreamRules
from tallystream.compiler.route_plan import plan_route
from tallystream.compiler.routes import RouteCompiler, compile_checks, located
from tallystream.compiler.stage_builder import StageBuilder, epoch_warnings
from tallystream.project import elements
from tallystream.project.facts import Route
from tallystream.project.model import Location, Project
from tallystream.project.privacy import (
    KAFKA_KEY,
    Origin,
    check_implied_columns,
    holds,
    own_private_fields,
    private_fields,
    stream_origins,
)
from tallystream.project.references import require

Gaps = Mapping[str, Collection[str]]
"""By fact, the columns that were added later and are NULL in rows that could not be redone."""


@dataclass(frozen=True)
class Compiled:
    layout: Layout
    plans: dict[str, StreamPlan]


def compile_project(project: Project, engine: Engine, gaps: Gaps | None = None) -> Compiled:
    """Raises ProjectError for a wrong name, type or expression. It changes `engine`'s settings."""
    if not project._stored:
        check_implied_columns(project)
    expressions = Expressions(engine, project.timezone, stored=project._stored)
    return _Compiler(project, expressions).run(gaps or {})


class _Compiler:
    def __init__(self, project: Project, expressions: Expressions) -> None:
        self.project = project
        self.expressions = expressions
        self._origins: dict[tuple[str, str], list[Origin]] = {}
        self.slots = {name: self._slots(name) for name in project.streams}
        self.dimensions = {name: self._dimension(name) for name in project.dimensions}

    def run(self, gaps: Gaps) -> Compiled:
        project = self.project
        routes = {
            name: [self._route(name, route) for route in fact.routes]
            for name, fact in project.facts.items()
        }
        facts = {name: fact_layout(project, name, routes[name]) for name in project.facts}
        plans = {}
        for stream in project.streams:
            own = [(r, facts[f]) for f in routes for r in routes[f] if r.stream == stream]
            plans[stream] = self._stream(stream, [(r, fact) for r, fact in own if r.route.enabled])
        for name, fact in facts.items():
            open_columns = {
                c: t.nullable for c, t in fact.columns.items() if c in gaps.get(name, ())
            }
            facts[name] = replace(fact, columns=fact.columns | open_columns)
        compiler = MetricCompiler(project, self.expressions)
        metrics = {
            name: compiler.metric(name, facts[metric.fact])
            for name, metric in project.metrics.items()
            if metric.fact
        }
        formulas = compile_formulas(project, metrics)
        funnels = {name: compiler.funnel(name, facts) for name in project.funnels}
        cohorts = {name: compiler.cohort(name, facts) for name in project.cohorts}
        layout = Layout(
            project.timezone, facts, self.dimensions, metrics, formulas, funnels, cohorts
        )
        return Compiled(layout, plans)

    def _slots(self, stream: str) -> list[Slot]:
        project, settings = self.project, self.project.streams[stream]
        groups: list[tuple[Location, str | None, Route | None]] = [
            (("streams", stream), None, None)
        ]
        for fact, name, declared in project.routes(stream):
            groups.append((("facts", fact, "from", name), f"{fact}.{name}", declared))
        slots: list[Slot] = []
        for at, owner, route in groups:
            for name, field in (route or settings).fields.items():
                if field.pattern:
                    with located(project, (*at, "fields", name, "pattern")):
                        self.expressions.check_pattern(field.pattern)
                column = f"_v{len(slots)}"
                self._origins[stream, column] = stream_origins(project, stream, route, name, field)
                if inside := elements.element_keys(project, stream, route, name, field):
                    field = elements.at_keys(field, [(elements.ITEM, *keys) for keys in inside])
                    slots.append(Slot(name, field, column, owner, in_element=True))
                else:
                    encoding = default_encoding(field, name, settings)
                    slots.append(Slot(name, field, column, owner, encoding))
            if route and route.each and route.each != elements.MESSAGE:
                field = elements.list_field(project, stream, route)
                slots.append(Slot(route.each, field, f"_v{len(slots)}", owner, is_list=True))
        return slots

    def _scope(self, stream: str, route: str | None = None) -> dict[str, Variable]:
        """The fields that a stream or one of its routes can read, then the envelope."""
        secret = private_fields(self.project, stream)
        if self.project._stored:
            # Its tables may have been made before other streams' private fields applied to it.
            secret = own_private_fields(self.project, stream)

        def is_private(*read: Origin) -> bool:
            # A field that is, or holds, a private value is as private, whatever its name.
            return any(holds(at, field.origin) for at in read for field in secret)

        scope = {
            slot.name: Variable(
                slot.column, slot.type, is_private(*self._origins[stream, slot.column])
            )
            for slot in self.slots[stream]
            if slot.route in (None, route) and not slot.is_list
        }
        for name, kind in ENVELOPE.items():
            scope[name] = Variable(name, kind, private=name == "_key" and is_private(KAFKA_KEY))
        return scope

    def _dimension(self, name: str) -> DimensionLayout:
        dimension, at = self.project.dimensions[name], ("dimensions", name)
        fields = self.project.dimension_fields(name)
        if dimension.stream:
            scope = self._scope(dimension.stream)
            fields = {
                column: field for column, field in fields.items() if not scope[column].private
            }
        columns = {column: Slot(column, field, "").type for column, field in fields.items()}
        require(self.project, (*at, "key"), "field", dimension.key, columns)
        if columns[dimension.key].item:
            raise self.project.error((*at, "key"), "an array cannot be a key. Use a single value.")
        columns[dimension.key] = columns[dimension.key].required
        if dimension.person:
            require(self.project, (*at, "person"), "field", dimension.person, columns)
            check_person(self.project, at, dimension.person, columns[dimension.person])
        for column in dimension.version:
            require(self.project, (*at, "version"), "field", column, columns)
        changes = dimension.stream and self.project.streams[dimension.stream].envelope
        order = change_order(dimension.version) if changes else {}
        columns |= order
        room, version = VERSION_BITS, (*order, *dimension.version)
        for column in version:
            room -= check_version(self.project, (*at, "version"), column, columns[column], room)
        return DimensionLayout(name, columns, dimension.key, version)

    def _route(self, fact: str, name: str) -> RouteCompiler:
        stream, owner = self.project.facts[fact].routes[name].stream or name, f"{fact}.{name}"
        slots = [slot for slot in self.slots[stream] if slot.route in (None, owner)]
        scope = self._scope(stream, owner)
        return RouteCompiler(
            self.project, self.expressions, fact, name, slots, scope, self.dimensions
        )

    def _stream(self, name: str, routes: list[tuple[RouteCompiler, FactLayout]]) -> StreamPlan:
        project, stream, at = self.project, self.project.streams[name], ("streams", name)
        scope, timezone = self._scope(name), stream.timezone or project.timezone
        active = {None, *(route.id for route, _ in routes)}
        slots = [slot for slot in self.slots[name] if slot.route in active]

        checks = StageBuilder(timezone)
        terms = compile_checks(project, self.expressions, at, stream.checks, scope)
        in_elements = {slot.name for slot in slots if slot.in_element and not slot.route}
        element_checks = {label: term for label, term in terms.items() if term.reads & in_elements}
        for label, term in terms.items():
            if label not in element_checks:
                checks.check(label, stream.checks[label], term)
        checks.warnings += epoch_warnings([s for s in slots if not (s.route or s.in_element)])
        if stream.envelope:
            checks.exempt_deletes(IS_DELETE)
        wheres = {
            d: self._feed_where(d) for d, it in project.dimensions.items() if it.stream == name
        }
        feeds = [self._feed(dimension, scope, where) for dimension, where in wheres.items()]
        labels = {field: it for field, it in scope.items() if field not in in_elements}
        skip_label = self._label((*at, "skips"), stream.skips.by if stream.skips else None, labels)
        snapshot = self._label((*at, "snapshot"), stream.snapshot, labels)

        used = {scope[read].column for term in terms.values() for read in term.reads}
        used |= {r.scope[read].column for r, _ in routes for term in r.terms for read in term.reads}
        used |= {slot.column for slot in slots if slot.field.unit or (feeds and not slot.route)}
        used |= {scope[read].column for own in wheres.values() for it in own for read in it.reads}
        used |= {slot.column for slot in slots if slot.is_list}
        used |= {column for column in (skip_label, snapshot) if column}
        closed = stream.extra_keys == "reject"
        if closed:
            # The keys of a route that is off are still declared.
            slots = self.slots[name]
        arrays = elements.is_array_stream(project, name)
        own = with_aliases(slot for slot in slots if not slot.in_element)
        contract = Contract(
            own, timezone, stream.coerce, closed and not arrays, frozenset(used), arrays=arrays
        )

        def rules(route: RouteCompiler) -> StreamRules:
            # In an array, the stream describes the elements, and every route's keys are declared.
            is_closed = closed and arrays
            read = (s for s in slots if s.in_element and (is_closed or s.route in (None, route.id)))
            inner = replace(contract, changes=False, arrays=False, of_elements=True)
            inner = replace(inner, slots=with_aliases(read), closed=is_closed)
            return StreamRules(inner, element_checks)

        if stream.envelope:
            keys = {r.scope[read].column for r, _ in routes for read in r.key_reads}
            keys |= {scope[self.dimensions[feed.target].key].column for feed in feeds}
            contract = replace(contract, changes=True, needed_by_deletes=frozenset(keys))
        return StreamPlan(
            name=name,
            contract=contract,
            checks=next(iter(checks.stages()), None),
            routes=tuple(plan_route(route, fact, rules(route)) for route, fact in routes),
            feeds=tuple(feeds),
            skip_label=skip_label,
            snapshot=snapshot,
            private=project.is_private(name),
            reads_arrival=not used.isdisjoint({"_arrived_at", "_load_id"}),
            reads_sent_at="_sent_at" in used,
            reads_key="_key" in used and not scope["_key"].private,
            parks=any(lookup.parks for route, _ in routes for lookup in route.lookups),
        )

    def _label(self, at: Location, field: str | None, scope: dict[str, Variable]) -> str | None:
        if field is None:
            return None
        require(
            self.project, at, "field", field, [name for name in scope if not scope[name].private]
        )
        return scope[field].column

    def _feed_where(self, name: str) -> list[Term]:
        dimension = self.project.dimensions[name]
        if not (dimension.where and dimension.stream):
            return []
        with located(self.project, ("dimensions", name, "where")):
            return self.expressions.conjuncts(dimension.where, self._scope(dimension.stream))

    def _feed(self, dimension: str, scope: dict[str, Variable], where: list[Term]) -> RoutePlan:
        layout, columns = self.dimensions[dimension], {}
        taken, builder = StageBuilder(self.project.timezone), StageBuilder(self.project.timezone)
        taken.where(where)
        for index, (column, kind) in enumerate(layout.columns.items()):
            if column in CHANGE_COLUMNS:
                columns[column] = f"toNullable({column})"
                continue
            columns[column] = f"_c{index}"
            builder.column(columns[column], column, self.expressions.compile(column, scope), kind)
        if LOG_POSITION in layout.columns:
            columns["_deleted"] = DELETING if where else IS_DELETE
            # An update that deletes its row competes by its version.
            kept = [layout.key, *(layout.version if where else ())]
            builder.exempt_deletes(columns["_deleted"], but=[columns[column] for column in kept])
            if where:
                taken.delete_untaken(DELETING, IS_DELETE)
        stages = (*taken.stages(), *builder.stages())
        return RoutePlan(f"dimensions.{dimension}", dimension, dimension, stages, (), columns)
