"""Builds Avro schemas, messages and container files for tests."""

import io
import json

import fastavro

from tallystream.batch.model import AVRO
from tallystream.ingest.classifier import Classifier

MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
AT = 1_772_368_200_000


def field(kind, **more):
    """A field with a default or aliases, for `record`."""
    return {"field": {"type": kind, **more}}


def record(name, /, **fields):
    listed = [
        {
            "name": key,
            **(kind["field"] if isinstance(kind, dict) and "field" in kind else {"type": kind}),
        }
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def enum(name, symbols, **more):
    return {"type": "enum", "name": name, "symbols": list(symbols), **more}


def array(items):
    return {"type": "array", "items": items}


def logical(base, kind, **more):
    return {"type": base, "logicalType": kind, **more}


def bare(schema, value):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, value)
    return written.getvalue()


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def container(schema, bodies, **metadata):
    """Written by hand, so that the schema and the metadata can be anything."""
    metadata = {"avro.schema": json.dumps(schema).encode(), **metadata}
    sync = bytes(range(16))
    header = b"Obj\x01" + bare({"type": "map", "values": "bytes"}, metadata) + sync
    return header + bare("long", len(bodies)) + bare("bytes", b"".join(bodies)) + sync


def judged(db, work, stream, messages):
    """The rows, and whether the engine decoded all of them."""
    names = [slot.name for slot in db.plans[stream].contract.slots]
    with Classifier(db, stream) as classifier:
        classified = classifier.classify(work.batch(stream, messages, encoding=AVRO))
        assert not classified.faults
        rows = classifier.engine.rows(
            f"SELECT * FROM ({classified.outputs[0].select}) ORDER BY _row"
        )
        in_bulk = {"name": "transcoded"} not in classifier.engine.rows("SHOW TEMPORARY TABLES")
    return [{name: row[f"_c{i}"] for i, name in enumerate(names)} for row in rows], in_bulk


def write_project(work, registry=None, **streams):
    """Each stream is Avro, has a topic of its name, and feeds a fact of its name."""
    settings = {
        "registry": registry.settings if registry else {},
        "streams": {name: {"topic": name, "format": "avro", **s} for name, s in streams.items()},
        "facts": {name: {"time": "at", "from": name} for name in streams},
    }
    work.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))
