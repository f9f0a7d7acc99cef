"""Expected failures. The CLI prints their text, with no traceback."""

import difflib
from collections.abc import Iterable
from typing import Literal

Dependency = Literal["broker", "registry", "postgres", "file", "store"]
"""What a stream can wait for. `file` is a dimension's."""


class Error(Exception):
    """The work failed for a reason that the message names."""

    exit_status = 1
    dependency: Dependency | None = None


class UsageError(Error):
    """The request itself is wrong: an unknown name, a bad date, a value past a limit."""

    exit_status = 2


class ProjectError(UsageError):
    """The project file is wrong."""

    def __init__(self, message: str, file: str = "", line: int | None = None) -> None:
        where = f"{file}:{line}" if line else file
        super().__init__(f"{where}: {message}" if where else message)
        self.file = file
        self.line = line


class OutOfRange(Error):
    """A metric's arithmetic overflows. The text quotes no value, so any caller may see it."""


class Unavailable(Error):
    """A service that we depend on is unreachable for now. The same work can be tried again."""

    def __init__(self, message: str, dependency: Dependency | None = None) -> None:
        super().__init__(message)
        self.dependency = dependency or self.dependency


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence on what to write in place of a name that is not valid."""
    names = {choice.lower(): choice for choice in valid}
    if not names:
        return "None is defined."
    near = difflib.get_close_matches(name.lower(), names, n=1)
    choices = f"Choose from: {', '.join(names.values())}."
    return f"Did you mean {names[near[0]]!r}? {choices}" if near else choices
