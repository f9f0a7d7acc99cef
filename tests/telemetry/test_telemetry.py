"""Counters keep their labels bounded, and spans reach an OTLP receiver."""

import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tallystream.batch.model import HEADERS
from tallystream.batch.report import Report
from tallystream.telemetry import otlp
from tallystream.telemetry.metrics import MOST_SKIP_LABELS, OTHER, REGISTRY, record_batch
from tallystream.telemetry.spans import span
from tests.health import clicks, write_project
from tests.services.kafka import Record


@pytest.fixture
def exports(monkeypatch):
    """What a receiver on loopback, which the environment names, has been sent."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield received
        otlp.provider().shutdown()
        otlp.provider.cache_clear()
        server.shutdown()


def spans(exports):
    return [each for export in exports for scope in export.scope_spans for each in scope.spans]


def parent(number, flags="01"):
    return f"00-{number:032x}-{number:016x}-{flags}".encode()


def linked(headers):
    return [link.context.trace_id for link in otlp.links(pa.chunked_array([headers], HEADERS))]


def test_a_drain_sends_spans_that_link_to_the_producers(work, kafka, exports):
    topic = kafka.topic()
    write_project(work, kafka, clicks=topic)
    sent = enumerate(clicks(3), 1)
    kafka.produce(topic, [Record(click, headers={"traceparent": parent(n)}) for n, click in sent])
    drain = work.spawn("run", "--drain", "clicks", env={"OTEL_SERVICE_NAME": "loader"})
    assert drain.wait(120) == 0, work.log()

    consumed = [each for each in spans(exports) if each.name == "consume"]
    attributes = {each.key: each.value.string_value for each in consumed[0].attributes}
    assert (attributes["messaging.system"], attributes["messaging.operation.type"]) == (
        "kafka",
        "process",
    )
    links = [link for each in consumed for link in each.links]
    assert sorted(int.from_bytes(link.trace_id) for link in links) == [1, 2, 3]
    parents = {each.span_id for each in consumed}
    children = {each.name for each in spans(exports) if each.parent_span_id in parents}
    assert children == {"lookup", "insert"}
    resource = {each.key: each.value.string_value for each in exports[0].resource.attributes}
    assert resource["service.name"] == "loader"


def test_a_failed_span_holds_no_text_of_the_error(exports):
    with pytest.raises(ValueError), span("insert", stream="clicks"):
        raise ValueError("a private value")
    otlp.provider().force_flush()
    (failed,) = spans(exports)
    assert failed.status.code == failed.status.STATUS_CODE_ERROR
    assert "ValueError" in str(failed)
    assert "private" not in str(failed)


def test_links_are_bounded_and_come_from_all_over_the_batch():
    traces = linked([[("other", b"x"), ("traceparent", parent(n))] for n in range(1, 20_001)])
    assert (len(set(traces)), traces[0], traces[-1]) == (otlp.MOST_LINKS, 1, 20_000)


def test_a_sampled_trace_is_linked_among_many_that_are_not():
    headers = [[("traceparent", parent(n, "01" if n == 77 else "00"))] for n in range(1, 1000)]
    assert 77 in linked(headers)


def test_bad_or_absent_trace_headers_link_nothing():
    values = [None, b"", b"\xff\xfe1", parent(0), parent(5)[:-1], parent(9), parent(9)]
    assert linked([None, [], *([("traceparent", value)] for value in values)]) == [9]
    assert linked([]) == linked([None]) == []


def test_without_an_endpoint_the_sdk_is_not_imported():
    script = """if True:
        import sys
        from tallystream.telemetry.spans import span
        with span("insert"):
            assert not [name for name in sys.modules if name.startswith("opentelemetry")]"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)


def test_producers_cannot_make_skip_labels_without_end():
    skips = Counter({"x" * 1000: 1, **{f"kind {number}": 2 for number in range(500)}})
    for _ in range(2):
        record_batch("unruly", Report(skipped=skips.total(), skips=skips), 0.1)
    counted = {
        sample.labels["label"]: sample.value
        for family in REGISTRY.collect()
        for sample in family.samples
        if sample.name == "tallystream_skips_total" and sample.labels["stream"] == "unruly"
    }
    assert len(counted) == MOST_SKIP_LABELS + 1
    assert counted["kind 0"] == 4
    assert counted[OTHER] == 2 * (1 + 2 * (500 - MOST_SKIP_LABELS))
