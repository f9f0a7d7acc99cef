"""What all generated traffic shares: when people come, and what goes wrong on the way."""

import heapq
import itertools
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

EXAMPLES = Path(__file__).with_name("examples")
MINUTE, HOUR, DAY = 60, 3600, 86400
GROWTH = 5
"""How many times busier the year ends than it began."""
REPEATED, LATE, CUT_SHORT = 0.02, 0.02, 0.002
"""The shares of messages that are sent twice, sent up to three weeks late, and broken."""

T = TypeVar("T")
Row = dict[str, Any]
as_json = json.JSONEncoder(separators=(",", ":")).encode


class Message(NamedTuple):
    due: float
    """When it is sent, in epoch seconds."""
    stream: str
    value: bytes
    key: str = ""
    headers: tuple[tuple[str, str], ...] = ()


class Skewed(Generic[T]):
    """Draws from values of which the first few take most of the draws."""

    def __init__(self, rng: random.Random, values: Iterable[T], skew: float = 1.0) -> None:
        self._rng = rng
        self.values = list(values)
        weights = (rank**-skew for rank in range(1, len(self.values) + 1))
        self._totals = list(itertools.accumulate(weights))

    def __call__(self) -> T:
        return self._rng.choices(self.values, cum_weights=self._totals)[0]


class World(ABC):
    """The people and things behind one example's topics."""

    visits: int
    """How many visits a year of history holds."""
    hours = (3, 2, 1, 1, 1, 1, 2, 4, 6, 8, 9, 10, 11, 11, 10, 10, 10, 11, 13, 15, 16, 14, 10, 6)
    weekdays = (10, 10, 10, 10, 9, 12, 14)

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def opening(self, at: float) -> Iterable[Message]:
        """What the topics hold before the first visit."""
        return ()

    def tables(self) -> Mapping[str, list[Row]]:
        """The rows of each dimension that the project reads from Postgres."""
        return {}

    @abstractmethod
    def visit(self, at: float, pace: float) -> Iterator[Message]:
        """One person's visit. `pace` is the usual pause between two of their actions."""


class Traffic:
    """A world's messages in the order in which they are sent, some repeated, late or broken."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._rng = world.rng
        self._waiting: list[Message] = []

    def add_history(self, now: float, zone: tzinfo, days: int) -> None:
        """The last days of a year of growth."""
        hours = range(int(now) - 365 * DAY, int(now) - HOUR + 1, HOUR)
        daily_noise = [self._rng.lognormvariate(0, 0.08) for _ in range(367)]
        weights = []
        for index, hour in enumerate(hours):
            local = datetime.fromtimestamp(hour + HOUR / 2, zone)
            rhythm = self._world.hours[local.hour] * self._world.weekdays[local.weekday()]
            weights.append(rhythm * daily_noise[index // 24] * GROWTH ** (index / len(hours)))
        visits = round(self._world.visits * sum(weights[-24 * days :]) / sum(weights))
        hours, weights = hours[-24 * days :], weights[-24 * days :]
        for message in self._world.opening(hours[0] - DAY):
            heapq.heappush(self._waiting, message)
        for hour in sorted(self._rng.choices(hours, weights, k=visits)):
            self._add(self._world.visit(hour + self._rng.uniform(0, HOUR), pace=MINUTE))

    def add_visit(self, now: float) -> None:
        """A short visit. Now and then it is one that a device sends days late."""
        delay = self._rng.uniform(HOUR, 21 * DAY) if self._rng.random() < 0.1 else 0
        self._add(self._world.visit(now - delay, pace=3))

    def due(self, now: float) -> Iterator[Message]:
        while self._waiting and self._waiting[0].due <= now:
            yield heapq.heappop(self._waiting)

    def _add(self, messages: Iterable[Message]) -> None:
        rng = self._rng
        for message in messages:
            draw = rng.random()
            if draw < REPEATED:
                heapq.heappush(self._waiting, message._replace(due=message.due + rng.random()))
            elif draw < REPEATED + LATE:
                message = message._replace(due=message.due + rng.uniform(0, 21 * DAY))
            elif draw < REPEATED + LATE + CUT_SHORT:
                message = message._replace(value=message.value[: len(message.value) // 2])
            heapq.heappush(self._waiting, message)
