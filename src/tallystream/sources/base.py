"""The protocol that each kind of source implements."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from tallystream.batch.model import Batch
from tallystream.storage.database import Database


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
