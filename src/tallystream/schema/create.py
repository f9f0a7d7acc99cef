"""Creates the tables and views of a compiled project."""

import secrets
from collections.abc import Iterator, Mapping

from tallystream.project.model import Project
from tallystream.sql import file_tables, health_tables, tables
from tallystream.sql.layout import Layout
from tallystream.sql.rollups import rollup_tables
from tallystream.state.applied import Applied, read_applied, write_applied
from tallystream.store.base import Store, Table


def physical_name(target: str, generation: int) -> str:
    """The table of `facts.NAME` or `dimensions.NAME`."""
    section, _, name = target.partition(".")
    return f"_{section.removesuffix('s')}_{name}_{generation}"


def targets(project: Project) -> list[str]:
    fed = [name for name, dimension in project.dimensions.items() if dimension.stream]
    return [*(f"facts.{name}" for name in project.facts), *(f"dimensions.{name}" for name in fed)]


def project_tables(layout: Layout, physical: Mapping[str, str]) -> Iterator[Table]:
    for target, table in physical.items():
        section, _, name = target.partition(".")
        if section == "facts":
            yield tables.fact_table(layout.facts[name], table)
            yield from rollup_tables(layout, layout.facts[name], table)
        else:
            yield tables.dimension_table(layout.dimensions[name], table)


def project_views(layout: Layout, physical: Mapping[str, str]) -> dict[str, str]:
    views = {}
    for target, table in physical.items():
        section, _, name = target.partition(".")
        if section == "facts":
            views[name] = tables.fact_view(layout.facts[name], table)
        else:
            views[f"dimension_{name}"] = tables.dimension_view(layout.dimensions[name], table)
    return views


def create_store(store: Store, project: Project, layout: Layout) -> Applied:
    """Sets up an empty store. The record comes last, so a crash leaves it to be done again."""
    physical = {target: physical_name(target, 1) for target in targets(project)}
    for table in (
        *tables.SYSTEM,
        *file_tables.TABLES,
        *health_tables.TABLES,
        *project_tables(layout, physical),
    ):
        store.create(table)
    for view, select in project_views(layout, physical).items():
        store.create_view(view, select)
    ours = Applied(1, secrets.randbits(63), secrets.token_hex(6), project.definition(), physical)
    if read_applied(store) is None:
        write_applied(store, ours)
    return read_applied(store) or ours
