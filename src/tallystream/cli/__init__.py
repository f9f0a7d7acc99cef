"""The command line. Each module registers its commands with `app`."""

import importlib
import io
import sys
from collections.abc import Sequence

from tallystream.cli.app import app
from tallystream.cli.restart import restart_if_owner_exits
from tallystream.cli.start_up import start_quickly
from tallystream.errors import Error

COMMANDS = [
    "demo",
    "init",
    "load",
    "run",
    "query",
    "status",
    "replay",
    "audit",
    "changes",
    "erase",
    "fixtures",
    "token",
    "monitoring",
    "store",
    "check",
    "reference",
]
"""The modules with commands, in the order of `--help`."""

for _module in COMMANDS:
    importlib.import_module(f"{__name__}.{_module}")


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        restart_if_owner_exits(
            lambda: app(arguments, prog_name="tallystream"),
            sys.argv[1:] if arguments is None else arguments,
        )
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
