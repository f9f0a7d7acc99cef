"""What `init` takes for the time, the person, the money and the private fields."""

from datetime import date

import fastavro
import pytest

from tests.authoring.samples import csv_text, draft

NOON = 1_772_368_200
"""2026-03-01 12:30 UTC."""
AT, LATER, EARLIER = "2026-03-01T12:30:00Z", "2026-03-20T18:00:00Z", "2024-01-05T08:00:00Z"
FUTURE = "2199-01-01T00:00:00Z"


@pytest.fixture
def drafted(tmp_path):
    return lambda sample, name="events.jsonl": draft(tmp_path / name, sample)


def rows(count=12, **columns):
    """A callable gets the row's number."""
    return [{k: v(n) if callable(v) else v for k, v in columns.items()} for n in range(count)]


@pytest.mark.parametrize("name", ["events.jsonl", "events.csv"])
@pytest.mark.parametrize(
    ("key", "value", "unit"),
    [
        ("timestamp", 1772368200123456789, "ns"),
        ("timeUnixNano", "1772368200123456789", "ns"),
        ("ts", "1772368200000", "ms"),
        ("created", "1772368200.25", "s"),
        ("time", "1.7723682E9", "s"),
        ("t", NOON * 10**6, "us"),
        ("E", lambda n: (NOON + n) * 1000, "ms"),
    ],
)
def test_an_epoch_is_found_with_its_unit(drafted, name, key, value, unit):
    found = drafted(rows(**{key: value}, bytes_sent=lambda n: NOON + n), name)
    assert (found.fact.time, found.stream.fields[key].unit) == (key, unit)
    assert found.types["bytes_sent"] == "int"


@pytest.mark.parametrize(
    ("message", "time"),
    [
        ({"event": {"time": (NOON + 10**6) * 1000}, "mtime": NOON * 1000}, "mtime"),
        ({"event_time": LATER, "mtime": AT}, "mtime"),
        ({"timestamp": FUTURE, "received_at": AT}, "received_at"),
        ({"starts_at": LATER, "created_at": AT}, "created_at"),
        ({"user": {"id": 1, "created_at": EARLIER}, "updated_at": AT}, "updated_at"),
        ({"ingested_at": LATER, "payload": {"timestamp": AT}}, "payload.timestamp"),
        ({"etl_tstamp": AT, "collector_tstamp": AT, "derived_tstamp": AT}, "derived_tstamp"),
        ({"user_creation_time": EARLIER, "server_upload_time": AT, "event_time": AT}, "event_time"),
        ({"created_at": EARLIER, "timestamp": AT}, "timestamp"),
        ({"dropoff_datetime": AT, "pickup_datetime": AT}, "pickup_datetime"),
        ({"ship_date": LATER, "updated_at": AT, "order_date": "2026-03-01"}, "order_date"),
        ({"_fivetran_synced": LATER, "expires": LATER, "seen": AT}, "seen"),
        ({"date": "2026-03-01", "logged": "Sun Mar 01 13:30:00 CET 2026"}, "logged"),
    ],
)
def test_the_time_is_when_the_event_happened_and_the_others_are_listed(drafted, message, time):
    found = drafted([message])
    assert found.fact.time == time
    listed = found.said.partition("The other times are ")[2].partition(". ")[0].rstrip(".")
    others = {name for name, kind in found.types.items() if kind in ("timestamp", "date")}
    assert set(listed.split(", ")) == others - {time}


def test_a_time_that_is_sometimes_empty_has_another_behind_it(drafted):
    found = drafted(rows(timestamp=lambda n: AT if n else None, received_at=AT))
    assert found.fact.routes["events"].columns["event_time"] == "coalesce(timestamp, received_at)"


def test_a_date_that_has_two_readings_is_not_guessed_in_json(drafted):
    found = drafted([{"date": "01/02/2026"}])
    assert "in no form that is known: date" in found.said


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ({"type": "int", "logicalType": "date"}, date(2026, 3, 1)),
        (["null", {"type": "int", "logicalType": "date"}], date(2026, 3, 1)),
        ("string", "2026-03-01"),
    ],
)
def test_a_date_in_avro_is_the_time(tmp_path, kind, value):
    fields = [{"name": "flown", "type": kind}, {"name": "DepTime", "type": "int"}]
    with (tmp_path / "flights.avro").open("wb") as file:
        schema = {"type": "record", "name": "r", "fields": fields}
        fastavro.writer(file, schema, [{"flown": value, "DepTime": 705}])
    found = draft(tmp_path / "flights.avro")
    assert (found.fact.time, found.types["flown"].rstrip("?")) == ("flown", "date")


