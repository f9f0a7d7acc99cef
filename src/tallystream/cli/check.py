"""`check` and `store check`."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, print_rows, print_text
from tallystream.cli.store import commands as store_commands

if TYPE_CHECKING:
    from tallystream.checks.results import Result


@app.command(epilog=examples("tallystream check", "tallystream check --format json"))
def check(output: FormatOption = Format.table, folder: ProjectOption = HERE) -> None:
    """Try the store, Kafka, the registry and the dimensions' sources. Exits 1 on a failure.

    It consumes nothing, and changes nothing in the project's store.
    """
    from tallystream.checks.services import check_services
    from tallystream.checks.store import check_store
    from tallystream.project.loader import load_project

    project = load_project(folder)
    _report(chain(check_store(project), check_services(project)), output)


@store_commands.command("check", epilog=examples("tallystream store check"))
def store_check(output: FormatOption = Format.table, folder: ProjectOption = HERE) -> None:
    """Try each privilege, setting and behaviour that exact counts need. Exits 1 on a failure.

    It works in a scratch database, which it removes.
    """
    from tallystream.checks.store import check_store
    from tallystream.project.loader import load_project

    _report(check_store(load_project(folder)), output)


def _report(results: Iterable["Result"], output: Format) -> None:
    rows = []
    for result in results:
        rows.append({**vars(result), "passed": result.passed})
        if output is Format.table:
            print_text(f"{'ok  ' if result.passed else 'FAIL'} {result.service}: {result.check}")
            if result.problem:
                print_text(f"     {result.problem}")
    failures = sum(not row["passed"] for row in rows)
    if output is Format.table:
        print_text("", f"{failures} of {len(rows)} checks failed." if failures else "Passed.")
    else:
        print_rows(rows, output, ["service", "check", "passed", "problem"])
    raise typer.Exit(1 if failures else 0)
