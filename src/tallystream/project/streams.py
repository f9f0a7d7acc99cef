"""The keys of a stream. The docstrings are the text of the reference page."""

# pydantic copies each default.
# ruff: noqa: RUF012

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator

from tallystream.project.sections import (
    Column,
    Duration,
    Expression,
    Name,
    Names,
    Packings,
    Section,
    Timezone,
    TypeName,
)

TOPIC_NAME = r"^[A-Za-z0-9._-]{1,249}$"


def _start(value: str) -> str:
    if value.lower() in ("earliest", "latest"):
        return value.lower()
    try:
        return datetime.fromisoformat(value).isoformat()
    except ValueError:
        raise ValueError(
            f"{value!r} is not a start. Write earliest, latest or a time such as 2026-03-01T00:00Z."
        ) from None


class Field(Section):
    """One value of a message. A bare type is short for `type`."""

    short_for = "type"
    type: TypeName
    """The type. A trailing `?` lets the value be null or absent."""
    unit: Literal["s", "ms", "us", "ns"] | None = None
    """Reads a timestamp from an epoch number of this unit."""
    pattern: str | None = None
    """An RE2 expression that the value's text must match."""
    path: Names | None = None
    """The keys that lead to the value. Default: the field's name, split at dots."""
    header: str | None = None
    """Takes the value from this Kafka header."""
    key: bool = False
    """Takes the value from the Kafka key."""
    private: bool = False
    """Expressions can read the value, but nothing stores or logs it."""
    aliases: Names = []
    """Earlier names, each in full, such as `payload.cost`. The first name that has a value is read,
    beginning with the field's own."""

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.unit and self.type.kind != "timestamp":
            raise ValueError(f"`unit` is for timestamps, not {self.type}. Remove it.")
        if self.pattern and self.type.kind in ("array", "object"):
            raise ValueError(f"`pattern` is for single values, not {self.type}. Remove it.")
        if bool(self.path) + bool(self.header) + self.key > 1:
            raise ValueError("a field has one origin. Keep one of `path`, `header` and `key`.")
        if (self.header or self.key) and self.type.kind in ("array", "object"):
            raise ValueError(f"a header or key is text, not {self.type}. Declare it as string.")
        if self.aliases and self.key:
            raise ValueError("the Kafka key has no name, and so no `aliases`. Remove them.")
        if not all(alias and (self.header or all(alias.split("."))) for alias in self.aliases):
            raise ValueError("an alias, or a part of it between dots, is empty. Write a name.")
        return self

    def keys(self, name: str) -> tuple[str, ...]:
        """The keys that lead to the value in the body; none for a header or the Kafka key."""
        return () if self.header or self.key else tuple(self.path or name.split("."))

    def under_aliases(self) -> list[Self]:
        """The field as it would be declared for each of its aliases alone."""
        places = ({"header": a} if self.header else {"path": a.split(".")} for a in self.aliases)
        return [self.model_copy(update={**place, "aliases": []}) for place in places]

    def all_keys(self, name: str) -> list[tuple[str, ...]]:
        """`keys`, and then the same for each alias."""
        return list(dict.fromkeys(field.keys(name) for field in (self, *self.under_aliases())))


class Check(Section):
    """A named rule. A bare expression is short for `test`."""

    short_for = "test"
    test: Expression
    """The message fails when this is false. NULL passes."""
    otherwise: Literal["reject", "warn"] = pydantic.Field("reject", alias="else")
    """Whether a failure rejects the message, or only logs a warning."""


class Batch(Section):
    """A batch is written when it reaches any of these bounds."""

    rows: int = pydantic.Field(250_000, ge=1, le=1_000_000)
    """Messages."""
    bytes: int = pydantic.Field(32 * 2**20, ge=1, le=2**30)
    """Bytes of message bodies."""
    interval: Duration = timedelta(seconds=1)
    """The wait since its first message."""


class Retention(Section):
    """How long message text is kept. The ledger is permanent. A fact has its own `retention`."""

    raw: Duration = timedelta(days=3)
    """Every delivery."""
    rejects: Duration = timedelta(days=30)
    """Rejected messages."""


class Csv(Section):
    """What a CSV file cannot always tell by itself."""

    delimiter: str | None = pydantic.Field(None, min_length=1, max_length=1)
    """The separator. Default: the one that splits the header into the stream's fields."""
    encoding: str = "utf-8-sig"
    """The encoding, by its Python name, such as `cp1252` or `utf-16`."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read a date such as `01/02/2026`."""
    decimal: Literal[".", ","] | None = None
    """How to read a number such as `1,234`: the sign before the fraction."""
    null: Names | None = None
    """The words that mean NULL in any column, text too, such as `[NULL, N/A]`. `[]` says none."""


