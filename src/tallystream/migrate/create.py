"""The tables and views that a project needs."""

from tallystream.clickhouse.base import Store, Table, cleaning_up
from tallystream.project.model import Project
from tallystream.rollups.definitions import rollup_tables
from tallystream.storage import dimensions, facts, tables
from tallystream.storage.database import Database
from tallystream.storage.key_index import INDEX_PREFIX, index_table
from tallystream.storage.marks import MARKS, delete_marks

SCRATCH = "_scratch"
_OF_A_PROJECT = ("_fact_", "_dimension_", "_rollup_", INDEX_PREFIX, SCRATCH)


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


def column_expressions(db: Database, fact: str, name: str) -> dict[str, str]:
    """The expression of each column that a route gives."""
    settings = db.project.facts[fact]
    route = settings.routes[name]
    if route.columns:
        return route.columns
    fields = {**db.project.streams[route.stream or name].fields, **route.fields}
    expressions = {column: column for column, field in fields.items() if not field.private}
    for alias, lookup in {**settings.lookups, **route.lookups}.items():
        for column in db.layout.dimensions[lookup.dimension or alias].columns:
            expressions[f"{alias}.{column}" if column in expressions else column] = (
                f"{alias}.{column}"
            )
    return expressions


def target_tables(db: Database, target: str) -> list[Table]:
    """The table that a target is read from, and then its key index if it has one."""
    (section, _, name), table = target.partition("."), db.applied.tables[target]
    if section == "dimensions":
        return [dimensions.dimension_table(db.layout.dimensions[name], table)]
    fact = db.layout.facts[name]
    return [facts.fact_table(fact, table), *([index_table(fact, table)] if fact.indexed else [])]


def project_rollups(db: Database) -> list[Table]:
    every = db.layout.facts.values()
    return [it for fact in every for it in rollup_tables(db.layout, fact, db.fact_table(fact.name))]


def project_tables(db: Database) -> set[str]:
    """The names of all the tables that a project has beside the system tables."""
    own = [table for target in db.applied.tables for table in target_tables(db, target)]
    return {table.name for table in (*own, *project_rollups(db))}


def project_views(db: Database) -> dict[str, str]:
    views = {}
    for target, table in db.applied.tables.items():
        section, _, name = target.partition(".")
        if section == "facts":
            views[view_name(target)] = facts.fact_view(
                db.layout.facts[name], table, db.layout.timezone
            )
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
    return sorted(table for table in held - project_tables(db) if table.startswith(_OF_A_PROJECT))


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
