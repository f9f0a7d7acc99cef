"""`init` and fixtures for Protobuf, and `init` on topics that are packed or name a schema."""

import gzip
import json
import random
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer

from tallystream.authoring.schema_option import SchemaOption
from tallystream.authoring.topic_samples import read_messages
from tallystream.errors import Error
from tallystream.project.loader import load_project
from tests.formats.protobuf import (
    descriptor_set,
    message_class,
    serializer,
    write_project,
    write_schema,
)
from tests.formats.test_registry import IN_HEADER, avro_writer
from tests.services.kafka import Record

TRIP = """
syntax = "proto3";
package city;
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
message Driver { string email = 1; }
message Trip {
  enum Kind { CAR = 0; BIKE = 1; }
  int64 trip_id = 1;
  google.protobuf.Timestamp started_at = 2;
  string rider_id = 3;
  double fare = 4;
  Kind kind = 5;
  Driver driver = 6;
  google.protobuf.Duration duration = 7;
  int64 paid_at_ms = 8;
}
"""


def trips():
    chance = random.Random(3)
    for number in range(60):
        yield {
            "trip_id": number,
            "started_at": {"seconds": 1_772_368_200 + 999 * number},
            "rider_id": f"r{chance.randrange(9)}",
            "fare": chance.randrange(3000) / 100,
            "kind": chance.randrange(2),
            "driver": {"email": "d@example.org"},
            "duration": {"seconds": number, "nanos": 5000},
        }


def test_from_a_topic_to_its_numbers_with_no_edit(work, kafka, registry):
    topic, records = kafka.topic(), []
    options = {"schema.id.serializer": header_schema_id_serializer}
    write = serializer(registry.settings, message_class("Trip", TRIP), topic, **options)
    for trip in trips():
        records.append(Record(gzip.compress(write(headers := [], **trip)), headers=headers))
    kafka.produce(topic, [*records, records[0]])
    servers = ["--kafka", kafka.address, "--registry", registry.url]
    said = work.cli("init", "--topic", topic, "--name", "trips", *servers).out
    assert "accepts every message" in said
    project = load_project(work.folder / "tallystream.yaml")
    fact, stream = project.facts["trips"], project.streams["trips"]
    assert (fact.time, fact.key, fact.person) == ("started_at", ["trip_id"], "rider_id")
    assert stream.fields["driver.email"].private
    work.cli("run", "--drain")
    [revenue] = (name for name, it in project.metrics.items() if it.measure == "sum(fare)")
    [row] = work.rows("query", revenue)
    assert Decimal(str(row["value"])) == sum(Decimal(str(trip["fare"])) for trip in trips())


def test_from_a_schema_alone_to_a_fixture_with_default_values(work):
    write_schema(work.folder, TRIP, "trips.proto")
    assert "Read the schema trips.proto" in work.cli("init", "trips.proto").out
    project = load_project(work.folder / "tallystream.yaml")
    fact, stream = project.facts["trips"], project.streams["trips"]
    assert (stream.avro_schema, stream.message) == ("trips.proto", "city.Trip")
    assert (fact.time, fact.person, fact.by) == ("started_at", "rider_id", ["kind"])
    assert stream.fields["paid_at_ms"].unit == "ms"
    (work.folder / "fixtures").mkdir()
    fixture = """
      defaults:
        messages:
          - value: {started_at: 2026-03-01T10:00:00Z, fare: 2.5, driver: {}}
          - value: {started_at: 2026-03-01T10:00:00Z, fare: free}
            outcome: field_invalid
        expect:
          - sql: SELECT trip_id, kind, fare, duration FROM trips
            rows: [{trip_id: 0, kind: CAR, fare: 2.5, duration: null}]
    """
    work.write(fixture, "fixtures/defaults.yaml")
    work.cli("test")


def test_the_encoding_of_a_topic_is_told_from_its_messages(work, registry):
    def read(values, file=None, message=None, **columns):
        option = SchemaOption(work.folder, file and work.folder / file, message)
        return read_messages(project, "trips", work.batch("trips", values, **columns), option)

    write_project(work, {"trips": {}})
    project = load_project(work.folder / "tallystream.yaml")
    (work.folder / "ride.desc").write_bytes(descriptor_set())
    bare = message_class("Ride")(id=7).SerializeToString()
    framed = [serializer(registry.settings, message_class(it))(id=7) for it in ("Ride", "Rated")]

    found = read([b'\0\0\0\0\1{"a": 1}', gzip.compress(b'{"a": 2}')])
    assert (found.texts, found.settings) == ([b'{"a": 1}', b'{"a": 2}'], {"compression": "[gzip]"})
    for found in (read([bare], "ride.desc", "Ride"), read(framed[:1], "ride.desc")):
        assert json.loads(found.texts[0])["id"] == 7
        assert found.settings == {
            "format": "protobuf",
            "schema": "ride.desc",
            "message": "city.Ride",
        }
    for arguments, message in (
        ([[bare]], "add --schema"),
        ([framed], "Add --registry"),
        ([[bare], "ride.desc"], "Add --message, with one of city.Cancelled, city.Ride"),
        ([[b"\x0a\x01x"], "ride.desc", "Ride"], "do not fit the schema"),
    ):
        with pytest.raises(Error, match=message):
            read(*arguments)

    project = project.model_copy(update={"registry": registry.settings})
    found = read(framed)
    assert [json.loads(it)["_record"] for it in found.texts] == ["city.Ride", "city.Ride.Rated"]
    assert "where: record = 'city.Ride'" in found.doubts[0]
    body = avro_writer(registry.settings, "total", IN_HEADER)(
        own := [], total=3, place={"zone": ""}
    )
    assert json.loads(read([body], headers=[own]).texts[0])["total"] == 3
