"""Turns posts into batches: new events get new offsets, and repeated ones their first."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa

from tallystream.batch.model import HEADERS, Batch
from tallystream.batch.outcomes import UNKNOWN, WITHDRAWN
from tallystream.clickhouse.quoting import EPOCH, micros
from tallystream.sources.http import positions_at, source_id
from tallystream.sources.http.keys import agree
from tallystream.sources.http.posts import KeyReused, Post
from tallystream.storage.database import Database
from tallystream.storage.event_keys import Assignment, KeyTable
from tallystream.storage.reservations import Reservation


@dataclass
class Placed:
    posts: dict[Post, slice]
    """Each post's part of the two arrays below."""
    offsets: np.ndarray
    repeated: np.ndarray
    """Whether an event had been sent before, in this batch or an earlier one."""
    batch: Batch
    """One delivery of each offset, in their order."""
    duplicates: Batch
    """The other deliveries."""
    resumed: np.ndarray
    """The offsets that an earlier batch was given, and that the ledger still lacks."""


def place(db: Database, keys: KeyTable, stream: str, posts: list[Post], own: Reservation) -> Placed:
    """A post whose key came before with other events gets its answer here, and is left out."""
    sizes = [len(post.events) for post in posts]
    starts = [0, *accumulate(sizes)]
    fresh = np.arange(own.first, own.until)
    arrived = np.repeat([micros(post.at) for post in posts], sizes)
    offsets, sent, kept = fresh.copy(), arrived.copy(), np.ones(len(fresh), bool)
    values = list(chain.from_iterable(post.events for post in posts))

    wanted: dict[bytes, Assignment] = {}
    for post, start in zip(posts, starts, strict=False):
        first, at = own.first + start, micros(post.at)
        for key in post.keys:
            wanted.setdefault(key.hash, Assignment(first + key.first, key.events, key.digest, at))
    agreed = agree(keys, own.first, wanted) if wanted else {}

    parts = {}
    for post, start, stop in zip(posts, starts, starts[1:], strict=False):
        parts[post] = slice(start, stop)
        for key in post.keys:
            given, row = agreed[key.hash], start + key.first
            if given.offset == own.first + row:
                continue
            if (given.events, given.digest) != (key.events, key.digest):
                kept[parts.pop(post)] = False
                break
            offsets[row : row + key.events] = range(given.offset, given.offset + key.events)
            sent[row : row + key.events] = given.micros
            if post.event_as_of:
                first_at = EPOCH + timedelta(microseconds=given.micros)
                values[row] = post.event_as_of(key.first, first_at)

    earlier = np.flatnonzero(kept & ((offsets < own.first) | (offsets >= own.until)))
    outcomes = db.ledger.states(stream, positions_at(stream, offsets[earlier])).outcomes
    resumed = earlier[np.isin(outcomes, (UNKNOWN, WITHDRAWN))]
    # Another worker may be storing these too, and both must give them the same rows.
    arrived[resumed] = sent[resumed]

    whole = Batch.of(
        stream,
        {
            start + row: fault
            for post, start in zip(posts, starts, strict=False)
            for row, fault in post.faults.items()
        },
        source=source_id(stream),
        offset=offsets,
        sent_at=sent,
        arrived_at=arrived,
        value=values,
        headers=_headers(posts, sizes),
    )
    repeated = offsets != fresh
    batch, duplicates = whole, whole.take([])
    if repeated.any() or not kept.all():
        rows = np.flatnonzero(kept)
        firsts = rows[np.unique(offsets[rows], return_index=True)[1]]
        batch, duplicates = whole.take(firsts), whole.take(np.setdiff1d(rows, firsts))
    for post in posts:
        if post not in parts:
            reused = "This Idempotency-Key came before with other events. Give these a new key."
            post.receipt.set_exception(KeyReused(reused))
    return Placed(parts, offsets, repeated, batch, duplicates, np.unique(offsets[resumed]))


def _headers(posts: list[Post], sizes: list[int]) -> pa.Array | None:
    if not any(post.headers for post in posts):
        return None
    of_posts = pa.array([list(post.headers) for post in posts], HEADERS)
    return of_posts.take(np.repeat(np.arange(len(posts)), sizes))
