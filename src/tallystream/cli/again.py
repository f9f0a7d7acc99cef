"""Carries a command past the end of the process whose embedded store it was using."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tallystream.cli.output import note
from tallystream.clickhouse.errors import HolderGone


def outlasting_holders(command: Callable[[], object], arguments: Sequence[str]) -> None:
    """Starts the command again, which is safe for each of them unless it has read from a pipe."""
    while True:
        try:
            command()
            return
        except HolderGone:
            if any(map(_is_pipe, arguments)):
                raise
            note("The process that held the store has ended. Starting this command again.")


def _is_pipe(argument: str) -> bool:
    try:
        path = Path(argument)
        return argument == "-" or (path.exists() and not (path.is_file() or path.is_dir()))
    except OSError:
        return False
