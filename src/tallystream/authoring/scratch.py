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
def scratch_database(project: Project, folder: Path) -> Iterator[Database]:
    """Embedded, whatever store the project names. It sends no dead letters."""
    streams = {
        key: stream.model_copy(update={"dead_letters": None})
        for key, stream in project.streams.items()
    }
    with closing(EmbeddedStore(folder / "store", "scratch")) as store:
        yield attach(project.model_copy(update={"streams": streams}), store)
