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
    value: Any = Field(description="A decimal is a string. The `avg` of no rows is null.")


class Period(BaseModel):
    range: Range
    rows: list[Row]


class QueryReply(Period):
    name: str
    grain: Grain | None
    timezone: str
    freshness: Freshness
    previous: Period | None = Field(None, description="Only with `compare`.")


class ValuesReply(BaseModel):
    values: list[Any] = Field(description="The most frequent first.")
