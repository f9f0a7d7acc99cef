"""`test`."""

from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from tallystream.cli.app import HERE, ProjectOption, app, examples


@app.command(epilog=examples("tallystream test", "tallystream test fixtures/refunds.yaml"))
def test(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Default: all in fixtures/, beside the project."),
    ] = None,
    project: ProjectOption = HERE,
) -> None:
    """Run the project's fixtures on a throwaway store.

    It needs no Kafka, Postgres or ClickHouse server. A fixture file holds named tests:

    \b
      a view counts:
        messages:
          - value: {id: 1, at: 2026-03-01T10:00:00Z}
          - {value: {id: x}, outcome: rejected}
        expect:
          - {query: views, value: 1}
    """
    from tallystream.authoring.fixture_runs import run_fixture
    from tallystream.authoring.fixtures import find_fixtures, read_fixtures
    from tallystream.project.loader import load_project

    loaded = load_project(project, offline=True)
    fixtures = [f for file in files or find_fixtures(loaded) for f in read_fixtures(file, loaded)]
    failed = 0
    for fixture in fixtures:
        differences = run_fixture(loaded, fixture)
        failed += bool(differences)
        print(f"{'FAIL' if differences else 'ok  '} {fixture.name}", flush=True)
        for difference in differences:
            print(indent(difference, " " * 5))
    print(f"\n{len(fixtures) - failed} passed, {failed} failed")
    if failed:
        raise typer.Exit(1)
