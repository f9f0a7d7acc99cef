"""Restarts a command when the process that shared the embedded store with it has exited."""

from collections.abc import Callable, Sequence
from itertools import repeat
from pathlib import Path

from tallystream.cli.output import note
from tallystream.clickhouse.errors import StoreOwnerExited
from tallystream.retry import retry


def restart_if_owner_exits(command: Callable[[], object], arguments: Sequence[str]) -> None:
    """Every command is safe to run again, unless it has read from a pipe."""
    waits = () if any(map(_is_pipe, arguments)) else repeat(0)
    again = "The process that held the store has ended. Starting this command again."
    retry(command, StoreOwnerExited, waits, on_retry=lambda *_: note(again))


def _is_pipe(argument: str) -> bool:
    if argument.startswith("--") and "=" in argument:
        argument = argument.partition("=")[2]
    try:
        path = Path(argument)
        return argument == "-" or (path.exists() and not (path.is_file() or path.is_dir()))
    except OSError:
        return False
