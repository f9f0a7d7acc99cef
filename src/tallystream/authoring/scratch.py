"""A project on a store of its own, which is deleted afterwards."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.project.model import Project
from tallystream.runtime.workspace import attach
from tallystream.storage.database import Database


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="tallystream-") as folder:
        yield Path(folder)


@contextmanager
def scratch_store() -> Iterator[EmbeddedStore]:
    with scratch_folder() as folder, closing(EmbeddedStore(folder, "scratch")) as store:
        yield store


@contextmanager
def scratch_database(project: Project) -> Iterator[Database]:
    """Embedded, whatever store the project names. It sends no dead letters."""
    streams = {
        key: stream.model_copy(update={"dead_letters": None})
        for key, stream in project.streams.items()
    }
    with scratch_store() as store:
        yield attach(project.model_copy(update={"streams": streams}), store)
