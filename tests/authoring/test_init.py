"""`init`: what it guesses, and that the project works as it is written."""

import gzip
import json
import uuid
from datetime import datetime

import pytest
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tallystream.authoring.columns import MAX_FIELDS
from tallystream.authoring.drafting import draft_of
from tallystream.authoring.sample import sample_files
from tallystream.authoring.servers import Servers
from tallystream.errors import Error
from tallystream.project.loader import load_project, parse_project
from tests.query import real_journeys

ACCEPTS = "accepts every message"


def events(count=20, **more):
    return [
        {
            "event_id": str(uuid.UUID(int=n)),
            "updated_at": f"2026-04-01T10:{n % 60:02}:00+02:00",
            "ts": 1_772_359_200_000 + n,
            "user_id": n,
            "kind": "ab"[n % 2],
            "order": {"total": f"{n}.50", "weight": n / 4, "tags": ["x"]} if n else None,
            **{key: value(n) for key, value in more.items()},
        }
        for n in range(count)
    ]


def jsonl(messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    """Drafts a project without trying it on an engine."""
    folder = tmp_path_factory.mktemp("samples")

    def draft(sample, name="events.jsonl"):
        (folder / name).write_text(sample if isinstance(sample, str) else jsonl(sample))
        with sample_files([str(folder / name)]) as opened:
            text = draft_of(opened, None).whole([])
        project = parse_project(text, folder / "tallystream.yaml", {})
        [(stream, settings)] = project.streams.items()
        return settings.fields, project.facts[stream], text

    return draft


def types(fields):
    return {name: str(field.type) for name, field in fields.items()}


def test_types_time_key_and_breakdowns(drafted):
    fields, fact, text = drafted(events())
    assert types(fields) == {
        "event_id": "uuid",
        "updated_at": "timestamp",
        "ts": "timestamp",
        "user_id": "int",
        "kind": "string",
        "order.total": "decimal(2)?",
        "order.weight": "float?",
        "order.tags": "array(string)?",
    }
    assert (fields["ts"].unit, fact.time, fact.key, fact.by) == ("ms", "ts", ["event_id"], ["kind"])
    assert not fact.fixed_time
    assert "# fixed_time: true" in text


@pytest.mark.parametrize(("seconds", "unit"), [(1, "s"), (10**3, "ms"), (10**6, "us")])
def test_an_epoch_unit_follows_from_the_size(drafted, seconds, unit):
    fields, *_ = drafted([{"created": 1_772_359_200 * seconds, "bytes": 1_772_359_200}])
    assert (fields["created"].unit, types(fields)["bytes"]) == (unit, "int")


@pytest.mark.parametrize(
    ("sample", "key"),
    [
        (events() * 2, ["event_id"]),
        (events(5), []),
        (events(event_id=lambda n: n // 2), []),
        (events(event_id=lambda n: n or None), []),
    ],
    ids=["redelivered", "too few", "repeating", "sometimes null"],
)
def test_a_key_is_set_only_when_the_sample_bears_it_out(drafted, sample, key):
    assert drafted(sample)[1].key == key


def test_a_few_broken_messages_do_not_spoil_the_time(drafted):
    sample = jsonl(events(ts=lambda n: "2026-03-01T10:00:00Z" if n else "soon", updated_at=str))
    fields, fact, _ = drafted(f"{sample}broken\n")
    assert (types(fields)["ts"], fact.time) == ("timestamp", "ts")


def test_cells_are_typed_and_codes_stay_text(drafted):
    fields, fact, _ = drafted(
        "Sales\nInvoiceNo;Zip;Customer ID;Unit price;Day;Paid;Count\n"
        "1;01234;17850.0;1.234,50;14.03.2026;yes;NA\n2;12345;;5;15.03.2026;no;3\n",
        "sales-2026-03.csv",
    )
    assert types(fields) == {
        "InvoiceNo": "string",
        "Zip": "string",
        "Customer_ID": "int?",
        "Unit_price": "decimal(2)",
        "Day": "date",
        "Paid": "bool",
        "Count": "int?",
    }
    assert (fact.time, list(fact.routes)) == ("Day", ["sales"])


def test_a_map_is_one_field_and_the_fields_are_bounded(drafted):
    fields, *_ = drafted(events(60, seen=lambda n: {f"k{n}": 1}))
    assert types(fields)["seen"] == "object"
    assert len(drafted([{f"k{n}": n for n in range(5000)}])[0]) == MAX_FIELDS


@given(st.sets(st.text("a1 ._:#?'\"`${}[]-é", min_size=1, max_size=5), min_size=1, max_size=5))
def test_any_key_is_reached_by_its_field(drafted, keys):
    fields, *_ = drafted([dict.fromkeys(keys, "x")])
    assert {field.keys(name) for name, field in fields.items()} == {(key,) for key in keys}


@pytest.mark.parametrize(
    ("sample", "said"), [("", "no JSON object"), ("1,2026-03-01,a\n2,2026-03-02,b\n", "no header")]
)
def test_a_useless_sample_is_refused(drafted, sample, said):
    with pytest.raises(Error, match=said):
        drafted(sample, "sample.csv")


def test_secrets_on_the_command_line_stay_out_of_the_file():
    given = {"kafka": ["k:1", "sasl.password=s3cret"], "registry": ["https://u:s3cret@r"]}
    servers = Servers.parse(given)
    assert "s3cret" not in str(servers.written)
    project = servers.as_project()
    assert project.kafka == {"bootstrap.servers": "k:1", "sasl.password": "s3cret"}
    assert project.registry == {"url": "https://u:s3cret@r"}


def test_odd_names_and_no_time_still_give_a_working_project(work):
    rows = [{"_id": n, "a.b": 2, "Größe": 3, "null": 4, "time": "x", "${X}": 5} for n in range(3)]
    work.write(jsonl(rows), "odd.jsonl")
    assert ACCEPTS in work.cli("init", "odd.jsonl").out
    work.cli("load", "odd", "odd.jsonl")
    measured = [name for name in load_project(work.folder).metrics if name != "odd"]
    assert [work.rows("query", name)[0]["value"] for name in measured] == [6, 9, 12, 15]


def test_ratios_percentiles_active_users_and_a_cohort_need_columns_that_support_them(drafted):
    def proposed(sample, name):
        project = YAML(typ="safe").load(drafted(sample, name)[2])
        return project["metrics"], project.get("cohorts")

    more = {"user_id": lambda n: n // 2, "latency_ms": int, "currency": lambda _: "eur"}
    metrics, cohorts = proposed(events(**more), "orders.jsonl")
    assert metrics["order_value"] == {
        "title": "Average order value",
        "formula": "total_order / orders",
        "unit": "EUR",
    }
    slow = metrics["p95_latency_ms"]
    assert (slow["measure"], slow["unit"]) == ("percentile(latency_ms, 95)", "ms")
    assert (metrics["daily_users"]["window"], metrics["monthly_users"]["window"]) == ("1d", "30d")
    assert metrics["stickiness"]["formula"] == "daily_users / monthly_users"
    assert cohorts["returning_users"]["actor"] == "user_id"
    # No user comes twice, and a message is not an order.
    metrics, cohorts = proposed(events(), "clicks.jsonl")
    assert not cohorts
    assert all(metric.keys() == {"title", "fact", "measure"} for metric in metrics.values())


def test_an_ambiguous_date_is_left_to_the_user(work):
    work.write("day,n\n01/02/2026,1\n", "days.csv")
    assert "csv.date_order" in work.cli("init", "days.csv").out


def test_the_wikipedia_file_gives_the_known_answers_with_no_edit(work, shared_data):
    file = shared_data / "wikiticker-2015-09-12-sampled.json.gz"
    assert ACCEPTS in work.cli("init", file).out
    work.cli("load", "wikiticker", file)
    assert work.status("wikiticker")["accepted"] == 39_244
    assert work.rows("query", "users") == [{"value": 10_531}]
    assert work.rows("query", "total_added") == [{"value": 9_385_573}]
    assert "channel" in load_project(work.folder).facts["wikiticker"].by
    edits = map(json.loads, gzip.decompress(file.read_bytes()).splitlines())
    rows = [{**edit, "time": datetime.fromisoformat(edit["time"])} for edit in edits]
    real_journeys.check(work, "wikiticker", rows, "user", "channel", "hour")


def test_another_stream_is_mapped_onto_a_fact_and_nothing_is_overwritten(work):
    project = work.write("""
        streams:
          web:
            fields: {id: int, student_id: int, last_activity: timestamp, card_id: int, right: int}
        facts:
          sessions: {time: last_activity, key: id, from: web}
    """)
    before = project.read_text()
    rows = [{"finishedAt": "2026-03-01T10:00:00Z", "StudentID": "7", "cardId": n} for n in (1, 2)]
    work.write(jsonl(rows), "app.jsonl")
    assert work.cli("init", "app.jsonl", "--name", "web", check=False).status == 2
    proposed = work.cli("init", "app.jsonl").out
    assert project.read_text() == before

    merged, added = (YAML(typ="safe").load(text) for text in (before, proposed))
    merged["streams"] |= added["streams"]
    added["facts"]["sessions"]["from"]["web"] = None
    merged["facts"]["sessions"] |= added["facts"]["sessions"]
    YAML(typ="rt").dump(merged, project)
    work.cli("load", "app", "app.jsonl")
    rows = work.rows("sql", "SELECT student_id, card_id, right FROM sessions ORDER BY card_id")
    assert rows == [{"student_id": 7, "card_id": n, "right": None} for n in (1, 2)]


def test_a_topic_is_sampled_without_a_group_and_then_drained(work, real_kafka):
    topic = real_kafka.topic(partitions=2)
    real_kafka.produce(topic, [*events(), None])
    assert "--kafka" in work.cli("init", "--topic", topic, check=False).err
    work.cli("init", "--topic", topic, "--kafka", real_kafka.address)
    admin = AdminClient({"bootstrap.servers": real_kafka.address})
    groups = admin.list_consumer_groups().result(30).valid
    assert "tallystream" not in [group.group_id for group in groups]
    work.cli("run", "--drain")
    assert work.rows("query", topic.replace("-", "_")) == [{"value": 20}]


def test_an_avro_topic_takes_its_types_from_the_registry(work, kafka, registry):
    kinds = {
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "note": ["null", "double"],
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    schema = json.dumps({"type": "record", "name": "r", "fields": fields})
    topic = kafka.topic()
    serialize = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
    context = SerializationContext(topic, MessageField.VALUE)
    kafka.produce(topic, [serialize({"at": n, "note": None}, context) for n in range(3)])
    command = ["init", "--topic", topic, "--name", "notes", "--kafka", kafka.address]
    assert "--registry" in work.cli(*command, check=False).err
    assert ACCEPTS in work.cli(*command, "--registry", registry.url).out
    stream = load_project(work.folder).streams["notes"]
    assert (stream.format, types(stream.fields)) == ("avro", {"at": "timestamp", "note": "float?"})
