"""A private value reaches no table, file, log, page or span, wherever a message carries it."""

import json
import random
import textwrap
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError
from tallystream.compiler.compile import compile_project
from tallystream.compiler.copies import readable_names
from tallystream.errors import ProjectError
from tallystream.project.loader import parse_project
from tallystream.telemetry import otlp
from tallystream.web.app import create_app
from tests.ingest.traces import ADDRESS, AT, SECRET, files_that_show, shows, tables_that_show

PROJECT = """
    streams:
      s:
        topic: events
        dead_letters: rejected
        skips: {by: kind, expected: []}
        fields:
          at: timestamp
          kind: string
          item: int
          order.id: int?
          email: {type: string, private: true}
          born: {type: "date?", private: true}
          age: {type: "int?", private: true}
          tags: {type: "array(string)?", private: true}
          profile: {type: "object?", private: true}
          sender: {type: "string?", header: from, private: true}
          user: {type: "string?", key: true, private: true}
      second: {topic: events, extra_keys: reject, fields: {at: timestamp, email: string}}
      letters: {topic: rejected, fields: {at: timestamp, id: "string?"}}
    dimensions:
      items: {key: id, file: items.csv, fields: {id: int}}
      latest: {key: id, stream: letters}
    facts:
      f:
        time: at
        from:
          s:
            where: kind = 'view'
            lookups: {items: {key: item}}
            columns: {at: at, derived: DERIVED}
      g:
        time: at
        from: {second: {columns: {at: at, size: length(email)}}}
"""
ARGUMENTS = ("{}", "{}, 'a'", "'a', {}", "[{}], 'a'", "{}, ['a']", "x -> x != '', [{}]")


def project(derived="length(email)"):
    return textwrap.dedent(PROJECT).replace("DERIVED", json.dumps(derived))


def refusal(text, engine):
    with pytest.raises(ProjectError) as refused:
        compile_project(parse_project(text, Path("tallystream.yaml")), engine)
    return str(refused.value)


@pytest.fixture
def engine():
    with Engine() as own:
        yield own


def allowed_calls():
    """A call of each of the engine's functions that may be stored, and the names of the others."""
    calls, refused = [], []
    with Engine() as engine:
        for row in engine.rows("""
            SELECT name FROM system.functions
            WHERE deterministic AND NOT is_aggregate ORDER BY name"""):
            email = {"children": [{"type": "Identifier", "name": "email"}]}
            if readable_names({"type": "Function", "name": row["name"], "arguments": email}):
                refused.append(row["name"])
                continue
            for arguments in ARGUMENTS:
                call = f"{row['name']}({arguments})"
                try:
                    engine.execute(f"SELECT {call.format(f'materialize({ADDRESS!r})')}")
                except EngineError:
                    continue
                calls.append(call.format("email"))
                break
    return calls, refused


def messages(generator):
    good = {"at": AT, "kind": "view", "item": 1, "email": ADDRESS}
    changes = [
        *({}, {"item": 2}, {"kind": "other"}, {"at": ADDRESS}, {"item": ADDRESS}),
        *({"born": ADDRESS}, {"tags": [ADDRESS]}, {"email": [ADDRESS]}, {"order": ADDRESS}),
        *({ADDRESS: 1}, {"other": ADDRESS}, {"order": {ADDRESS: 1}}, {"profile": {ADDRESS: 1}}),
    ]
    texts = [json.dumps(good | change) for change in changes]
    texts += [
        json.dumps(good | a | b) for a, b in (generator.sample(changes, 2) for _ in range(30))
    ]
    broken = [text[: generator.randrange(len(text))] + ADDRESS for text in texts]
    repeated = f'{{"{ADDRESS}": 1, "{ADDRESS}": 2}}'
    second = [json.dumps({"at": AT, "email": ADDRESS} | more) for more in ({}, {ADDRESS: 1})]
    return [*texts, *broken, *second, repeated, ADDRESS, b"\xff" + ADDRESS.encode(), None]


