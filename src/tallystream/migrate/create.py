"""The tables and views that a project needs."""

from collections.abc import Iterator, Mapping

from tallystream.clickhouse.base import Store, Table, cleaning_up
from tallystream.compiler.layout import Layout
from tallystream.project.model import Project
from tallystream.rollups.rollup import rollup_tables
from tallystream.storage import dimensions, facts, tables
from tallystream.storage.database import Database
from tallystream.storage.marks import MARKS, delete_marks

SCRATCH = "_scratch"
_OF_A_PROJECT = ("_fact_", "_dimension_", "_rollup_", SCRATCH)


def physical_name(target: str, generation: object) -> str:
    """The table of `facts.NAME` or `dimensions.NAME`."""
    section, _, name = target.partition(".")
    return f"_{section.removesuffix('s')}_{name}_{generation}"


def view_name(target: str) -> str:
    section, _, name = target.partition(".")
    return name if section == "facts" else f"dimension_{name}"


def targets(project: Project) -> dict[str, dict[str, str]]:
    """The dimensions, then the facts, that have a table, each with its routes' streams by id."""
    found = {
        f"dimensions.{name}": {f"dimensions.{name}": dimension.stream}
        for name, dimension in project.dimensions.items()
        if dimension.stream
    }
    for name, fact in project.facts.items():
        found[f"facts.{name}"] = {f"{name}.{r}": it.stream or r for r, it in fact.routes.items()}
    return found


def route_streams(project: Project) -> dict[str, str]:
    """The stream of every route, by the route's id."""
    return {route: stream for own in targets(project).values() for route, stream in own.items()}


def project_tables(layout: Layout, physical: Mapping[str, str]) -> Iterator[Table]:
    for target, table in physical.items():
        section, _, name = target.partition(".")
        if section == "facts":
            yield facts.fact_table(layout.facts[name], table)
            yield from rollup_tables(layout, layout.facts[name], table)
        else:
            yield dimensions.dimension_table(layout.dimensions[name], table)


def target_table(db: Database, target: str) -> Table:
    return next(project_tables(db.layout, {target: db.applied.tables[target]}))


def project_rollups(db: Database) -> list[Table]:
    every = project_tables(db.layout, db.applied.tables)
    return [table for table in every if table.name not in db.applied.tables.values()]


def project_views(db: Database) -> dict[str, str]:
    views = {}
    for target, table in db.applied.tables.items():
        section, _, name = target.partition(".")
        if section == "facts":
            views[view_name(target)] = facts.fact_view(db.layout.facts[name], table)
        else:
            views[view_name(target)] = dimensions.dimension_view(db.layout.dimensions[name], table)
    return views


def create_system(store: Store, held: set[str]) -> None:
    for table in tables.SYSTEM:
        if table.name not in held:
            store.create(table)


def create_rollups(db: Database, held: set[str]) -> None:
    """An empty rollup is never wrong: its buckets are read from the facts until they settle."""
    for table in project_rollups(db):
        if table.name not in held:
            db.store.create(table)


def unused(db: Database, held: set[str]) -> list[str]:
    """Earlier generations and rollups, and what an interrupted change has left."""
    needed = {*db.applied.tables.values(), *(table.name for table in project_rollups(db))}
    return sorted(table for table in held - needed if table.startswith(_OF_A_PROJECT))


def drop_tables(store: Store, names: list[str]) -> None:
    """The marks go first, so that a drop that is cut short leaves none behind."""
    delete_marks(store, names)
    for table in names:
        store.drop(table)


def drop_unused(store: Store, names: list[str]) -> None:
    """A table that cannot be dropped stops no command, and is tried again by the next change."""
    with cleaning_up(MARKS.name):
        delete_marks(store, names)
    for table in names:
        with cleaning_up(table):
            store.drop(table)
