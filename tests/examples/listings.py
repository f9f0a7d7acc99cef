"""The messages of examples/listings."""

import json
from uuid import UUID, uuid4

from tests.services.kafka import Record

ZERO = str(UUID(int=0))
OPENED_AT = "2026-03-01T12:00:00.1234567+04:00"
SECRET = "villa-for-my-divorce-7f3a"
"""The planted search query."""


def new_id():
    return str(uuid4())


def tracked(body, version="1", timestamp=None):
    """A message with the metadata that the producer gives each."""
    headers = {
        "MessageId": new_id(),
        "AggregateId": new_id(),
        "CreatedAt": OPENED_AT,
        "ContractVersion": version,
        "traceparent": f"00-{uuid4().hex}-{uuid4().hex[:16]}-01",
    }
    key = body.get("AnonymousId") if isinstance(body, dict) else None
    return Record(body, key, {name: text for name, text in headers.items() if text}, timestamp)


def action(kind, payload, **fields):
    return {
        "ActionEventId": new_id(),
        "SessionId": new_id(),
        "AnonymousId": new_id(),
        "UserId": None,
        "TargetId": None,
        "ActionType": kind,
        "OccurredAt": OPENED_AT,
        "Payload": payload,
        **fields,
    }


def apply_filter(developer, facets=(), **fields):
    chosen = {"District": SECRET, SECRET: True, "DeveloperId": developer, **dict(facets)}
    return action("ApplyFilter", {"Filter": chosen}, **fields)


def search(**payload):
    return action("Search", {"SearchQuery": SECRET, **payload})


def cut_short(body):
    return json.dumps(body)[:-2]


class Listing:
    """A property object of a developer of its own, so that a test sees only its own rows."""

    def __init__(self):
        self.id, self.developer, self.project = new_id(), new_id(), new_id()

    def upserted(self, at="2026-01-01T00:00:00Z", **fields):
        body = {"DeveloperId": self.developer, "ProjectId": self.project, "UpsertedAt": at}
        return Record({"PropertyObjectId": self.id, **body, **fields}, self.id)

    def opened(self, payload=(), **fields):
        own = {"PropertyObjectId": self.id, "PropertyObjectViewId": new_id(), **dict(payload)}
        return action("ViewPropertyObject", own, **fields)

    def chosen(self):
        """A message of the favourites' or the selections' topic."""
        return {"EventId": new_id(), "PropertyObjectId": self.id, "OccurredAt": OPENED_AT}


def ended(opened, seconds=42, source="Map"):
    return {
        **{name: opened["Payload"][name] for name in ("PropertyObjectId", "PropertyObjectViewId")},
        **{name: opened[name] for name in ("SessionId", "AnonymousId", "UserId")},
        "StartedAt": opened["OccurredAt"],
        "EndedAt": "2026-03-01T08:00:42Z",
        "DurationSeconds": seconds,
        "ViewSource": source,
    }
