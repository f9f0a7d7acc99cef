"""OpenTelemetry spans, sent by OTLP when the environment names an endpoint."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")

Attribute = str | bool | int | float


def tracing() -> bool:
    """Whether spans are sent, so that a batch's headers are wanted."""
    return any(map(os.environ.get, _ENDPOINTS))


def span(name: str, **attributes: Attribute) -> AbstractContextManager[None]:
    own = {f"tallystream.{key}": value for key, value in attributes.items()}
    return _recorded(name, None, own) if tracing() else nullcontext()


def consume_span(
    stream: str, topic: str, group: str, messages: int, headers: "pa.ChunkedArray"
) -> AbstractContextManager[None]:
    """Linked to a bounded number of the traces that the batch's `headers` name."""
    attributes: dict[str, Attribute] = {
        "tallystream.stream": stream,
        "tallystream.messages": messages,
        # OpenTelemetry's conventions for messaging, by which back ends recognise a consumer.
        "messaging.system": "kafka",
        "messaging.operation.name": "consume",
        "messaging.operation.type": "process",
        "messaging.destination.name": topic,
        "messaging.consumer.group.name": group,
        "messaging.batch.message_count": messages,
    }
    return _recorded("consume", headers, attributes) if tracing() else nullcontext()


@contextmanager
def _recorded(
    name: str, headers: "pa.ChunkedArray | None", attributes: dict[str, Attribute]
) -> Iterator[None]:
    # The SDK takes a while to import, and most commands do without it.
    from opentelemetry.trace import SpanKind, StatusCode

    from tallystream.telemetry.otlp import links, provider

    tracer = provider().get_tracer("tallystream")
    with tracer.start_as_current_span(
        name,
        kind=SpanKind.CONSUMER if name == "consume" else SpanKind.INTERNAL,
        attributes=attributes,
        links=() if headers is None else links(headers),
        # An exception's text may quote a private value.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(StatusCode.ERROR)
            raise
