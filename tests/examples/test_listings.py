"""examples/listings through Kafka: its eight acceptance cases, its poison and its privacy."""

import json
import os
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest

from tallystream.errors import UsageError
from tallystream.ingest.replay import replay
from tallystream.logs import configure_logs
from tallystream.monitoring.drift import drift
from tallystream.monitoring.gauges import StoreGauges
from tallystream.sources.kafka.positions import seek
from tests.examples.listings import (
    SECRET,
    ZERO,
    Listing,
    action,
    apply_filter,
    cut_short,
    ended,
    new_id,
    search,
    tracked,
)
from tests.examples.support import Example
from tests.support import encode


@pytest.fixture(scope="module")
def site(real_kafka, tmp_path_factory):
    """Each drain is one attempt at a parked message, and the third is its last."""
    settings = {"BATCH_ROWS": 100_000, "PARKING_ATTEMPTS": 3, "PARKING_WAIT": "1ms"}
    with Example("listings", tmp_path_factory.mktemp("listings"), real_kafka, **settings) as site:
        yield site


@pytest.fixture(autouse=True)
def log(capfd, monkeypatch):
    """Gives what has been logged so far. Whatever a test does, the query must not be in it."""
    monkeypatch.setenv("TALLYSTREAM_LOG", "debug")
    configure_logs()
    written = []

    def read():
        written.extend(capfd.readouterr())
        return "".join(written)

    yield read
    assert SECRET not in read()
    monkeypatch.undo()
    configure_logs()


def views(site, listing):
    return site.sql(f"SELECT * FROM views WHERE object = '{listing.id}' ORDER BY source")


def durations(site, listing):
    return [(view["duration"], view["source"]) for view in views(site, listing)]


def funnel(site, developer):
    return site.client.for_tenant(developer).query("interest")["value"].to_pylist()


def total(client, metric):
    return client.query(metric)["value"][0].as_py()


def gap_alert(site):
    """The number that the DimensionGap rule compares with zero."""
    gauges = {gauge.name: gauge for gauge in StoreGauges(lambda: site.db).collect()}
    return sum(sample.value for sample in gauges["tallystream_dimension_gap_messages"].samples)


def events(text, name):
    lines = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    return [line for line in lines if line["event"] == name]


@pytest.mark.long
def test_a_view_counts_at_once_and_its_closing_event_replaces_it(site, log):
    """Cases 1 and 2, and case 7 for a replay of the topic."""
    listing, user = Listing(), new_id()
    guest, investor = listing.opened(), listing.opened({"ViewSource": "Banner"}, UserId=user)
    message = tracked(guest | {"AddedLater": {"by": "a newer producer"}})
    older = listing.upserted("2025-01-01T00:00:00Z", DeveloperId=new_id())
    site.drain(
        objects=[listing.upserted(), older],
        actions=[message, message, tracked(investor, version="2")],
    )

    second, first = views(site, listing)
    at = datetime(2026, 3, 1, 8, 0, 0, 123456, UTC)
    expected = {
        "view_id": guest["Payload"]["PropertyObjectViewId"],
        "duration": 0,
        "source": "Unknown",
        "started_at": at,
        "last_activity_at": at,
        "source_event_id": message.headers["MessageId"],
        "session_id": guest["SessionId"],
        "anonymous_id": guest["AnonymousId"],
        "user_id": None,
        "viewer_kind": "Guest",
        "developer": listing.developer,
        "project": listing.project,
    }
    assert {name: str(first[name]) for name in expected} == {
        name: str(value) for name, value in expected.items()
    }
    assert (second["source"], second["viewer_kind"]) == ("Banner", "Investor")
    assert str(second["user_id"]) == user
    assert [(e["check"], e["messages"]) for e in events(log(), "warning")] == [
        ("known_contract", 1)
    ]
    assert all(events(log(), name) for name in ("consumed", "routed", "flushed"))

    site.drain(view_ends=[tracked(ended(guest))] * 2)
    assert durations(site, listing) == [(0, "Banner"), (42, "Map")]

    seek(site.db, "actions", str(site.committed("actions")[0] - 3))
    (again,) = site.drain(actions=[message])
    assert (again.redelivered, again.accepted) == (3, 1)
    assert durations(site, listing) == [(0, "Banner"), (42, "Map")]
    developer = site.client.for_tenant(listing.developer)
    assert [total(developer, name) for name in ("views", "viewers", "duration")] == [2, 2, 42]


