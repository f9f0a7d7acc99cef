"""The health page and its data, and the routes that probes and Prometheus call."""

from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Query as Parameter
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest

from tallystream.monitoring import health_page
from tallystream.monitoring.gauges import StoreGauges
from tallystream.rendering import plain
from tallystream.telemetry.metrics import REGISTRY
from tallystream.web.deps import (
    CurrentDatabase,
    KnownParameters,
    LimitedRead,
    OperatorOnly,
    Readiness,
    context_of,
)
from tallystream.web.failures import FAILURES, failure
from tallystream.web.pages import page

# They would double the series, and this text format has no use for them.
disable_created_metrics()  # type: ignore[no-untyped-call]

router = APIRouter(tags=["health"], responses=FAILURES)
_READS = [OperatorOnly, KnownParameters, LimitedRead]

Length = Annotated[health_page.Length, Parameter(description="How far back from now to look.")]
Stream = Annotated[str | None, Parameter(description="One stream. Default: all.")]


@router.get("/health", include_in_schema=False)
async def show_page() -> FileResponse:
    return page("health.html")


@router.get("/api/v1/health", dependencies=_READS, summary="Read the ledger and the six panels")
def read_health(db: CurrentDatabase, window: Length = "1h", stream: Stream = None) -> Response:
    return JSONResponse(plain(health_page.overview(db, window, stream)))


@router.get(
    "/api/v1/health/rejects", dependencies=_READS, summary="Count what is rejected and parked"
)
def read_rejects(db: CurrentDatabase, window: Length = "1h", stream: Stream = None) -> Response:
    """Rejects by class and field, parked messages by dimension, and drift from the contract."""
    return JSONResponse(plain(health_page.rejected_and_parked(db, window, stream)))


@router.get("/api/v1/health/messages", dependencies=_READS, summary="Read the newest rejects")
def read_messages(
    db: CurrentDatabase,
    stream: str,
    kind: Annotated[str, Parameter(alias="class")],
    field: Annotated[str, Parameter(description="The field or rule at fault, if any.")] = "",
) -> Response:
    return JSONResponse(plain({"rows": health_page.rejected_messages(db, stream, kind, field)}))


@router.get("/healthz", summary="Say that the process is alive")
async def alive() -> Response:
    return JSONResponse({"status": "alive"})


@router.get("/readyz", summary="Say whether the process can do its work")
def ready(reasons: Readiness) -> Response:
    # Anyone may ask, and the reasons name servers and topics.
    if reasons:
        return failure(503, "The process is not ready. Its log says why.")
    return JSONResponse({"status": "ready"})


@router.get(
    "/metrics",
    dependencies=[OperatorOnly],
    response_class=PlainTextResponse,
    responses={
        status: {**said, "content": {"application/json": {}}} for status, said in FAILURES.items()
    },
    summary="Give Prometheus its metrics",
)
def metrics(request: Request) -> Response:
    # Not CurrentDatabase, which would fail the whole scrape while the store is unreachable.
    gauges = StoreGauges(context_of(request).current)
    text = generate_latest(REGISTRY) + generate_latest(gauges)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
