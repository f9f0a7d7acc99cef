"""The OTLP exporter, and the links from a batch to its producers' traces."""

from functools import cache
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

MOST_LINKS = 32
MOST_EXAMINED = 2048
"""How many of a batch's messages are searched for a `traceparent`."""


@cache
def provider() -> TracerProvider:
    """Ours alone, so that a program which imports us keeps its own. It flushes at exit."""
    ours = Resource.create(
        {"service.name": "tallystream", "service.version": version("tallystream")}
    )
    made = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
    made.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return made


def links(headers: pa.ChunkedArray) -> list[Link]:
    """Links from all over the batch. Sampled traces come first, as only they can be opened."""
    entries = pc.list_flatten(headers.take(_spread(len(headers), MOST_EXAMINED)))
    named = entries.filter(pc.equal(pc.struct_field(entries, "name"), "traceparent"))
    parents = pc.unique(pc.struct_field(named, "value").drop_null())
    sampled = pc.match_substring_regex(parents, "[13579bdf]$")
    chosen: list[bytes] = []
    for group in (parents.filter(sampled), parents.filter(pc.invert(sampled))):
        chosen += group.take(_spread(len(group), MOST_LINKS - len(chosen))).to_pylist()
    propagator = TraceContextTextMapPropagator()
    contexts = (
        get_current_span(propagator.extract({"traceparent": text.decode("latin-1")}))
        for text in chosen
    )
    return [Link(found) for each in contexts if (found := each.get_span_context()).is_valid]


def _spread(size: int, most: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, most), dtype=np.int64)
