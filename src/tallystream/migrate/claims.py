"""Lets one change at a time through, with no lock and no clock.

A process writes a claim, then reads the records back. Of two that claim one revision, at least one
sees the other, so at most one goes on. Only that one can write the two revisions after it. Any
later claim outranks all three, so whatever a stalled process writes when it resumes is ignored.
"""

import secrets
from dataclasses import dataclass, replace
from typing import Any

from tallystream.clickhouse.base import Store
from tallystream.storage.applied import (
    Applied,
    read_applied,
    rival_records,
    write_applied,
    write_record,
)
from tallystream.storage.database import SchemaChanged

TIMEOUT = 10.0
"""Seconds after which others treat a brief step as abandoned. Doing so too early is still safe."""

_RECORDS = 3
"""The claim, the swap and the end."""


class Superseded(SchemaChanged):
    def __init__(self) -> None:
        super().__init__(
            "Another command began to change the store, so this one stopped and changed nothing. "
            "Run it again when the other has ended."
        )


def generation(applied: Applied) -> int:
    """The number of the next change."""
    return -(-applied.revision // _RECORDS) + 1


def is_claimed(applied: Applied) -> bool:
    """Whether a change is under way that has not swapped yet."""
    return bool(applied.pending) and applied.revision % _RECORDS == 1


@dataclass(frozen=True)
class Claim:
    store: Store
    author: int
    applied: Applied
    """What the store held once the claim was in it. No worker commits from then on."""

    def check(self) -> None:
        if read_applied(self.store).revision != self.applied.revision:
            raise Superseded

    def swap(self, applied: Applied) -> Applied:
        """Records a project and its tables. It takes effect unless another claim came first."""
        swapped = replace(applied, revision=self.applied.revision + 1, author=self.author)
        write_applied(self.store, swapped)
        if read_applied(self.store).revision not in (swapped.revision, swapped.revision + 1):
            raise SchemaChanged(
                "Another command began to change the store as this one ended. Run `tallystream "
                "plan` to see what is left to do."
            )
        return swapped


def claim(store: Store, seen: Applied, pending: dict[str, Any]) -> Claim:
    """Claims the revision after `seen`, which stops every worker and any earlier change."""
    author, revision = secrets.randbits(63), generation(seen) * _RECORDS - 2
    while True:
        write_record(store, revision, author, {"pending": pending})
        rivals = rival_records(store, revision, author)
        if not rivals:
            break
        # Two that see each other must not both stop: the lower author claims again.
        if any(rival["revision"] > revision or rival["author"] < author for rival in rivals):
            raise Superseded
        revision += _RECORDS
    applied = read_applied(store)
    if applied.revision != revision:
        raise Superseded
    return Claim(store, author, applied)
