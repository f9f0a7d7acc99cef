"""Builds Protobuf schemas and messages for tests."""

import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessageClass

from tallystream.batch.model import PROTOBUF
from tallystream.formats.protobuf.schemas import read_schema
from tallystream.ingest.classifier import Classifier

AT = {"seconds": 1_772_368_200}
PLACE = """
syntax = "proto3";
package city;
message Place { string zone = 1; double lat = 2; optional int32 floor = 3; }
"""
RIDE = """
syntax = "proto3";
package city;
import "common/place.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "confluent/type/decimal.proto";

message Cancelled { int64 id = 1; google.protobuf.Timestamp at = 2; string why = 3; }

message Ride {
  enum Status { UNKNOWN = 0; DONE = 1; }
  message Stop { string name = 1; int32 wait = 2; }
  int64 id = 1;
  google.protobuf.Timestamp at = 2;
  string rider = 3;
  int32 cents = 4;
  optional int32 tip = 5;
  Status status = 6;
  Place from = 7;
  repeated Stop stops = 8;
  repeated string tags = 9;
  repeated sint32 turns = 10;
  map<string, int64> counts = 11;
  oneof payment { string card = 12; bool cash = 13; }
  google.protobuf.Int32Value rating = 14;
  google.protobuf.Duration took = 15;
  float km = 16;
  fixed64 hash = 17;
  bytes token = 18;
  google.type.Date day = 19;
  confluent.type.Decimal fare = 20;
  google.protobuf.Struct extra = 21;
  message Rated { int64 id = 1; google.protobuf.Timestamp at = 2; }
}
"""


def write_schema(folder, text=RIDE, name="ride.proto"):
    (folder / "common").mkdir(parents=True, exist_ok=True)
    (folder / "common" / "place.proto").write_text(PLACE)
    (folder / name).write_text(text)
    return folder / name


@cache
def compiled(text=RIDE):
    with TemporaryDirectory() as folder:
        return read_schema(write_schema(Path(folder), text), Path(folder))


def descriptor_set(text=RIDE):
    schema = compiled(text)
    return FileDescriptorSet(file=[*schema.references, schema.source]).SerializeToString()


def message_class(name, text=RIDE):
    return GetMessageClass(compiled(text).named(name))


def serializer(settings, kind, topic="rides", **options):
    """confluent-kafka's own. It takes a message's fields, and a list for the headers."""
    options = {"subject.name.strategy.type": "TOPIC", **options}
    write = ProtobufSerializer(kind, SchemaRegistryClient(settings), options)

    def serialize(headers=None, /, **fields):
        return write(kind(**fields), SerializationContext(topic, MessageField.VALUE, headers))

    return serialize


def write_project(work, streams, **sections):
    """Each stream is Protobuf and, unless `facts` are given, feeds a fact of its name."""
    settings = {
        "streams": {
            name: {"topic": name, "format": "protobuf", **s} for name, s in streams.items()
        },
        "facts": {name: {"time": "at", "from": name} for name in streams},
        **sections,
    }
    work.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))


def classified(db, work, stream, messages, encoding=PROTOBUF, **columns):
    """For each message, its row or its fault; and whether none went through JSON."""
    names = list(db.layout.facts[stream].columns)
    with Classifier(db, stream) as classifier:
        found = classifier.classify(work.batch(stream, messages, encoding=encoding, **columns))
        rows = classifier.engine.rows(found.outputs[0].select)
        in_bulk = {"name": "transcoded"} not in classifier.engine.rows("SHOW TEMPORARY TABLES")
    results = {row["_row"]: {name: row[f"_c{i}"] for i, name in enumerate(names)} for row in rows}
    return [found.faults.get(row) or results[row] for row in range(len(messages))], in_bulk
