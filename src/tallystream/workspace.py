"""From a project's folder to a database that is ready for use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tallystream.errors import Error
from tallystream.project.loader import load_project
from tallystream.project.model import Project
from tallystream.schema.compile import compile_project
from tallystream.schema.create import create_store
from tallystream.sql.tables import APPLIED
from tallystream.state.applied import read_applied
from tallystream.state.database import Database
from tallystream.state.marks import close_abandoned
from tallystream.store.base import Store
from tallystream.store.connect import connect


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    project = load_project(path)
    with closing(connect(project)) as store:
        db = attach(project, store)
        if store.exclusive:
            close_abandoned(store, everything=True)
        yield db


def attach(project: Project, store: Store) -> Database:
    applied = read_applied(store) if APPLIED.name in store.tables() else None
    with store.engine() as engine:
        compiled = compile_project(project, engine)
    applied = applied or create_store(store, project, compiled.layout)
    if applied.definition != project.definition():
        raise Error("The project file differs from the one that the store has applied.")
    return Database(project, compiled.layout, compiled.plans, store, applied)
