"""examples/shop through Kafka: strict contracts, versions and scheduled loads."""

import json
import random
import re
from collections import Counter
from decimal import Decimal
from unittest.mock import patch

import pytest

import tallystream
from tallystream.demo.shop import Shop
from tallystream.errors import Error
from tallystream.storage.ledger import Ledger
from tests.examples.support import Example

MONEY = r"\d+\.\d\d"
INSTANT = r"2026-0[1-9]-(0[1-9]|1\d|2[0-8])T([01]\d|2[0-3]):[0-5]\d:[0-5]\d\.\d{3}Z"
FORMS = {
    **dict.fromkeys(["order_id", "status"], "(?s).*"),
    **dict.fromkeys(["items_total", "discount", "delivery", "total"], MONEY),
    **dict.fromkeys(["created_at", "updated_at"], INSTANT),
    "snapshot_date": INSTANT.partition("T")[0],
}
ODD_VALUES = [
    *(None, True, 7, 7.0, 19.9, -1, 2**64, [], [1, {"a": None}], {}, "", "7", "ünïcode"),
    *("19.9", "19.900", "-1.00", "1,00", " 1.00", "1e2", "3.50"),
    *("2026-08-12", "2026-02-30", "12.08.2026", "2026-08-12T18:52:36Z", "2026-08-12T25:00:00.000Z"),
    *("2026-08-12T18:52:36.120+00:00", "2026-08-12 18:52:36.120Z", "2026-02-30T18:52:36.120Z"),
]


def order(number, **fields):
    return {
        "order_id": f"O{number}",
        "user_id": number,
        "status": "created",
        **dict.fromkeys(["items_total", "total"], f"{number}.25"),
        **dict.fromkeys(["discount", "delivery"], "0.00"),
        **dict.fromkeys(["created_at", "updated_at"], "2026-08-12T18:52:36.120Z"),
        "snapshot_date": "2026-08-12",
        "items": [{"anything": ["goes", 1.5]}],
        **fields,
    }


def generated_orders():
    """Every odd value in every field, every missing key, and texts that are no order at all."""
    draw, numbers = random.Random(1), iter(range(10**6))
    bodies = [order(next(numbers), **{key: value}) for key in order(0) for value in ODD_VALUES]
    bodies += [{k: v for k, v in order(next(numbers)).items() if k != key} for key in order(0)]
    bodies += [order(next(numbers), coupon="x", total=value) for value in (None, "1.00")]
    texts = [json.dumps(body) for body in bodies]
    texts += [text[: draw.randrange(len(text))] for text in draw.sample(texts, 30)]
    texts += ["[]", "null", "7", '"order"', json.dumps(order(1))[:-1] + ', "total": "1.00"}']
    draw.shuffle(texts)
    return texts


def classified(text):
    """The wire contract, in plain Python."""
    try:
        body = json.loads(text)
    except ValueError:
        return "not_an_object"
    if not isinstance(body, dict):
        return "not_an_object"
    if sorted(key for key, _ in json.loads(text, object_pairs_hook=list)) != sorted(order(0)):
        return "keyset_mismatch"
    valid = [
        *(isinstance(body[k], str) and re.fullmatch(form, body[k]) for k, form in FORMS.items()),
        type(body["user_id"]) is int and abs(body["user_id"]) < 2**63,
        isinstance(body["items"], list),
    ]
    return "accepted" if all(valid) else "field_invalid"


@pytest.fixture
def shop(real_kafka, tmp_path):
    with Example("shop", tmp_path, real_kafka) as shop:
        yield shop


def stored(shop):
    return [
        shop.sql("SELECT * EXCEPT _arrived_at FROM orders ORDER BY ALL"),
        shop.sql("SELECT offset, class, load_id FROM _rejects FINAL ORDER BY ALL"),
    ]


def test_every_raw_row_is_a_fact_or_a_reject_and_a_retry_changes_nothing(shop):
    texts = generated_orders()
    shop.send("orders", texts)
    # The first attempt fails when it has written everything but the ledger.
    with patch.object(Ledger, "write", side_effect=Error("killed")), pytest.raises(Error):
        shop.drain("run-1", orders=[])
    assert shop.committed("orders") == {}
    failed = stored(shop)
    (drained,) = tallystream.drain(shop.folder, "orders", load_id="run-1")
    assert stored(shop) == failed

    facts, rejects = stored(shop)
    found = [(row["_offset"], "accepted") for row in facts]
    found += [(row["offset"], row["class"]) for row in rejects]
    assert sorted(found) == list(enumerate(map(classified, texts)))
    assert len(Counter(kind for _, kind in found)) == 4
    assert (drained.accepted, drained.rejected) == (len(facts), len(rejects))
    assert {row["_load_id"] for row in facts} | {row["load_id"] for row in rejects} == {"run-1"}
    kept = shop.sql("SELECT offset, ifNull(value, '') AS text FROM _rejects FINAL")
    assert all(row["text"] == texts[row["offset"]] for row in kept)

    (again,) = shop.drain("run-1", orders=[])
    assert (again.accepted, again.rejected, stored(shop)) == (0, 0, failed)


def test_the_highest_version_wins_and_an_absent_order_stays(shop):
    later = {"updated_at": "2026-08-14T00:00:00.000Z", "snapshot_date": "2026-08-14"}
    shop.drain("second", orders=[order(1, status="shipped", **later)])
    shop.drain("first", orders=[order(1), order(2)])
    shop.drain("third", orders=[order(3, status="cancelled", **later)])
    rows = shop.sql("SELECT order_id, status, _load_id FROM orders ORDER BY order_id")
    assert [tuple(row.values()) for row in rows] == [
        ("O1", "shipped", "second"),
        ("O2", "created", "first"),
        ("O3", "cancelled", "third"),
    ]
    assert shop.client.query("revenue")["value"].to_pylist() == [Decimal("3.50")]


def test_hits_equal_a_recount_and_orders_wait_for_their_task(shop):
    world = Shop(random.Random(2))
    sent = [m for visit in range(300) for m in world.visit(1_780_000_000 + 600 * visit, 60)]
    hits = [json.loads(message.value) for message in sent if message.stream == "hits"]
    hits += [hits[0] | {"WatchID": 2**64 - 1, "ClientID": 2**64 - 1, "Browser": {"odd": []}}]
    bad = [hits[0] | {"WatchID": -1}, hits[0] | {"EventDate": "2026-02-30"}, hits[0] | {"New": 1}]
    shop.send("orders", [order(1)])
    shop.send("hits", hits + hits[:50] + bad)
    assert [each.stream for each in tallystream.drain(shop.folder)] == ["hits"]

    good = [hit for hit in hits if isinstance(hit["ClientID"], int)]
    assert shop.ledger("orders").arrived == 0
    assert shop.ledger("hits").rejects["keyset_mismatch"] == 1
    assert {
        name: shop.client.query(name)["value"][0].as_py()
        for name in ("visitors", "visits", "page_views")
    } == {
        "visitors": len({hit["ClientID"] for hit in good}),
        "visits": len({hit["VisitID"] for hit in good}),
        "page_views": sum(hit["EventType"] == "pageview" for hit in good),
    }
