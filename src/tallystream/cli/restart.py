"""Restarts a command when the process that shared the embedded store with it has exited."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tallystream.cli.output import note
from tallystream.clickhouse.errors import StoreOwnerExited


def restart_if_owner_exits(command: Callable[[], object], arguments: Sequence[str]) -> None:
    """Every command is safe to run again, unless it has read from a pipe."""
    while True:
        try:
            command()
            return
        except StoreOwnerExited:
            if any(map(_is_pipe, arguments)):
                raise
            note("The process that held the store has ended. Starting this command again.")


def _is_pipe(argument: str) -> bool:
    try:
        path = Path(argument)
        return argument == "-" or (path.exists() and not (path.is_file() or path.is_dir()))
    except OSError:
        return False
