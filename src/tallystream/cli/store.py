"""`store`: grants for a server, and copying, backing up and restoring the embedded store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, note, print_rows
from tallystream.errors import UsageError

if TYPE_CHECKING:
    from tallystream.project.model import Project
    from tallystream.runtime.transfer import Image

commands = typer.Typer(
    help="Set up a server, and copy, back up or restore the store.",
    epilog=examples("tallystream store backup shop.zip", "tallystream store grants"),
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(commands, name="store")

ClusterOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The cluster, in place of store.cluster.")
]


@commands.command(epilog=examples("tallystream store grants | clickhouse-client"))
def grants(cluster: ClusterOption = None, folder: ProjectOption = HERE) -> None:
    """Print the SQL that makes a writer's role and a read-only analyst's role."""
    from tallystream.clickhouse.grants import grants
    from tallystream.project.loader import load_project

    project = load_project(folder)
    for statement in grants(project.database, cluster or project.store.cluster):
        print(f"{statement};")


@commands.command(epilog=examples('tallystream store copy "$CLICKHOUSE_URL"'))
def copy(
    url: Annotated[str, typer.Argument(help="The server, as https://user:password@host:8443.")],
    cluster: ClusterOption = None,
    folder: ProjectOption = HERE,
    output: FormatOption = Format.table,
) -> None:
    """Copy the embedded store to a server, and verify every table.

    If it is interrupted, run it again: it keeps the tables that are complete.
    """
    from tallystream.clickhouse.connect import connect_server
    from tallystream.project.loader import load_project
    from tallystream.project.model import server_url
    from tallystream.runtime.transfer import install

    project = load_project(folder)
    try:
        changes = {"url": server_url(url or " "), "cluster": cluster or project.store.cluster}
    except ValueError as error:
        raise UsageError(f"URL: {error}") from None
    settings = project.store.model_copy(update=changes)
    with (
        _snapshot(project) as image,
        closing(connect_server(settings, project.database, project.folder)) as target,
    ):
        copied = install(image, target, _progress)
    _print_tables(image, output)
    done = "Copied and verified." if copied else "The server holds these rows already."
    keys = "store.url and store.cluster" if settings.cluster else "store.url"
    note(f"{done} Set {keys} in the project file to use it.")


@commands.command(epilog=examples("tallystream store backup shop.zip"))
def backup(
    file: Annotated[Path, typer.Argument(help="A file that does not exist yet.")],
    folder: ProjectOption = HERE,
    output: FormatOption = Format.table,
) -> None:
    """Write the embedded store, as it is at one instant, to a file. `run` can go on meanwhile."""
    from tallystream.project.loader import load_project
    from tallystream.runtime.transfer import save

    project = load_project(folder)
    if project.store.url:
        raise UsageError("This project's store is on a server. Use ClickHouse's own BACKUP.")
    with _snapshot(project) as image:
        save(image, file, _progress)
    _print_tables(image, output)
    note(f"Wrote {file}.")


@commands.command(epilog=examples("tallystream store restore shop.zip"))
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `store backup`.")],
    folder: ProjectOption = HERE,
    output: FormatOption = Format.table,
) -> None:
    """Fill the project's empty store from a backup, and verify every table."""
    from tallystream.clickhouse.connect import connect
    from tallystream.project.loader import load_project
    from tallystream.runtime.transfer import backup_file, install

    project = load_project(folder)
    with backup_file(file) as image, closing(connect(project, incomplete=True)) as target:
        restored = install(image, target, _progress)
    _print_tables(image, output)
    note("Restored and verified." if restored else "The store holds these rows already.")


@contextmanager
def _snapshot(project: "Project") -> Iterator["Image"]:
    from tallystream.clickhouse.connect import connect_embedded
    from tallystream.runtime.transfer import snapshot

    folder = project.folder / project.store.path
    if not folder.is_dir():
        raise UsageError(f"There is no embedded store in {folder}. Load some data first.")
    with closing(connect_embedded(folder, project.database)) as store, snapshot(store) as image:
        yield image


def _progress(table: str) -> None:
    note(f"Copying {table}")


def _print_tables(image: "Image", output: Format) -> None:
    contents = image.manifest.contents
    print_rows([{"table": each.table.name, "rows": each.rows} for each in contents], output)
