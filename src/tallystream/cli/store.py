"""`store`: grants for a server, and copying, backing up and restoring the embedded store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.changes import DryRunOption, open_changes
from tallystream.cli.output import Format, note, print_rows

if TYPE_CHECKING:
    from tallystream.runtime.transfer import Manifest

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
    from tallystream.project.loader import load_project
    from tallystream.runtime.backups import copy_to_server

    project = load_project(folder)
    cluster = cluster or project.store.cluster
    manifest, copied = copy_to_server(project, url, cluster, _progress)
    _print_tables(manifest, output)
    done = "Copied and verified." if copied else "The server holds these rows already."
    keys = "store.url and store.cluster" if cluster else "store.url"
    note(f"{done} Set {keys} in the project file to use it.")


@commands.command(epilog=examples("tallystream store backup shop.zip"))
def backup(
    file: Annotated[Path, typer.Argument(help="A file that does not exist yet.")],
    folder: ProjectOption = HERE,
    output: FormatOption = Format.table,
) -> None:
    """Write the embedded store, as it is at one instant, to a file. `run` can go on meanwhile."""
    from tallystream.project.loader import load_project
    from tallystream.runtime.backups import write_backup

    _print_tables(write_backup(load_project(folder), file, _progress), output)
    note(f"Wrote {file}.")


@commands.command(epilog=examples("tallystream store upgrade --dry-run --sql"))
def upgrade(
    dry_run: DryRunOption = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print each step's SQL too.")] = False,
    folder: ProjectOption = HERE,
) -> None:
    """Bring a store that an older version wrote to today's format, as any command would.

    If it is interrupted, run it again: it goes on where it stopped.
    """
    with open_changes(folder) as changes:
        changes.upgrade(dry_run=dry_run, sql=sql)


@commands.command(epilog=examples("tallystream store restore shop.zip"))
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `store backup`.")],
    folder: ProjectOption = HERE,
    output: FormatOption = Format.table,
) -> None:
    """Fill the project's empty store from a backup, and verify every table."""
    from tallystream.project.loader import load_project
    from tallystream.runtime.backups import restore_backup

    manifest, restored = restore_backup(load_project(folder), file, _progress)
    _print_tables(manifest, output)
    note("Restored and verified." if restored else "The store holds these rows already.")


def _progress(table: str) -> None:
    note(f"Copying {table}")


def _print_tables(manifest: "Manifest", output: Format) -> None:
    print_rows([{"table": it.table.name, "rows": it.rows} for it in manifest.contents], output)
