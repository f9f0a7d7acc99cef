"""The routes that read metrics, funnels and cohorts."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Path
from fastapi import Query as Parameter
from fastapi.responses import JSONResponse, Response

from tallystream.query.calendar import Calendar
from tallystream.query.catalogue import MAX_VALUES, catalogue, column_values
from tallystream.query.model import MAX_GROUPS, Grain, Query
from tallystream.query.run import run_query
from tallystream.rendering import as_csv, plain
from tallystream.web.deps import Caller, KnownParameters, LatestDatabase, LimitedRead
from tallystream.web.failures import FAILURES
from tallystream.web.replies import CatalogueReply, MetricsReply, QueryReply, ValuesReply

_MOMENT = "ISO 8601, `now`, `today`, `yesterday`, `tomorrow`, or a shift such as `today-7d`."


router = APIRouter(
    prefix="/api/v1",
    tags=["metrics"],
    dependencies=[KnownParameters, LimitedRead],
    responses=FAILURES,
)


@router.get("/catalogue", response_model=CatalogueReply, summary="List what can be queried")
def read_catalogue(latest: LatestDatabase, scope: Caller) -> Response:
    """With the columns that each can be grouped or filtered by, and the span of the data."""
    found = latest.read(lambda db: catalogue(db, scope))
    now = Calendar(found.timezone).local(datetime.now(UTC)).isoformat()
    return JSONResponse({**found.to_json(), "tenant": scope.tenant, "now": now})


def _options(
    *,
    grain: Annotated[Grain | None, Parameter(description="Makes a time series.")] = None,
    by: Annotated[list[str], Parameter(default_factory=list, description="Columns to group by.")],
    where: Annotated[
        list[str],
        Parameter(
            default_factory=list,
            description="`COLUMN=VALUE`, also with `!=`, `<`, `<=`, `>` or `>=`, or `COLUMN is "
            "[not] null`. All must hold, but a column may hold any of its `=` values.",
        ),
    ],
    start: Annotated[str | None, Parameter(alias="from", description=_MOMENT)] = None,
    to: Annotated[str | None, Parameter(description="The range's end, exclusive.")] = None,
    cumulative: Annotated[
        bool, Parameter(description="Running totals: within each day by hour, else over the range.")
    ] = False,
    top: Annotated[
        int | None,
        Parameter(ge=1, le=MAX_GROUPS, description="Keeps the highest groups of the whole range."),
    ] = None,
    compare: Annotated[bool, Parameter(description="Adds the period before the range.")] = False,
    share: Annotated[
        bool, Parameter(description="Adds the share of a funnel's first step, or of a cohort.")
    ] = False,
    timing: Annotated[
        bool, Parameter(description="Adds the median seconds between a funnel's steps.")
    ] = False,
) -> Callable[[str | list[str]], Query]:
    return partial(
        Query.parse,
        grain=grain,
        by=by,
        where=where,
        start=_with_plus(start),
        end=_with_plus(to),
        cumulative=cumulative,
        top=top,
        compare=compare,
        share=share,
        timing=timing,
    )


Options = Annotated[Callable[[str | list[str]], Query], Depends(_options)]


@router.get(
    "/query/{name}",
    response_model=QueryReply,
    responses={200: {"content": {"text/csv": {}}}},
    summary="Read a metric, a funnel or a cohort",
)
def read_query(
    latest: LatestDatabase,
    scope: Caller,
    name: Annotated[str, Path(description="A metric, a funnel or a cohort.")],
    options: Options,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """The same rows as `tallystream query`. With no range, it covers all data."""
    return _answer(latest, scope, options(name), format)


@router.get(
    "/query",
    response_model=MetricsReply,
    responses={200: {"content": {"text/csv": {}}}},
    summary="Read several metrics",
)
def read_metrics(
    latest: LatestDatabase,
    scope: Caller,
    metric: Annotated[list[str], Parameter(description="The first one ranks the groups.")],
    options: Options,
    *,
    separately: Annotated[
        bool,
        Parameter(
            description="Lets each metric see its own state of the store, which is faster while "
            "batches are written. It has no effect if one of them is a formula."
        ),
    ] = False,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """A column for each metric, by its name, all from one state of the store."""
    return _answer(latest, scope, replace(options(metric), separately=separately), format)


def _answer(latest: LatestDatabase, scope: Caller, query: Query, format: str) -> Response:
    result = latest.read(lambda db: run_query(db, query, scope))
    if format == "json":
        return JSONResponse(result.to_json())
    flat, file = result.flattened(), quote("-".join(query.names), "")
    attachment = {"Content-Disposition": f"attachment; filename*=UTF-8''{file}.csv"}
    return Response(as_csv(flat.rows, flat.columns), headers=attachment, media_type="text/csv")


@router.get("/values/{fact}", response_model=ValuesReply, summary="List a column's values")
def read_values(
    latest: LatestDatabase,
    scope: Caller,
    fact: Annotated[str, Path(description="A metric's `fact` in the catalogue.")],
    column: str,
    search: Annotated[str, Parameter(description="Text that the value holds, in any case.")] = "",
    limit: Annotated[int, Parameter(ge=1, le=MAX_VALUES)] = 100,
) -> Response:
    """What a filter can be set to."""
    values = latest.read(lambda db: column_values(db, fact, column, scope, search, limit))
    return JSONResponse({"values": plain(values)})


def _with_plus(moment: str | None) -> str | None:
    """In a URL, the bare `+` of an offset or a shift arrives as a space."""
    return moment and re.sub(r"(:\d\d(?:\.\d+)?|[a-z]) (?=\d)", r"\1+", moment)
