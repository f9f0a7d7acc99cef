"""Traffic for examples/listings: searches, views that may close, and the catalogue's objects."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from uuid import UUID

from tallystream.demo.traffic import Message, Row, Skewed, World, as_json

SOURCES = ("Catalogue", "Map", "Search", "Selection", "SharedLink")
QUERIES = ("two rooms near a park", "studio with a sea view", "ready to move in")
ZERO = str(UUID(int=0))
ZONE = timezone(timedelta(hours=4))


class Listings(World):
    visits = 14_000

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._project = Skewed(rng, [(1, 1), (2, 1), (1, 2), (3, 1), (2, 2), (1, 3), (4, 1)])
        self._object = Skewed(rng, [self._new_object(number) for number in range(1, 61)], 0.7)
        self._source = Skewed(rng, SOURCES)
        people = [(self._id(), self._id() if rng.random() < 0.3 else None) for _ in range(9000)]
        self._person = Skewed(rng, people, 0.4)

    def opening(self, at: float) -> list[Message]:
        return [_upsert(at, listing) for listing in self._object.values]

    def visit(self, at: float, pace: float) -> Iterator[Message]:
        rng = self.rng
        anonymous, user = self._person()
        who = {"SessionId": self._id(), "AnonymousId": anonymous, "UserId": user}
        for _ in range(1 + int(rng.expovariate(0.7))):
            listing = self._object()
            if rng.random() < 0.003:
                # The view arrives before its object, and is parked until that comes.
                listing = self._new_object(rng.randrange(100, 10_000))
                yield _upsert(at + 10 * pace, listing)
            yield self._search(at, who, listing)
            at += rng.expovariate(1 / pace)
            if rng.random() < 0.6:
                yield from self._view(at, pace, who, listing["PropertyObjectId"])

    def _search(self, at: float, who: Row, listing: Row) -> Message:
        rng = self.rng
        facets = {"Rooms": rng.randint(1, 4), "DeveloperId": listing["DeveloperId"]}
        if rng.random() < 0.5:
            facets["ProjectId"] = listing["ProjectId"]
        if rng.random() < 0.7:
            return self._action(at, who, "ApplyFilter", {"Filter": facets})
        payload = {"SearchQuery": rng.choice(QUERIES), "Filter": rng.choice([facets, None])}
        return self._action(at, who, "Search", payload)

    def _view(self, at: float, pace: float, who: Row, listing: str) -> Iterator[Message]:
        rng = self.rng
        view = {"PropertyObjectId": listing, "PropertyObjectViewId": self._id()}
        flaw = {"PropertyObjectId": ZERO} if rng.random() < 0.003 else {}
        yield self._action(at, who, "ViewPropertyObject", view | flaw)
        seconds = 1 + int(rng.lognormvariate(0, 0.8) * pace)
        end = at + seconds
        if rng.random() < 0.85:
            times = {"StartedAt": _time(at), "EndedAt": _time(end), "DurationSeconds": seconds}
            ended = view | who | times | {"ViewSource": self._source()}
            yield self._message(end, "view_ends", ended, who["AnonymousId"])
        for action, stream, rate in (
            ("AddToFavorites", "favorites", 0.25),
            ("AddToSelection", "selections", 0.35),
        ):
            if rng.random() > rate:
                break
            event = {"EventId": self._id(), "PropertyObjectId": listing, "OccurredAt": _time(end)}
            yield self._message(end, stream, event, who["AnonymousId"])
            yield self._action(end, who, action, {"PropertyObjectId": listing})

    def _action(self, at: float, who: Row, action: str, payload: Row) -> Message:
        body = {
            "ActionEventId": self._id(),
            **who,
            "TargetId": payload.get("PropertyObjectId"),
            "ActionType": action,
            "OccurredAt": _time(at),
            "Payload": payload,
        }
        return self._message(at, "actions", body, who["AnonymousId"])

    def _message(self, at: float, stream: str, body: Row, key: str) -> Message:
        headers = (("MessageId", self._id()), ("ContractVersion", "1"))
        return Message(at, stream, as_json(body).encode(), key, headers)

    def _new_object(self, number: int) -> Row:
        """Its ids count up, so that a reader can tell them apart on the dashboard."""
        developer, project = self._project()
        return {
            "PropertyObjectId": f"{developer:02}{project:02}{number:04}{ZERO[8:]}",
            "DeveloperId": f"{developer:02}{ZERO[2:]}",
            "ProjectId": f"{developer:02}{project:02}{ZERO[4:]}",
        }

    def _id(self) -> str:
        return str(UUID(int=self.rng.getrandbits(128), version=4))


def _upsert(at: float, listing: Row) -> Message:
    body = as_json(listing | {"UpsertedAt": _time(at)}).encode()
    return Message(at, "objects", body, listing["PropertyObjectId"])


def _time(at: float) -> str:
    """As .NET spells it: seven fractional digits and an offset."""
    text = datetime.fromtimestamp(at, ZONE).isoformat(timespec="microseconds")
    return f"{text[:26]}0{text[26:]}"
