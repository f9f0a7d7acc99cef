"""Decides a fact's columns, types and identity from its routes."""

from dataclasses import replace

from tallystream.compiler.layout import FactLayout
from tallystream.compiler.people import check_person
from tallystream.compiler.plans import ELEMENTS, INDEX, LIST
from tallystream.compiler.rank import VERSION_BITS, change_order, version_bits
from tallystream.compiler.routes import RouteCompiler
from tallystream.project.model import Fact, Location, Project
from tallystream.project.references import require
from tallystream.project.types import Type

_POSITION_KEY = ("_source", "_partition", "_offset", "_route")
_TEXTS = {"string", "any", "object", "array"}


def fact_layout(project: Project, name: str, routes: list[RouteCompiler]) -> FactLayout:
    fact, at = project.facts[name], ("facts", name)
    declared = list(dict.fromkeys(column for route in routes for column in route.columns))
    named = {
        "time": [fact.time],
        "key": fact.key,
        "version": fact.version,
        "types": list(fact.types),
        "by": fact.by,
        "tenant": [fact.tenant] if fact.tenant else [],
        "expose": fact.expose or [],
        "person": [fact.person] if fact.person else [],
    }
    for setting, listed in named.items():
        for column in listed:
            require(project, (*at, setting), "column", column, declared)
        if len(set(listed)) < len(listed):
            raise project.error((*at, setting), "a column is listed twice. Remove one.")
    always = [fact.time, *named["tenant"]]
    for route in routes:
        for column in [*always, *([] if route.key else fact.key)]:
            if column not in route.columns:
                raise project.error(
                    route.at, f"this route gives no column {column!r}. Add it under `columns`."
                )
    columns = {column: _column_type(project, name, column, routes) for column in declared}
    for column in always + (fact.key if not any(route.key for route in routes) else []):
        columns[column] = columns[column].required
    order = change_order(fact.version) if any(route.changes for route in routes) else {}
    columns |= order
    version = (*order, *fact.version)
    _check_roles(project, at, fact, columns, version)

    key = tuple(fact.key) or _POSITION_KEY
    if INDEX in columns:
        key = tuple(fact.key) or (*_POSITION_KEY, INDEX)
        columns |= {ELEMENTS: Type("int"), LIST: Type("string")}
    by_nature = all(_holds_time(fact, route) for route in routes)
    deletes = any(route.deletes for route in routes)
    return FactLayout(
        name=name,
        columns=columns,
        time=fact.time,
        key=("_identity",) if any(route.key for route in routes) else key,
        version=version,
        indexed=deletes or not (fact.fixed_time or by_nature),
        promised=fact.fixed_time and not (by_nature or deletes),
        by=tuple(dict.fromkeys([*fact.by, *named["tenant"]])),
        tenant=fact.tenant,
        expose=tuple(fact.by if fact.expose is None else fact.expose),
        person=fact.person,
        retention_days=fact.retention.days if fact.retention else None,
        replacing=tuple(route.name for route in routes if route.replaces),
        people_in_elements=tuple(
            route.name
            for route in routes
            if fact.person in route.columns and route.reads_element(route.columns[fact.person])
        ),
        quotients=tuple(
            column
            for column in declared
            if any(r.columns[column].quotient for r in routes if column in r.columns)
        ),
    )


def _holds_time(fact: Fact, route: RouteCompiler) -> bool:
    """Whether a key of this route can have only one time."""
    if route.key:
        time = route.columns[fact.time]
        in_key = {read for term in route.key if term.bare for read in term.reads}
        return time in route.key or time.reads <= in_key
    return not fact.key or fact.time in fact.key


def _column_type(project: Project, fact: str, column: str, routes: list[RouteCompiler]) -> Type:
    given = [route.columns[column].type if column in route.columns else None for route in routes]
    kinds = [kind for kind in given if kind]
    wanted = project.facts[fact].types.get(column)
    if wanted:
        if any(bool(kind.item) != bool(wanted.item) for kind in kinds):
            raise project.error(
                ("facts", fact, "types", column),
                f"{kinds[0]} cannot become {wanted}. Fix the type.",
            )
        return wanted
    common = _common(kinds)
    if common is None:
        seen = " and ".join(dict.fromkeys(str(kind.required) for kind in kinds)) or "always NULL"
        raise project.error(
            ("facts", fact, "types"),
            f"the column {column!r} is {seen}. Give its type under `types`.",
        )
    return replace(common, optional=any(kind is None or kind.optional for kind in given))


def _common(kinds: list[Type]) -> Type | None:
    distinct = {kind.required for kind in kinds}
    names = {kind.kind for kind in kinds}
    if len(distinct) <= 1:
        return next(iter(distinct), None)
    if names <= _TEXTS and not any(kind.item for kind in kinds):
        return Type("string")
    if names == {"int", "uint"}:
        return Type("decimal")
    if names <= {"int", "uint", "decimal"}:
        return Type("decimal", places=max(kind.places for kind in kinds))
    return Type("float") if names <= {"int", "uint", "float"} else None


def _check_roles(
    project: Project, at: Location, fact: Fact, columns: dict[str, Type], version: tuple[str, ...]
) -> None:
    if columns[fact.time].kind not in ("timestamp", "date"):
        raise project.error(
            (*at, "time"),
            f"{fact.time!r} is {columns[fact.time]}, not a timestamp or a date. Declare the field "
            "as timestamp, with `unit` if it is an epoch number.",
        )
    for column in [*fact.by, *(fact.expose or []), *([fact.tenant] if fact.tenant else [])]:
        if columns[column].item:
            raise project.error((*at, "by"), f"{column!r} is an array. Group by a single value.")
    if fact.person:
        check_person(project, at, fact.person, columns[fact.person])
    room = VERSION_BITS
    for column in version:
        room -= check_version(project, (*at, "version"), column, columns[column], room)


def check_version(project: Project, at: Location, column: str, kind: Type, room: int) -> int:
    """The bits that a version column takes."""
    bits = version_bits(kind)
    if bits is None:
        raise project.error(
            at, f"{column!r} is {kind}, which has no order here. Use a number, a time or a bool."
        )
    if bits > room:
        raise project.error(
            at,
            f"these columns need more than {VERSION_BITS} bits: a number takes 64, a timestamp 54 "
            "and a bool 1, and change events take 67. Use fewer, or smaller types.",
        )
    return bits
