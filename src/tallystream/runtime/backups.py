"""Copies the embedded store to a server or a backup file, and restores a backup."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tallystream.clickhouse.connect import connect, connect_embedded, connect_server
from tallystream.errors import UsageError
from tallystream.project.model import Project, server_url
from tallystream.runtime import transfer
from tallystream.runtime.transfer import Image, Manifest, Progress


def copy_to_server(
    project: Project, url: str, cluster: str | None, progress: Progress
) -> tuple[Manifest, bool]:
    """Returns the tables, and False if the server already held their rows."""
    try:
        changes = {"url": server_url(url or " "), "cluster": cluster}
    except ValueError as error:
        raise UsageError(f"URL: {error}") from None
    settings = project.store.model_copy(update=changes)
    with (
        _snapshot(project) as image,
        closing(connect_server(settings, project.database, project.folder)) as target,
    ):
        return image.manifest, transfer.install(image, target, progress)


def write_backup(project: Project, file: Path, progress: Progress) -> Manifest:
    if project.store.url:
        raise UsageError("This project's store is on a server. Use ClickHouse's own BACKUP.")
    with _snapshot(project) as image:
        transfer.save(image, file, progress)
    return image.manifest


def restore_backup(project: Project, file: Path, progress: Progress) -> tuple[Manifest, bool]:
    """Returns the tables, and False if the store already held their rows."""
    with transfer.backup_file(file) as image, closing(connect(project, incomplete=True)) as target:
        return image.manifest, transfer.install(image, target, progress)


@contextmanager
def _snapshot(project: Project) -> Iterator[Image]:
    folder = project.folder / project.store.path
    if not folder.is_dir():
        raise UsageError(f"There is no embedded store in {folder}. Load some data first.")
    with (
        closing(connect_embedded(folder, project.database)) as store,
        transfer.snapshot(store) as image,
    ):
        yield image
