"""The API's replies, as the OpenAPI document describes them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tallystream.query.catalogue import Catalogue
from tallystream.query.model import Freshness, Grain


@dataclass(frozen=True)
class CatalogueReply(Catalogue):
    """What the caller may ask for. `tenant` is null for an operator."""

    tenant: str | None
    now: datetime


class Range(BaseModel):
    """The resolved range. `to` is exclusive, and null is an open side."""

    start: datetime | None = Field(alias="from")
    to: datetime | None


class Row(BaseModel):
    """Besides these, a row has one key for each `by` column."""

    model_config = ConfigDict(extra="allow")

    bucket: str = Field("", description="The bucket's start. Only with `grain`.")
    step: str = Field("", description="Only in a funnel.")
    cohort: str = Field("", description="The start of the cohort's bucket. Only in a cohort.")
    period: int = Field(0, description="The buckets since the cohort's. Only in a cohort.")
    value: Any = Field(description="A decimal is a string. The `avg` of no rows is null.")
    share: float | None = Field(None, description="Only with `share`.")
    median_seconds: float | None = Field(None, description="Only with `timing`.")


class CohortPeriod(BaseModel):
    cohort: str
    period: int


class PartialBucket(BaseModel):
    """A bucket that the range or a fact's `retention` cuts, or that has not ended."""

    bucket: str
    start: datetime = Field(alias="from")
    to: datetime
    running: bool


class Period(BaseModel):
    range: Range
    rows: list[Row]
    partial: list[PartialBucket] = Field([], description="Only in a series.")
    incomplete: list[CohortPeriod] = Field(
        [], description="Only in a cohort: the periods that are cut short, or have not ended."
    )


class _QueryDetails(BaseModel):
    grain: Grain | None
    timezone: str
    freshness: Freshness
    data_starts: datetime | None = Field(
        None, description="Only if the read reaches back beyond a fact's `retention`."
    )


class QueryReply(_QueryDetails, Period):
    name: str
    previous: Period | None = Field(None, description="Only with `compare`.")


class MetricsPeriod(BaseModel):
    range: Range
    rows: list[dict[str, Any]] = Field(
        description="`bucket` with a grain, the `by` columns, and each metric by its name."
    )
    partial: list[PartialBucket] = Field([], description="Only with `grain`.")


class MetricsReply(_QueryDetails, MetricsPeriod):
    name: str = Field(description="The metrics' names, joined by commas.")
    previous: MetricsPeriod | None = Field(None, description="Only with `compare`.")


class ValuesReply(BaseModel):
    values: list[Any] = Field(description="The most frequent first.")
