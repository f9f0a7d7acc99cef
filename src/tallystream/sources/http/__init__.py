"""HTTP as a source: the events in a request's body, and the offsets that they are given."""

import numpy as np
import pyarrow as pa

from tallystream.sources.base import Source, source_of


class HttpSource(Source):
    kind = "http"
    keeps_messages = False


def source_id(stream: str) -> int:
    """All workers share one source with one partition, so its offsets are in order of arrival."""
    return source_of(f"http:{stream}")


def positions_at(stream: str, offsets: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "source": np.full(len(offsets), source_id(stream), np.uint64),
            "partition": np.zeros(len(offsets), np.int32),
            "offset": offsets.astype(np.int64),
        }
    )