def test_filters_and_searches_enter_the_funnel_and_other_actions_write_nothing(site, log):
    """Cases 3, 4 and 5."""
    listing = Listing()
    named = {"DeveloperId": listing.developer, "ProjectId": listing.project}
    entry = apply_filter(listing.developer)
    counted = [
        *[entry] * 5,
        search(Filter=named),
        # The view route's rules are not this route's.
        apply_filter(listing.developer, OccurredAt="2200-01-01T00:00:00Z"),
    ]
    open_searches = [search(), search(Filter=None), search(Filter={"District": SECRET})]
    skipped = [
        action("AddToFavorites", {"PropertyObjectId": listing.id}),
        action("RemoveFromFavorites", None),
        action("AddToSelection", {"PropertyObjectId": ZERO}, OccurredAt="0001-01-01T00:00:00Z"),
        action("ShareLink", [SECRET], AnonymousId="nobody", OccurredAt=7),
        apply_filter(None),
    ]
    count = "SELECT (SELECT count() FROM catalogue_entries) + (SELECT count() FROM views) AS rows"
    rows, searches = site.sql(count)[0]["rows"], total(site.client, "open_searches")
    before = site.ledger("actions")
    site.drain(
        objects=[listing.upserted()],
        actions=[tracked(body) for body in counted + open_searches * 2 + skipped],
        favorites=[listing.chosen(), listing.chosen()],
        selections=[listing.chosen()] * 2,
    )

    assert funnel(site, listing.developer) == [3, 0, 2, 1]
    assert site.sql(count)[0]["rows"] == rows + 3
    assert total(site.client, "open_searches") == searches + 3
    developer = site.client.for_tenant(listing.developer)
    entries = developer.query("catalogue_entries", by=["project", "object"]).to_pylist()
    assert {(str(e["project"]), str(e["object"])): e["value"] for e in entries} == {
        (ZERO, ZERO): 2,
        (listing.project, ZERO): 1,
    }
    after = site.ledger("actions")
    assert Counter(after.skips) - Counter(before.skips) == {b["ActionType"]: 1 for b in skipped}
    assert after.rejected == before.rejected
    assert site.committed("actions") == {0: after.arrived}
    assert [e["value"] for e in events(log(), "skipped an unexpected value")] == ["ShareLink"]


def test_poison_is_dead_lettered_one_message_at_a_time(site, log):
    listing, now = Listing(), time.time()

    def ahead(minutes):
        at = datetime.fromtimestamp(now + 60 * minutes, UTC)
        return listing.opened(OccurredAt=at.isoformat())

    poison = [
        (b"\xff\xfe" + SECRET.encode(), "not_an_object", ""),
        (cut_short(search()), "not_an_object", ""),
        (listing.opened({"PropertyObjectId": ZERO}), "rule_failed", "object_id_is_set"),
        (listing.opened({"PropertyObjectViewId": ZERO}), "rule_failed", "view_id_is_set"),
        (listing.opened(OccurredAt="0001-01-01T00:00:00+00:00"), "field_invalid", "OccurredAt"),
        (ahead(61), "rule_failed", "not_ahead"),
        (action("ApplyFilter", {}), "keyset_mismatch", "Payload.Filter"),
        (action("Search", {"Filter": {}}), "keyset_mismatch", "Payload.SearchQuery"),
        (apply_filter(SECRET), "field_invalid", "Payload.Filter.DeveloperId"),
        (search(SearchQuery=[SECRET]), "field_invalid", "Payload.SearchQuery"),
        (search(Filter=SECRET), "field_invalid", "Payload.Filter"),
    ]
    sent = [tracked(body, timestamp=int(now * 1000)) for body, *_ in poison]
    mixed = [m for bad in sent for m in (bad, tracked(ahead(59), timestamp=int(now * 1000)))]
    earlier = len(site.dead_letters("actions"))
    site.drain(objects=[listing.upserted()], actions=mixed)

    letters = site.dead_letters("actions")[earlier:]
    headers = [{name: text.decode() for name, text in each.headers} for each in letters]
    found = [(each["tallystream.class"], each["tallystream.field"]) for each in headers]
    assert found == [(kind, field) for _, kind, field in poison]
    for letter, own, message in zip(letters, headers, sent, strict=True):
        assert (letter.value, letter.key) == (encode(message.value), encode(message.key))
        assert own.items() >= message.headers.items()
    assert len(views(site, listing)) == len(poison)
    assert sum(event["messages"] for event in events(log(), "rejected")) == len(poison)


