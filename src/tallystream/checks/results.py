"""The result of one check."""

from collections.abc import Callable
from dataclasses import dataclass

from tallystream.errors import Error


@dataclass(frozen=True)
class Result:
    service: str
    check: str
    problem: str | None = None
    """What is wrong and what to change. None if the check passed."""

    @property
    def passed(self) -> bool:
        return self.problem is None


def attempt(service: str, check: str, run: Callable[[], str | None]) -> Result:
    """`run` returns a problem or None. An error that it raises is a problem too."""
    try:
        return Result(service, check, run())
    except Error as error:
        return Result(service, check, str(error))
