"""What a migration provides. `migrate/upgrade.py` runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class MigrationStep:
    """It must be safe to repeat, also in two processes at once."""

    text: str
    """Says what it does, and tells it from the migration's other steps."""
    run: Callable[[], object]
    sql: Sequence[str] = ()


class Migration(Protocol):
    tables: dict[str, str]
    """`Applied.tables` afterwards. The old tables are dropped only once these are on record."""

    def steps(self) -> list[MigrationStep]:
        """It changes nothing by listing them."""

    def bytes_needed(self) -> int:
        """The free disk space that the steps take."""