def test_a_marker_in_every_place_and_through_every_function_leaves_no_trace(
    work, capfd, monkeypatch
):
    calls, refused = allowed_calls()
    assert len(calls) > 100 and len(refused) > 1000
    text = project(f"toValidUTF8(toString(({', '.join(calls)})))")
    # There is no broker to take dead letters.
    work.write(text.replace("dead_letters: rejected", "").replace("rejected", "events"))
    work.write("id\n1\n", "items.csv")
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(otlp, "provider", lambda: provider)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "unused")
    sent, marker = messages(random.Random(11)), ADDRESS.encode()
    headers = [[("from", marker), (ADDRESS, marker), ("traceparent", marker)]] * len(sent)

    with work.open() as db:
        reports = [work.feed(db, s, sent, key=marker, headers=headers) for s in db.plans]
        assert all([reports[0].accepted, reports[0].skipped, reports[0].parked])
        assert reports[1].accepted and all(report.rejected for report in reports)
        assert tables_that_show(db) == set()
        client = TestClient(create_app(lambda: db, list, None), base_url="http://localhost")
        causes = db.store.rows("SELECT DISTINCT stream, class, field FROM _rejects")
        pages = [client.get("/api/v1/health/messages", params=cause) for cause in causes]
        pages += map(client.get, ["/api/v1/health", "/api/v1/health/rejects", "/metrics"])
        assert {page.status_code for page in pages} == {200}
    assert "Keys arrive in order that no field declares" in pages[-2].text

    table = work.folder.parent / "upload.csv"
    table.write_text(f"at,{ADDRESS}\n{AT},1\n")
    said = [work.cli("load", "s", table, check=False), work.cli("rejects")]
    assert "no column for 'kind'" in said[0].err
    recorded = [span.to_json() for span in spans.get_finished_spans()]
    assert recorded
    assert not shows([said, [page.text for page in pages], recorded, capfd.readouterr()])
    assert files_that_show(work.folder) == []


def test_whatever_keeps_a_private_value_readable_is_refused(engine):
    copies = [
        *("toValidUTF8(email)", "base58Encode(email)", "encodeURLComponent(email)", "age + 0"),
        *("arrayMap(x -> email, [1])", "arrayMap(x -> lower(x), tags)", "tags[1]", "_key"),
        *("arrayFilter(x -> x != '', tags)", "arrayStringConcat(tags)", "intHash64(age)"),
        *("JSONExtractString(profile, 'a')", "JSONExtractKeys(assumeNotNull(profile))"),
        *("splitByChar('@', email)[1]", "extract(email, '@x|(.*)')", "format('{}', sender)"),
        *("dateDiff('day', born, at)", "round(age)", "transform(email, ['a'], ['b'])"),
        "concat(domain(email), if(item = 1, user, ''))",
    ]
    texts = [project(copy) for copy in copies]
    texts.append(project().replace("key: item", "key: toValidUTF8(email)"))
    texts.append(project().replace("where:", "key: [toValidUTF8(email)]\n        where:"))
    texts.append(project().replace("size: length(email)", "size: email"))
    for text in texts:
        assert "would store the private field" in refusal(text, engine)


def test_what_hides_a_private_value_can_be_stored(engine):
    derived = [
        *("splitByChar('@', lower(email))[2]", "extract(email, '@(.*)$')", "domain(email)"),
        *("hex(SHA256(email))", "arrayMap(x -> length(x), tags)", "arrayMap(email -> email, [1])"),
        *("CASE WHEN age < 18 THEN 'minor' ELSE 'adult' END", "transform(age, [1], ['a'], 'b')"),
        *("toYear(born)", "age('year', born, at)", "round(age, -1)", "JSONHas(profile, 'a')"),
    ]
    text = project(f"toString(({', '.join(derived)}))")
    assert compile_project(parse_project(text, Path("tallystream.yaml")), engine).plans["s"].private


def test_a_field_that_would_become_a_column_and_holds_a_private_value_is_refused(engine):
    def shared(first, second, form="json"):
        return f"""
            streams:
              a: {{topic: t, format: {form}, fields: {{at: timestamp, {first}}}}}
              b: {{topic: t, format: {form}, fields: {{at: timestamp, {second}}}}}
            facts:
              f: {{time: at, from: b}}"""

    private = "{type: string, private: true}"
    for text in (
        shared(f"email: {private}", "email: string"),
        shared(f"email: {private}", "address: {type: string, path: [email]}"),
        shared(f"user.email: {private}", "user: object"),
        shared(f"email: {private}", "second_cell: string", "csv"),
        shared(f"id: {private[:-1]}, key: true}}", "user: {type: string, key: true}"),
    ):
        assert "which stream 'a' marks private" in refusal(text, engine)
    fed = project().replace('id: "string?"', 'id: "string?", email: string')
    assert "dimension latest would store the field 'email'" in refusal(fed, engine)
    own = project().replace("{id: int}", f"{{id: int, owner: object, owner.email: {private}}}")
    assert "holds the value of the private field 'owner.email'" in refusal(own, engine)


def test_keys_that_an_earlier_version_stored_are_hidden_and_then_deleted(work):
    work.write("streams: {s: {fields: {email: {type: string, private: true}}}}")
    with work.open() as db:
        db.store.execute(f"""
            INSERT INTO _keys (stream, path, first_seen, last_seen)
            SELECT 's', ['{SECRET}'], now(), now()""")
        assert not shows(work.status("s"))
        work.feed(db, "s", [{"email": ADDRESS}])
        assert tables_that_show(db) == set()