@pytest.mark.parametrize(
    ("message", "person"),
    [
        ({"user_ipaddress": "10.0.0.1", "device_id": "d", "distinct_id": "a"}, "distinct_id"),
        ({"domain_userid": "c", "user_fingerprint": "f", "user_id": "a"}, "user_id"),
        ({"user_id": None, "user_pseudo_id": "1.2"}, "user_pseudo_id"),
        ({"repo": {"id": 1}, "actor": {"login": "a", "id": 2}}, "actor.id"),
        ({"CUSTOMERID": 7, "account_id": 1, "user_type": "new"}, "CUSTOMERID"),
        ({"properties": {"distinct_id": "a@example.org"}}, "properties.distinct_id"),
        ({"email": "a@example.org"}, "email_hash"),
        ({"device": "phone", "passengers": 2, "user_agent": "curl", "ip": "10.0.0.1"}, None),
    ],
)
def test_the_person(drafted, message, person):
    found = drafted([{"at": AT, **message}])
    assert found.fact.person == person
    assert [it for it in found.measures if "unique" in it][:1] == [f"unique({person})"] * bool(
        person
    )


def test_personal_details_are_private_by_name_or_by_value(drafted):
    private = {
        "user_ipaddress": "65.x.x.x",
        "remote_addr": "-",
        "host": "2001:db8::1",
        "to": "ann@example.org",
        "contactEmail": "5d41402a",
        "phone": "555 0100",
        "dial": lambda n: f"+49 30 123456{n}",
        "pan": lambda n: f"4000000000000{n % 10}0{(2 - n) % 10}",
        "FIRSTNAME": "Ann",
        "customer_name": "Ann Lee",
        "shipping_address_1": "1 Main St",
        "postcode": "EC1",
        "latitude": 1.5,
        "date_of_birth": "1990-01-01",
        "access_token": "abc",
        "idfa": "abc",
        "commits": [{"author": {"email": "x"}}],
        "extra": '{"contact": "ann@example.org"}',
    }
    public = {
        "at": AT,
        "user_id": 7,
        "shipping_address_country": "DE",
        "email_verified": True,
        "has_telephone": None,
        "email_type": "welcome",
        "input_tokens": 5,
        "app_version": "1.0.0.1",
        "product_name": "Blue Cup",
        "name": "Page Viewed",
        "store_latitude": 1.5,
        "barcode": lambda n: f"400638133390{n % 10}",
    }
    found = drafted(rows(**private, **public))
    assert found.private == set(private)
    assert not {*found.fact.by, found.fact.time} & found.private
    assert "example.org" not in found.text + found.said


@pytest.mark.parametrize("name", ["trips.jsonl", "trips.csv"])
def test_money_is_decimal_and_the_total_is_summed_first(drafted, name):
    money = {"fare_amount": 7.5, "tip": 2.15, "tolls": 0, "mta_tax": 0.5, "total_amount": 10.2}
    other = {"total_weight": 1.5, "tax_rate": 0.19, "payment_type": 1, "price_cents": 250}
    found = drafted(rows(at=AT, **other, **money), name)
    assert {name for name, kind in found.types.items() if kind == "decimal(2)"} == set(money)
    assert found.measures[1] == "sum(total_amount)"


@pytest.mark.parametrize(
    ("name", "columns", "measure", "doubt"),
    [
        ("a", {"subtotal_price": 1.5, "total_tax": 1.5, "total_price": 3.5}, "total_price", ""),
        ("a", {"QUANTITYORDERED": 2, "PRICEEACH": 1.5, "SALES": 2.5}, "SALES", ""),
        ("a", {"qty": 2, "unit_price": 1.5}, "qty * unit_price", ""),
        ("a", {"qty": 2, "price": 1.5}, "qty * price", "the price of one unit"),
        ("sales", {"price": 1.5}, "price", ""),
        ("a", {"total": 0.1 + 0.2}, "toDecimal128(round(total, 2), 2)", ""),
        ("a", {"amount": 1999, "currency": "usd"}, "amount", "If they are cents"),
        ("a", {"total": 1.5, "currency": lambda n: ["EUR", "USD"][n % 2]}, "total", "varies"),
    ],
)
def test_what_was_paid(drafted, name, columns, measure, doubt):
    found = drafted(rows(at=AT, **columns), f"{name}.jsonl")
    assert found.measures[1] == f"sum({measure})"
    assert doubt in found.said
    assert not any(metric.unit for metric in found.project.metrics.values())


def test_a_nested_user_has_a_private_name_and_no_sums(drafted):
    found = drafted(rows(at=AT, user={"id": 1, "name": "Ann Lee", "followers_count": 5}))
    assert (found.private, found.measures) == ({"user.name"}, ["count", "unique(user.id)"])


