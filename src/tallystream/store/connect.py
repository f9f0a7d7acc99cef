"""Opens the store that a project names."""

import time
from contextlib import suppress
from pathlib import Path

import structlog

from tallystream.project.model import Project
from tallystream.store.base import Store
from tallystream.store.embedded import EmbeddedStore, StoreBusy
from tallystream.store.shared import GuestStore, HolderGone

log = structlog.get_logger()


def connect(project: Project) -> Store:
    return connect_embedded(project.folder / project.store.path, project.name)


def connect_embedded(folder: Path, database: str) -> Store:
    """Holds the folder, or is a guest of the process that does, or waits until one is possible."""
    waiting = False
    while True:
        with suppress(StoreBusy):
            return EmbeddedStore(folder, database)
        with suppress(HolderGone):
            return GuestStore(folder, database)
        if not waiting:
            log.warning("waiting for another command to finish with the store", folder=str(folder))
        waiting = True
        time.sleep(0.1)
