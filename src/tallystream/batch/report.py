"""The counts of some messages' outcomes."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Report:
    delivered: int = 0
    """Messages handed in. Each is redelivered or has one of the four outcomes."""
    redelivered: int = 0
    accepted: int = 0
    skipped: int = 0
    rejected: int = 0
    parked: int = 0
    written: int = 0
    """Rows written to facts and dimensions."""
    dead_letters: int = 0
    routed: Counter[str] = field(default_factory=Counter)
    """Rows written, by route."""
    skips: Counter[str] = field(default_factory=Counter)
    """By the value of the stream's `skips` field."""
    rejects: Counter[str] = field(default_factory=Counter)
    """By class."""
    misses: Counter[str] = field(default_factory=Counter)
    """Lookups that found no row, by dimension."""
    warnings: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Report") -> "Report":
        return Report(**{key: value + vars(other)[key] for key, value in vars(self).items()})
