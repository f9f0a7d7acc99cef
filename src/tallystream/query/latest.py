"""Keeps reads exact while `apply`, `rebuild` or `unload` swaps tables."""

from collections.abc import Callable
from itertools import repeat
from typing import TypeVar

from tallystream.errors import Error, Unavailable
from tallystream.retry import retry
from tallystream.storage.applied import latest_author
from tallystream.storage.database import Database, SchemaChanged

T = TypeVar("T")
Reopen = Callable[[Database], Database]

ATTEMPTS = 10
"""How often one read is made when a swap comes during each attempt."""


class _Swapped(SchemaChanged):
    """Tables were swapped during a read. Other causes of SchemaChanged are not retried."""


class ConsistentReads:
    """Runs each read against the store's latest project. Threads may share it.

    A read takes several statements, and old tables and their marks are dropped after a swap. So
    its result counts only if no swap is on record when it ends. Otherwise it is made again.
    """

    def __init__(self, db: Database, reopen: Reopen | None = None) -> None:
        """Without `reopen`, a swap raises SchemaChanged."""
        self.db = db
        self._reopen = reopen

    def read(self, read: Callable[[Database], T]) -> T:
        waits = repeat(0, ATTEMPTS - 1) if self._reopen else ()
        return retry(lambda: self._read_once(read), _Swapped, waits)

    def _read_once(self, read: Callable[[Database], T]) -> T:
        db = self.db
        try:
            result = read(db)
        except Error as error:
            if isinstance(error, Unavailable) or _is_latest(db):
                raise
        else:
            if _is_latest(db):
                return result
        if self._reopen:
            self.db = self._reopen(db)
        raise _Swapped("The store's project changed during the query. Run it again.")


def _is_latest(db: Database) -> bool:
    return latest_author(db.store) == db.applied.author
