"""The Typer application, and the options that commands share."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from tallystream.cli.output import Format
from tallystream.logs import configure_logs

HERE = Path()
ProjectOption = Annotated[
    Path,
    typer.Option("--project", metavar="DIR", help="The folder that holds tallystream.yaml."),
]
FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]
FromOption = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="A date, a time, or such as today-7d.")
]
ToOption = Annotated[
    str | None, typer.Option("--to", metavar="TIME", help="The range's end, exclusive.")
]


def examples(*commands: str) -> str:
    # \b keeps the help formatter from joining the lines.
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


app = typer.Typer(
    help="Exact, live product metrics from Kafka, on ClickHouse.",
    epilog=examples("tallystream demo", "tallystream init events.jsonl"),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tallystream {version('tallystream')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    configure_logs()