@pytest.mark.long
def test_a_view_of_an_unknown_object_is_released_or_dead_lettered(site, log):
    """Case 6, and case 7 for an open event that is released or replayed after its closing one."""
    soon, late = Listing(), Listing()
    released, lost = soon.opened({"Note": SECRET}), late.opened({"Note": SECRET})
    earlier = len(site.dead_letters("actions"))
    site.drain(actions=[tracked(body) for body in (released, soon.opened(), lost, late.opened())])
    assert site.ledger("actions").parked == 4
    assert site.committed("actions") == {0: site.ledger("actions").arrived}
    assert (views(site, soon), gap_alert(site)) == ([], 0)
    assert events(log(), "parked")
    assert_private(site)

    site.drain(objects=[soon.upserted()], view_ends=[ended(released)])
    assert durations(site, soon) == [(42, "Map"), (0, "Unknown")]
    assert site.ledger("actions").parked == 2

    site.drain(actions=[])
    letters = site.dead_letters("actions")[earlier:]
    assert [dict(each.headers)["tallystream.class"] for each in letters] == [b"dimension_gap"] * 2
    assert json.loads(letters[0].value) == lost
    assert (site.ledger("actions").parked, gap_alert(site)) == (0, 2)

    site.drain(objects=[late.upserted()], view_ends=[ended(lost)])
    # The topic has moved on, so the originals come from the dead letters.
    site.kafka.delete_records(site.streams["actions"].topic, site.committed("actions")[0])
    assert replay(site.db, "actions").report.accepted == 2
    assert durations(site, late) == [(42, "Map"), (0, "Unknown")]
    assert gap_alert(site) == 0


@pytest.mark.long
def test_two_hundred_thousand_entries_are_exact(site):
    """Case 8."""
    developer = new_id()
    body = json.dumps(apply_filter(developer, ActionEventId="%s"))
    numbers = [*range(200_000), *range(0, 200_000, 20)]
    site.drain(actions=[body % UUID(int=number) for number in numbers])
    assert funnel(site, developer) == [200_000, 0, 0, 0]


def test_a_developer_lists_no_id_and_no_operations_counter(site):
    developer = site.client.for_tenant(new_id())
    for column in ("session_id", "anonymous_id", "user_id"):
        with pytest.raises(UsageError, match="no column"):
            developer.query("views", by=column)
        with pytest.raises(UsageError, match="no column"):
            developer.values("views", column)
    with pytest.raises(UsageError, match="no metric"):
        developer.query("open_searches")
    assert len(developer.query("views", by=["project", "object", "source", "viewer_kind"])) == 0


def test_no_table_or_file_holds_a_search_query(site):
    control = "a-public-value-that-is-kept"
    repeated = (
        f'{{"ActionType": "Search", "Payload": {{"Filter": {{"{SECRET}": 1, "{SECRET}": 2}}}}}}'
    )
    bodies = [search(), cut_short(search()), json.dumps(SECRET), repeated, action(control, {})]
    site.drain(actions=[tracked(body) for body in bodies])

    assert holders(site, control).tables and holders(site, control).files
    assert_private(site)


def holders(site, text):
    store = site.db.store
    # Unlike rglob, os.walk passes over a part that is merged away meanwhile.
    paths = (Path(folder, name) for folder, _, names in os.walk(site.folder) for name in names)
    files = (path for path in paths if path.is_file())
    return SimpleNamespace(
        tables=[
            table
            for table in store.tables()
            if text.encode() in store.fetch(f"SELECT * FROM `{table}`", "Native")
        ],
        files=[path for path in files if text.encode() in _content(path)],
    )


def _content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        # The engine has merged the part away.
        return b""


def assert_private(site):
    assert vars(holders(site, SECRET)) == {"tables": [], "files": []}
    assert SECRET not in repr([site.rejects("actions"), drift(site.db, "actions")])
