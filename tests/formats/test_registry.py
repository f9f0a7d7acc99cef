"""Schemas that are named by a GUID in a header, or are in one of the registry's contexts."""

import json

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tallystream.errors import Unavailable
from tallystream.formats.registry.wire import HEADER, by_schema
from tests.formats.avro import AT, MILLIS, field, record
from tests.formats.protobuf import classified, message_class, serializer, write_project
from tests.services.registry import RegistryError

IN_HEADER = {"schema.id.serializer": header_schema_id_serializer}
TRIP = """syntax = "proto3"; import "common/place.proto"; import "google/protobuf/timestamp.proto";
    message Trip {{ google.protobuf.Timestamp at = 1; city.Place place = 2; int32 {} = 3; }}"""


def avro_writer(settings, name, options):
    client = SchemaRegistryClient(settings)
    client.register_schema("place", Schema(json.dumps(record("Place", zone="string"))))
    schema = record("Trip", at=MILLIS, place="Place", **{name: field("int", aliases=["amount"])})
    references = [SchemaReference("Place", "place", 1)]
    options = {"subject.name.strategy.type": "TOPIC", **options}
    write = AvroSerializer(client, Schema(json.dumps(schema), "AVRO", references), conf=options)

    def serialize(headers, /, **fields):
        return write(
            {"at": AT, **fields}, SerializationContext("trips", MessageField.VALUE, headers)
        )

    return serialize


def protobuf_writer(settings, name, options):
    write = serializer(settings, message_class("Trip", TRIP.format(name)), "trips", **options)
    return lambda headers, /, **fields: write(headers, at={"seconds": AT // 1000}, **fields)


@pytest.mark.parametrize(("form", "writer"), [("avro", avro_writer), ("protobuf", protobuf_writer)])
def test_ids_references_and_versions_are_those_of_the_topics_context(work, registry, form, writer):
    # The default context has other schemas under the same ids and subjects.
    for subject in ("place", "common/place.proto", "other-value"):
        registry.register(subject, record(f"Other{len(subject)}", at="string"))
    in_context = {"url": f"{registry.url}/contexts/.eu"}
    messages, headers = [], []
    for name, options in (("amount", {}), ("amount", IN_HEADER), ("total", IN_HEADER)):
        headers.append([("trace", b"1")])
        fields = {"place": {"zone": "a"}, name: len(headers)}
        messages.append(writer(in_context, name, options)(headers[-1], **fields))
    # A GUID before the body; one that the registry lacks; a header that holds no name.
    messages += [headers[1][1][1] + messages[1], messages[1], messages[1]]
    headers += [None, [(HEADER, b"\1" + bytes(17))], [(HEADER, b"?")]]
    stream = {"format": form, "fields": {"at": "timestamp", "total": "int", "place.zone": "string"}}
    for settings in (registry.settings, in_context):
        write_project(work, {"trips": stream}, registry=settings)
        with work.open() as db:
            (*rows, unknown, unnamed), _ = classified(
                db, work, "trips", messages, form, headers=headers
            )
        assert [(row["total"], row["place.zone"]) for row in rows] == [
            (n, "a") for n in (1, 2, 3, 2)
        ]
        assert unknown.reason == "schema GUID 00000000...: the registry has no such schema"
        assert unnamed.reason.startswith("no schema id")


@pytest.mark.parametrize("failing", ["/subjects/place/versions/1", "trips-value/versions/2"])
def test_a_gateways_error_without_the_registrys_code_is_an_outage(work, registry, failing):
    """It must neither reject a message, nor hide the version that gives a field its value."""
    message = avro_writer(registry.settings, "amount", {})([], place={"zone": "a"}, amount=7)
    avro_writer(registry.settings, "total", {})([], place={"zone": "a"}, total=8)
    stream = {"format": "avro", "fields": {"at": "timestamp", "total": "int?"}}
    write_project(work, {"trips": stream}, registry={**registry.settings, "max.retries": 0})
    answer = registry.answer

    def gateway(method, url, *rest):
        if failing not in url:
            return answer(method, url, *rest)
        error = RegistryError(503, "")
        error.body = {"message": "Service Unavailable"}
        raise error

    with work.open() as db:
        registry.answer = gateway
        with pytest.raises(Unavailable, match="status 503"):
            classified(db, work, "trips", [message], "avro")
        registry.answer = answer
        [row], _ = classified(db, work, "trips", [message], "avro")
    assert row["total"] == 7


def test_message_indexes(work):
    cases = {
        b"\0body": (0,),
        b"\2\0body": (0,),
        b"\4\2\4body": (1, 2),
        b"\2\x80\1body": (64,),
        b"\2\1body": None,
        b"\4\2": None,
        b"\x7ebody": None,
        b"\2\x80\x80\x80\x80\1": None,
        b"": None,
    }
    batch, found = work.batch("any", [b"\0\0\0\0\7" + rest for rest in cases]), {}
    for name, rows, bodies in by_schema(batch, batch.rows["offset"].to_numpy(), indexed=True):
        found |= dict.fromkeys(rows.tolist(), name and name.indexes)
        assert not name or (name.id, set(bodies.to_pylist())) == (7, {b"body"})
    assert [found[row] for row in sorted(found)] == list(cases.values())
