"""A route's first stages: `where`, `delete` and its own fields, and the split of its list."""

from collections.abc import Mapping
from dataclasses import dataclass

from tallystream.compiler import elements
from tallystream.compiler.contract import slot_faults
from tallystream.compiler.expressions import Term
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.plans import (
    ARRAY,
    CHANGE_COLUMNS,
    DELETING,
    ENVELOPE,
    IS_DELETE,
    REPLACES,
    Contract,
    ElementPlan,
    Slot,
    Stage,
)
from tallystream.compiler.routes import RouteCompiler
from tallystream.compiler.stage_builder import StageBuilder, epoch_warnings, passing_deletes


@dataclass(frozen=True)
class StreamRules:
    """What a stream asks of the elements that one of its routes reads."""

    contract: Contract
    checks: Mapping[str, Term]
    """The stream's checks that read an element's field."""


def message_filters(route: RouteCompiler, timezone: str) -> list[Stage]:
    """What concerns the message alone. With `each`, it comes before the list is split."""
    where = [term for term in route.where if not route.reads_lookup(term)]
    if route.route.each:
        where = [term for term in where if not route.reads_element(term)]
    if route.changes:
        return _change_filters(route, timezone, where)
    delete = route.delete if route.replaces or not route.route.each else None
    first, second = _filters(route, timezone, where, route.own_slots, delete)
    return [*first.stages(), *second.stages()]


def element_filters(route: RouteCompiler, timezone: str, stream: StreamRules) -> list[Stage]:
    """The stream's checks of elements, and then the route's `where` and fields for them."""
    slots = [slot for slot in route.slots if slot.in_element]
    checks = StageBuilder(timezone)
    checks.warnings += epoch_warnings([slot for slot in slots if not slot.route])
    for label, term in stream.checks.items():
        checks.check(label, route.project.streams[route.stream].checks[label], term)
    where = [t for t in route.where if route.reads_element(t) and not route.reads_lookup(t)]
    own, delete = [slot for slot in slots if slot.route], None if route.replaces else route.delete
    builders = [checks, *_filters(route, timezone, where, own, delete)]
    if route.replaces:
        for builder in builders:
            builder.exempt_deletes()
    return [stage for builder in builders for stage in builder.stages()]


def element_plan(
    route: RouteCompiler, fact: FactLayout, columns: Mapping[str, str], stream: StreamRules
) -> ElementPlan:
    """`columns` has SQL for each of the fact's, over the route's stages."""
    timezone, each = stream.contract.timezone, route.route.each or ""
    stages = message_filters(route, timezone)
    lists, builder = [slot for slot in route.own_slots if slot.is_list], StageBuilder(timezone)
    builder.invalid += slot_faults(lists)
    builder.warnings += epoch_warnings(route.own_slots)
    for label, term in route.checks.items():
        if not (route.reads_lookup(term) or route.reads_element(term)):
            builder.check(label, route.route.checks[label], term)
    if route.replaces and (route.delete or route.changes):
        builder.exempt_deletes()
    elif route.replaces:
        builder.columns[DELETING] = "false"

    reads = {read for term in (*route.terms, *stream.checks.values()) for read in term.reads}
    reads -= {*route.per_element, *route.looked_up, *ENVELOPE}
    carried = sorted(route.scope[read].column for read in reads)
    carried += CHANGE_COLUMNS if route.changes else ()
    checked = all(slot.field.type.kind == "array" for slot in lists)
    text = lists[0].column if lists else ARRAY
    text = f"if({DELETING}, '[]', {text})" if route.replaces else text
    builder.columns |= elements.splitting_columns(text, carried)
    builder.invalid += elements.list_faults(each, checked=checked)
    kept = elements.ELEMENTS_OR_DELETE if route.replaces else ""
    if not route.replaces and (route.key or route.fact.key):
        version = [columns[column] for column in fact.version] + [DELETING] * route.deletes
        kept = elements.one_for_each_key([columns[column] for column in fact.key], version)
    stages += builder.stages()
    return ElementPlan(each, tuple(stages), tuple(carried), stream.contract, route.replaces, kept)


def _filters(
    route: RouteCompiler, timezone: str, where: list[Term], slots: list[Slot], delete: Term | None
) -> tuple[StageBuilder, StageBuilder]:
    """Apply some parts of `where` that need no lookup, and find the deleting messages.

    The route's own `slots` bind only the messages that pass the parts which do not read them.
    """
    first, second = StageBuilder(timezone), StageBuilder(timezone)
    for builder, terms in zip((first, second), _shared_and_own(where, slots), strict=True):
        builder.where([passing_deletes(term) if delete else term for term in terms])
    taken = " AND ".join(first.keep) or "true"
    needed = {slot.name for slot in slots}
    if delete:
        first.find_deletes(delete, where)
        needed = {read for term in route.identifying_terms() for read in term.reads}
    for test, fault in slot_faults([slot for slot in slots if not slot.is_list]):
        binds = taken if fault.field in needed else f"{taken} AND NOT {DELETING}"
        first.invalid.append((f"{binds} AND {test}", fault))
    return first, second


def _change_filters(route: RouteCompiler, timezone: str, where: list[Term]) -> list[Stage]:
    builder = StageBuilder(timezone)
    shared, own = _shared_and_own(where, route.own_slots)
    builder.where([*shared, *own])
    taken = " AND ".join([*builder.keep[: len(shared)], f"NOT {IS_DELETE}"])
    builder.delete_untaken(DELETING, IS_DELETE, route.delete)
    needed = {read for term in (*route.identifying_terms(), *own) for read in term.reads}
    faults = []
    for test, fault in slot_faults([slot for slot in route.own_slots if not slot.is_list]):
        binds = taken if fault.field in needed else f"{taken} AND NOT {DELETING}"
        if fault.field in route.key_reads:
            binds = f"({IS_DELETE} OR {REPLACES} OR {taken})"
        faults.append((f"{binds} AND {test}", fault))
    builder.invalid[:0] = faults
    return builder.stages()


def _shared_and_own(where: list[Term], slots: list[Slot]) -> tuple[list[Term], list[Term]]:
    """The parts of `where` that read none of the route's own fields, and the others."""
    own = {slot.name for slot in slots if not slot.is_list}
    return [t for t in where if t.reads.isdisjoint(own)], [t for t in where if t.reads & own]
