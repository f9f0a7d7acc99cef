"""The protocol that each kind of source implements, and the number of a source."""

import hashlib
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from tallystream.batch.model import Batch
from tallystream.storage.database import Database


def source_of(identity: str) -> int:
    """The number of a topic or an HTTP intake. Stores hold these, so the hash must not change."""
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8]) >> 1


class Source(Protocol):
    kind: str
    """As the table `_sources` records it."""
    keeps_messages: bool
    """Whether `read_again` can find anything. If not, our tables hold the only copy."""

    def read_again(self, db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
        """The messages that the source still holds at these positions, which are all its own."""
        return iter(())

    def first_offsets(self, db: Database, stream: str) -> dict[tuple[int, int], int]:
        """The first offset that can still be read again, by source id and partition."""
        return {}
