"""Restarting a command when the process that held the embedded store has exited."""

from contextlib import suppress

import pytest

from tallystream.cli.restart import restart_if_owner_exits
from tallystream.clickhouse.errors import StoreOwnerExited


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["--file=people.txt"], 2), (["--file", "-"], 1), (["--file=-"], 1)],
)
def test_a_command_that_read_a_pipe_is_not_restarted(arguments, expected):
    runs = []

    def command():
        runs.append(arguments)
        if len(runs) == 1:
            raise StoreOwnerExited("The owner has exited.")

    with suppress(StoreOwnerExited):
        restart_if_owner_exits(command, ["erase", "7", *arguments])
    assert len(runs) == expected