class Skips(Section):
    """How skipped messages are counted. A bare field name is short for `by`."""

    short_for = "by"
    by: str
    """The field whose values the ledger counts skips by."""
    expected: Names | None = None
    """Values that are skipped quietly. When this is set, any other value logs a warning."""


def _sites(given: list[str]) -> list[str]:
    """As a browser writes them in `Origin`."""
    sites = []
    for site in given:
        found = re.fullmatch(r"(https?)://([\w.-]+|\[[\d:a-f]+\])(:\d+)?/?", site.lower())
        if found:
            scheme, host, port = found.groups("")
            default = ":443" if scheme == "https" else ":80"
            sites.append(f"{scheme}://{host.encode('idna').decode()}{port * (port != default)}")
        elif site == "*":
            sites.append(site)
        else:
            raise ValueError(
                f"{site!r} is not a site. Write one such as https://shop.example, with no path, "
                "or '*' for any."
            )
    return sites


class Http(Section):
    """How events are posted to a stream. A bare protocol is short for `protocol`."""

    short_for = "protocol"
    protocol: Literal["json", "segment"] = "json"
    """`segment` also serves the routes that Segment's SDKs post to."""
    origins: Annotated[Names, AfterValidator(_sites)] = []
    """The sites whose pages may post, such as `https://shop.example`. `'*'` is any site."""


def _true_or_false(value: object) -> object:
    sections: dict[str, object] = {"true": {}, "false": None}
    return sections.get(str(value).lower(), value)


class Stream(Section):
    """Messages with one contract, from a topic, over HTTP or from files."""

    topic: str | None = pydantic.Field(None, pattern=TOPIC_NAME)
    """The Kafka topic. Without it or `http`, the stream is fed by files alone."""
    http: Annotated[
        Http | None, BeforeValidator(_true_or_false, json_schema_input_type=Http | bool | None)
    ] = None
    """`true` takes events at `POST /api/v1/events/STREAM`. `segment` also takes Segment's calls."""
    group: str | None = None
    """The consumer group. Default: the stream's name and the store's id."""
    start: Annotated[str, AfterValidator(_start)] = "earliest"
    """Where a new store begins: `earliest`, `latest` or a time."""
    consume: Literal["always", "on_demand"] = "always"
    """With `on_demand`, only `run --drain STREAM` reads the topic."""
    format: Literal["json", "avro", "protobuf", "csv"] = "json"
    """The encoding of messages. A CSV message is one row, in the order of `fields`."""
    compression: Packings = []
    """Unpacks each message that its producer compressed in this way. Others stay as they are."""
    envelope: Literal["debezium"] | None = None
    """Reads each message as a change event. The fields are then the table's columns."""
    decimals: Literal["base64", "text"] | None = None
    """What a quoted decimal is in a change event with no schema. Default: told by its form."""
    avro_schema: str | None = pydantic.Field(None, alias="schema")
    """An Avro schema, a `.proto` file or a descriptor set, for messages with no registry id."""
    message: str | None = None
    """The Protobuf type of the messages, such as `city.Ride`, where the schema has several."""
    csv: Csv = Csv()
    """Options for CSV."""
    timezone: Timezone | None = None
    """The zone of times that have none. Default: the project's."""
    extra_keys: Literal["allow", "reject"] = "allow"
    """Whether a key that no field declares rejects the message."""
    ignore_keys: Names = []
    """Undeclared keys that drift does not report, each in full. `debug.*` is all that begin so."""
    coerce: bool = True
    """Accepts lossless spellings, such as `"5"` for an int."""
    fields: dict[Column, Field] = {}
    """The contract's fields. An Avro or Protobuf schema can give them instead."""
    checks: dict[Name, Check] = {}
    """Rules that every message must pass."""
    skips: Skips | None = None
    """Counts skipped messages by a field."""
    snapshot: str | None = None
    """The date field that names a snapshot, for the health page."""
    dead_letters: str | None = pydantic.Field(None, pattern=TOPIC_NAME)
    """A topic that gets the original of every reject."""
    batch: Batch = Batch()
    """The bounds of a batch."""
    retention: Retention = Retention()
    """How long message text is kept."""

    @pydantic.model_validator(mode="after")
    def _ignore_keys_needs_extra_keys(self) -> Self:
        if self.ignore_keys and self.extra_keys == "reject":
            raise ValueError(
                "`extra_keys: reject` rejects the keys in `ignore_keys` too. Declare each as a "
                "field of type `any?` instead."
            )
        return self

    def ignores(self, path: Sequence[str]) -> bool:
        """Whether `ignore_keys` names an undeclared key."""
        key = ".".join(path)
        starts = tuple(each[:-1] for each in self.ignore_keys if each.endswith("*"))
        return key in self.ignore_keys or f"{key}.".startswith(starts)
