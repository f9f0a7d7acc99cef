"""Compiles how a route's person and time are read, for erasure."""

from collections.abc import Mapping

from tallystream.clickhouse.types import moment
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.people import GIVEN_TIME, PersonPlan, if_read, person_text
from tallystream.compiler.plans import DELETING
from tallystream.compiler.routes import RouteCompiler


def time_field(route: RouteCompiler) -> str:
    """The fact's time if it is one of the message's fields and could be read, else NULL."""
    timed = route.columns[route.fact.time]
    is_time = timed.type is not None and timed.type.kind in ("timestamp", "date")
    if not (timed.type and is_time and timed.bare) or route.reads_lookup(timed):
        return "NULL"
    return moment(if_read(timed.sql), timed.type, route.project.timezone)


def person_plan(
    route: RouteCompiler, fact: FactLayout, columns: Mapping[str, str]
) -> PersonPlan | None:
    """`columns` has SQL for each of the fact's, over the route's stages."""
    if not fact.person or not (term := route.columns.get(fact.person)) or not term.type:
        return None
    timed, looked_up = route.columns[fact.time], route.reads_lookup(term)
    person = person_text(columns[fact.person], fact.columns[fact.person])
    time = moment(columns[fact.time], fact.columns[fact.time], route.project.timezone)
    place = route.key_terms.index(term) if term in route.key_terms else None
    field_time = time_field(route)
    if route.deletes:
        in_key = person_text(f"_k{place}", term.type) if route.key else person
        given_time = "NULL" if looked_up or field_time == "NULL" else GIVEN_TIME
        person = f"if({DELETING}, {'NULL' if place is None else in_key}, {person})"
        time = f"if({DELETING}, {given_time}, {time})"
    per_element = route.reads_element(term)
    if route.reads_element(timed) and not per_element:
        field_time = "NULL"
    return PersonPlan(
        person,
        time,
        before_lookups=not (looked_up or route.reads_lookup(timed)),
        field=person_text(if_read(term.sql), term.type) if term.bare and not looked_up else None,
        field_time=field_time,
        identity_item=place + 2 if place is not None and "_identity" in fact.key else None,
        per_element=per_element,
    )
