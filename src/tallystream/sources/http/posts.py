"""The events of one request, and the queue in which they wait for a batch."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tallystream.batch.model import Fault
from tallystream.errors import Error
from tallystream.project.model import Batch as Bounds
from tallystream.storage.event_keys import KEY_BYTES

MAX_EVENTS = 100_000
PAUSE, LONGEST_GATHERING = 0.005, 0.1
"""A batch begins once requests have paused for the first of these times, or after the second."""


class TooLarge(Error):
    """A request is past a limit of size."""


class KeyReused(Error):
    """An `Idempotency-Key` came before, with other events."""


class NotStored(Error):
    """The events cannot be stored for now. Any sender may read the message."""


class Key(NamedTuple):
    """Names some consecutive events of a post, which count once however often they are sent."""

    hash: bytes
    first: int
    events: int = 1
    digest: int = 0


def key_hash(kind: bytes, text: bytes) -> bytes:
    return hashlib.blake2s(text, digest_size=KEY_BYTES, person=kind).digest()


def request_key(text: bytes, events: Sequence[bytes]) -> Key:
    """The digest depends on the key, which is not stored, so it cannot confirm a guessed event."""
    digest = hashlib.sha256(b"\n".join([text, *events])).digest()
    return Key(key_hash(b"request", text), 0, len(events), int.from_bytes(digest[:4]))


def check_count(events: int) -> None:
    if events > MAX_EVENTS:
        raise TooLarge(f"The body has over {MAX_EVENTS:,} events. Send them in several requests.")


@dataclass(frozen=True)
class Receipt:
    """The outcomes of a post's events, which are all durable."""

    accepted: int = 0
    skipped: int = 0
    rejected: int = 0
    parked: int = 0
    redelivered: int = 0
    """Those of the events that had been sent before."""
    rejects: Sequence[Mapping[str, Any]] = ()
    first_offset: int | None = None


@dataclass(eq=False)
class Post:
    events: list[bytes]
    faults: Mapping[int, Fault] = field(default_factory=dict)
    keys: Sequence[Key] = ()
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    event_as_of: Callable[[int, datetime], bytes] | None = None
    """For events whose text holds `at`: makes the text of one, by index, for another arrival time.
    A repeated event needs it, to get the time of its first arrival."""
    headers: Sequence[tuple[str, bytes]] = ()
    receipt: Future[Receipt] = field(default_factory=Future)


class Inbox:
    """One stream's posts. Any thread may put them in, and one takes them out."""

    def __init__(self) -> None:
        self.refusal: str | None = None
        """Why posts are refused, if they are."""
        self._changed = threading.Condition()
        self._sizes: dict[Post, int] = {}
        self._rows = self._bytes = 0

    def put(self, post: Post) -> None:
        size = sum(map(len, post.events))
        with self._changed:
            if self.refusal:
                raise NotStored(self.refusal)
            if not self._sizes:
                self._changed.notify()
            self._sizes[post] = size
            self._rows, self._bytes = self._rows + len(post.events), self._bytes + size

    def remove(self, post: Post) -> bool:
        """Whether it was still waiting, so that none of it is stored."""
        with self._changed:
            if post not in self._sizes:
                return False
            self._rows -= len(post.events)
            self._bytes -= self._sizes.pop(post)
            return True

    def refuse(self, why: str) -> None:
        """Refuses the posts that wait, and new ones until `refusal` is cleared."""
        with self._changed:
            self.refusal = why
            for post in list(self._sizes):
                self.remove(post)
                post.receipt.set_exception(NotStored(why))

    def take(self, bounds: Bounds, seconds: float) -> list[Post]:
        """The posts of the next batch, or none if none comes in time. A post is never divided."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._sizes, seconds):
                return []
            deadline = time.monotonic() + min(LONGEST_GATHERING, bounds.interval.total_seconds())
            seen = 0
            while seen < self._rows < bounds.rows and self._bytes < bounds.bytes:
                if time.monotonic() >= deadline:
                    break
                seen = self._rows
                self._changed.wait(PAUSE)
            posts: list[Post] = []
            rows = size = 0
            for post, weight in list(self._sizes.items()):
                if rows >= bounds.rows or size >= bounds.bytes:
                    break
                self.remove(post)
                posts.append(post)
                rows, size = rows + len(post.events), size + weight
            return posts