def test_sizes_versions_and_places_are_not_summed(drafted):
    numbers = "screen_width dvce_screenheight screen_dpi app_version os_version app_build_number"
    numbers += " br_colordepth pp_xoffset_max domain_sessionidx sample_rate _line lat year"
    sample = rows(time=AT, distinct_id=str, app=218_028, **dict.fromkeys(numbers.split(), int))
    assert drafted(sample, "export.csv").measures == ["count", "unique(distinct_id)"]


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"id": int, "insert_id": lambda n: f"i{n}"}, ["insert_id"]),
        ({"_id": lambda n: {"$oid": f"a{n}"}}, ["id.oid"]),
        ({"row_id": int}, []),
        ({"actor": lambda n: {"id": n}, "event": lambda n: {"event_id": n}}, []),
    ],
)
def test_a_key_names_the_message_itself(drafted, columns, key):
    assert drafted(rows(at=AT, **columns)).fact.key == key


@pytest.mark.parametrize(
    ("columns", "null", "said"),
    [
        ({"user": ["a", "NULL"], "note": ["\\N", "b"]}, ["NULL", "\\N"], ""),
        ({"plan": ["pro", "NA"], "seats": ["NA", "3"]}, ["NA"], "NA in plan is read as NULL"),
        ({"user_id": ["u1", "None"]}, ["None"], ""),
        ({"plan": ["pro", "None"]}, None, "None in plan counts as a value"),
        ({"country": ["DE", "NA"], "seats": ["NA", "3"]}, None, "NA in country counts as a value"),
    ],
)
def test_words_for_null(drafted, columns, null, said):
    sample = [{"at": AT, **{name: cells[n] for name, cells in columns.items()}} for n in (0, 1)]
    found = drafted(sample, "export.csv")
    assert (found.stream.csv.null, said in found.said) == (null, True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_csv_file_gives_its_encoding(drafted, encoding):
    found = drafted(csv_text([{"at": AT, "Größe": "Köln"}]).encode(encoding), "export.csv")
    assert (found.stream.csv.encoding, list(found.types)) == (encoding, ["at", "Größe"])


def test_in_a_wide_sample_a_large_rare_object_is_one_field(drafted):
    detail = {f"part{i}": {f"key{j}": j for j in range(20)} for i in range(20)}
    found = drafted(rows(payload=lambda n: {"kind": "a", "detail": None if n else detail}, at=AT))
    assert found.types == {"payload.kind": "string", "payload.detail": "object?", "at": "timestamp"}


@pytest.mark.parametrize("name", ["orders_v2.jsonl", "shop_orders_export_v10.jsonl"])
def test_a_version_in_the_name_of_the_stream_is_not_its_subject(drafted, name):
    found = drafted(rows(at=AT, order_id=str, items=[{"qty": 1}]), name)
    assert (found.fact.key, list(found.project.facts)[1]) == (["order_id"], "order_items")


def test_only_the_column_from_which_the_time_is_computed_is_no_breakdown(drafted):
    sample = rows(status_date=lambda n: f"3/{14 + n % 2}/2026", status=lambda n: "ab"[n % 2])
    assert drafted(sample).fact.by == ["status"]


def test_a_date_late_in_the_sample_tells_the_order_of_day_and_month(drafted):
    found = drafted(
        rows(1500, created=lambda n: f"3/{1 + n // 100}/2026 {n % 10}:{n % 100 // 10:02}")
    )
    assert "'M/d/yyyy H:mm'" in found.fact.routes["events"].columns["event_time"]


def test_an_empty_object_does_not_hide_the_key(drafted):
    assert drafted([*rows(at=AT, id=str), {}]).fact.key == ["id"]


@pytest.mark.parametrize("key", ["x", "id", "price", "discount", "created_at"])
def test_a_number_with_a_huge_exponent_is_a_float(drafted, key):
    assert drafted(f'{{"{key}": 1e999999999}}').types == {key: "float"}


@pytest.mark.parametrize("key", ["msisdn", "user"])
def test_a_number_that_belongs_to_a_person_is_no_epoch(drafted, key):
    assert drafted(rows(**{key: lambda n: NOON + n}, page="a")).types[key] == "int"


@pytest.mark.parametrize(
    ("value", "is_private"),
    [
        (["10.0.0.1"], True),
        ([{"phone": 5550100}, 1], True),
        ([{"address": {"line1": "1 Main St"}}, 1], True),
        ([{"customer": {"name": "Ann Lee"}}, 1], True),
        ('{"user_id": "ann@example.org"}', True),
        ([{"address": {"country": "DE"}, "version": "1.0.0.1", "email": 1, "ip": ""}, 1], False),
    ],
)
def test_a_list_or_an_object_is_private_if_it_holds_a_personal_detail(drafted, value, is_private):
    assert drafted(rows(at=AT, extra=value)).private == ({"extra"} if is_private else set())


def test_the_personal_details_under_created_by_are_private(drafted):
    found = drafted(rows(at=AT, created_by={"first_name": "Ann", "has_phone": "yes"}))
    assert found.private == {"created_by.first_name"}
