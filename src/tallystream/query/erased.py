"""What `Client.erase` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Erased:
    """What an erasure has removed or, in a dry run, would remove."""

    people: int
    """The distinct values that were given."""
    found: int
    """Those of them that had a row, or a message that names them as its person."""
    messages: int
    """Their messages, which are now skipped."""
    rows: dict[str, int]
    """By `fact NAME` or `dimension NAME`."""
    texts: int
    """Other messages that held a value. They keep their outcome, and lose their text."""
    detached_parts: int
    """Damaged files that had been set aside. They cannot be searched, so they are deleted."""
    out_of_reach: list[str]
    """The places that may still hold the people."""
    dry_run: bool
