"""The entry points of the Python interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tallystream.logs import configure_logs_if_unset
from tallystream.query.client import Client
from tallystream.query.erased import Erased
from tallystream.query.model import Scope
from tallystream.runtime.workspace import open_database, reopen_for_reading
from tallystream.storage.database import Database


@contextmanager
def connect(project: str | Path = ".") -> Iterator[Client]:
    """Opens the project in a folder as its operator."""
    configure_logs_if_unset()
    with open_database(Path(project), reading=True) as db:
        yield Client(db, Scope.operator(), reopen_for_reading, _erase)


def _erase(db: Database, values: list[str], dry_run: bool) -> Erased:
    # A program that only reads does without the batch path, which takes a while to import.
    from tallystream.runtime.erasing import erase

    return erase(db, values, dry_run=dry_run)
