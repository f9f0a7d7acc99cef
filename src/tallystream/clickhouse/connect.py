"""Opens the store that a project names."""

from contextlib import ExitStack, suppress
from itertools import repeat
from pathlib import Path

import structlog

from tallystream.clickhouse.base import INCOMING, Store
from tallystream.clickhouse.embedded import EmbeddedStore, StoreBusy
from tallystream.clickhouse.errors import StoreOwnerExited
from tallystream.clickhouse.shared import SocketStore
from tallystream.errors import Error
from tallystream.project.model import Project, StoreSettings
from tallystream.retry import retry

log = structlog.get_logger()


def connect(project: Project, *, incomplete: bool = False) -> Store:
    """`incomplete` admits a store that a copy or a restore has not finished."""
    if project.store.url:
        store = connect_server(project.store, project.database, project.folder)
    else:
        store = connect_embedded(project.folder / project.store.path, project.database)
    with ExitStack() as unless_returned:
        unless_returned.callback(store.close)
        if not incomplete and INCOMING in store.tables():
            raise Error(
                f"A copy or a restore into the database {store.database} has not finished. Wait "
                "for it, or run it again."
            )
        unless_returned.pop_all()
    return store


def connect_server(settings: StoreSettings, database: str, folder: Path) -> Store:
    # The HTTP client takes a while to import, and the embedded store does without it.
    from tallystream.clickhouse.cluster import ClusterStore
    from tallystream.clickhouse.server import ServerStore

    return (ClusterStore if settings.cluster else ServerStore)(settings, database, folder)


def connect_embedded(folder: Path, database: str) -> EmbeddedStore | SocketStore:
    """Opens the folder, or connects to the process that has it open. It waits until one works."""

    def attempt() -> EmbeddedStore | SocketStore:
        with suppress(StoreBusy):
            return EmbeddedStore(folder, database)
        return SocketStore(folder, database)

    def warn() -> None:
        log.warning("waiting for another command to finish with the store", folder=str(folder))

    return retry(attempt, StoreOwnerExited, repeat(0.1), on_first_retry=warn)
