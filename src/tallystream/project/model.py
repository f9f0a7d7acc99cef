"""Every key of `tallystream.yaml`. The docstrings are the text of the reference page."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator

from tallystream.errors import ProjectError, UsageError, suggest
from tallystream.project.types import Type, parse_duration, parse_timezone

Location = tuple[str | int, ...]
MEASURES = ("count", "sum", "unique", "avg", "min", "max")


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", text, re.ASCII):
        raise ValueError(
            f"{text!r} cannot be a name. Begin with a letter, and use up to 64 letters, digits, "
            "underscores and hyphens."
        )
    return text


def _column(text: str) -> str:
    if not text or text.startswith("_"):
        raise ValueError(
            f"{text!r} cannot be a name: those that begin with _ are Tallystream's. Choose "
            "another; a field can reach such a key with `path`."
        )
    return text


def _constant(value: object) -> object:
    if value is None:
        return "NULL"
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _measure(text: str) -> str:
    match = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)
    function = match[1].lower() if match else text
    argument = (match[2] or "").strip() if match else ""
    if function not in MEASURES:
        raise ValueError(f"{text!r} is not a measure. {suggest(function, MEASURES)}")
    if function == "count" and argument in ("", "*"):
        return "count"
    if function == "count":
        raise ValueError(
            "count takes no column. Write unique(COLUMN) for distinct values, or add "
            "`where: COLUMN IS NOT NULL`."
        )
    if not argument:
        raise ValueError(f"{function} needs a column. Write {function}(COLUMN).")
    return f"{function}({argument})"


def _start(value: str) -> str:
    if value.lower() in ("earliest", "latest"):
        return value.lower()
    try:
        return datetime.fromisoformat(value).isoformat()
    except ValueError:
        raise ValueError(
            f"{value!r} is not a start. Write earliest, latest or a time such as 2026-03-01T00:00Z."
        ) from None


def server_url(text: str) -> str:
    # The message leaves the text out, since it may hold a password.
    found = re.fullmatch(r"https?://(?:[^/?#\[\]]*@)?(?:[\w.-]+|\[[\d:a-f]+\])(?::(\d+))?/?", text)
    if text and not (found and text.isascii() and int(found[1] or 0) < 2**16):
        raise ValueError(
            "expected http://host:8123 or https://user:password@host:8443, with no path. Put a "
            "password that holds symbols in `store.password`, or percent-encode it."
        )
    return text


_TEXT = pydantic.WithJsonSchema({"type": "string"})
Name = Annotated[str, AfterValidator(_name)]
Column = Annotated[str, AfterValidator(_column)]
Expression = Annotated[
    str, BeforeValidator(_constant, json_schema_input_type=str | float | bool | None)
]
Expressions = Annotated[
    list[Expression], BeforeValidator(_listed, json_schema_input_type=str | list[Expression])
]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
TypeName = Annotated[
    Type, PlainValidator(lambda text: Type.parse(str(text))), PlainSerializer(str), _TEXT
]
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(lambda duration: f"{duration.total_seconds():.3f}s"),
    _TEXT,
]
ServerUrl = Annotated[str, AfterValidator(server_url)]
Timezone = Annotated[str, AfterValidator(parse_timezone)]
Settings = dict[str, str | bool | int | float]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, serialize_by_alias=True
    )
    short_for: ClassVar[str | None] = None
    """The key that a bare value in place of this section sets."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if value is None:
            return {}
        if isinstance(value, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in keys:
                    raise UnknownKey(key, keys)
        elif cls.short_for and isinstance(value, str | int | float | bool):
            return {cls.short_for: value}
        return value


class UnknownKey(ValueError):
    def __init__(self, key: str, valid: list[str]) -> None:
        super().__init__(f"{key!r} is not a key here. {suggest(key, valid)}")
        self.key = key


class Field(Section):
    """One value of a message. A bare type is short for `type`."""

    short_for = "type"
    type: TypeName
    """The type. A trailing `?` lets the value be null or absent."""
    unit: Literal["s", "ms", "us"] | None = None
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
        return self

    def keys(self, name: str) -> tuple[str, ...]:
        """The keys that lead to the value in the body; none for a header or the Kafka key."""
        return () if self.header or self.key else tuple(self.path or name.split("."))


class Check(Section):
    """A named rule. A bare expression is short for `test`."""

    short_for = "test"
    test: Expression
    """The message fails when this is false. NULL passes."""
    otherwise: Literal["reject", "warn"] = pydantic.Field("reject", alias="else")
    """Whether a failure rejects the message, or only logs a warning."""


class Batch(Section):
    """A batch is written when it reaches any of these bounds."""

    rows: int = pydantic.Field(100_000, ge=1, le=1_000_000)
    """Messages."""
    bytes: int = pydantic.Field(32 * 2**20, ge=1, le=2**30)
    """Bytes of message bodies."""
    interval: Duration = timedelta(seconds=1)
    """The wait since its first message."""


class Retention(Section):
    """How long message text is kept. Facts and the ledger are permanent."""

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


class Skips(Section):
    """How skipped messages are counted. A bare field name is short for `by`."""

    short_for = "by"
    by: str
    """The field whose values the ledger counts skips by."""
    expected: Names | None = None
    """Values that are skipped quietly. When this is set, any other value logs a warning."""


class Stream(Section):
    """Messages with one contract, from a topic or from files."""

    topic: str | None = pydantic.Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """The Kafka topic. Without it, the stream is fed by files alone."""
    group: str | None = None
    """The consumer group. Default: the stream's name and the store's id."""
    start: Annotated[str, AfterValidator(_start)] = "earliest"
    """Where a new store begins: `earliest`, `latest` or a time."""
    consume: Literal["always", "on_demand"] = "always"
    """With `on_demand`, only `run --drain STREAM` reads the topic."""
    format: Literal["json", "avro", "csv"] = "json"
    """The encoding of messages. A CSV message is one row, in the order of `fields`."""
    avro_schema: str | None = pydantic.Field(None, alias="schema")
    """An Avro schema file, for messages that carry no registry id."""
    csv: Csv = Csv()
    """Options for CSV."""
    timezone: Timezone | None = None
    """The zone of times that have none. Default: the project's."""
    extra_keys: Literal["allow", "reject"] = "allow"
    """Whether a key that no field declares rejects the message."""
    coerce: bool = True
    """Accepts lossless spellings, such as `"5"` for an int."""
    fields: dict[Column, Field] = {}
    """The contract's fields. An Avro schema can give them instead."""
    checks: dict[Name, Check] = {}
    """Rules that every message must pass."""
    skips: Skips | None = None
    """Counts skipped messages by a field."""
    snapshot: str | None = None
    """The date field that names a snapshot, for the health page."""
    dead_letters: str | None = pydantic.Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """A topic that gets the original of every reject."""
    batch: Batch = Batch()
    """The bounds of a batch."""
    retention: Retention = Retention()
    """How long message text is kept."""


class Postgres(Section):
    """A dimension's rows, fetched by batches of keys."""

    url: str = pydantic.Field(repr=False)
    """A libpq connection string."""
    query: str
    """A SELECT of the dimension's fields. `$1` is the array of keys: `WHERE id = ANY($1)`."""


class Parking(Section):
    """How long an event waits for a missing row. The wait doubles after each attempt."""

    attempts: int = pydantic.Field(20, ge=1, le=1_000_000)
    """Retries before the message is rejected as `dimension_gap`."""
    wait: Duration = timedelta(seconds=10)
    """The wait before the first retry."""
    longest_wait: Duration = timedelta(hours=1)
    """The bound on the wait."""


class Dimension(Section):
    """Rows that routes look up by key. It has one source: `file`, `stream` or `postgres`."""

    key: str
    """The field that identifies a row."""
    fields: dict[Column, Field] = {}
    """The columns. A stream brings its own."""
    file: str | None = None
    """A CSV or JSON file, relative to the project file. It is read again when it changes."""
    csv: Csv = Csv()
    """Options for a CSV file."""
    stream: str | None = None
    """A stream of rows. A tombstone deletes the row that its Kafka key names."""
    version: Names = []
    """For a stream, the fields whose highest value wins. On a tie, the latest message does."""
    postgres: Postgres | None = None
    """A Postgres query."""
    refresh: Duration = timedelta(minutes=5)
    """For Postgres, the greatest age of a cached row."""
    parking: Parking = Parking()
    """How long an event waits for a row of this dimension."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.file) + bool(self.stream) + bool(self.postgres) != 1:
            raise ValueError(
                "a dimension has one source. Give one of `file`, `stream`, `postgres`."
            )
        if bool(self.fields) == bool(self.stream):
            raise ValueError("give `fields` for a file or Postgres, and none for a stream.")
        if self.version and not self.stream:
            raise ValueError("`version` is for a dimension fed by a stream. Remove it.")
        return self


class Lookup(Section):
    """Joins one dimension row to a message. A bare expression is short for `key`."""

    short_for = "key"
    key: Expression
    """The key to look up. NULL looks up nothing, and gives NULL columns."""
    dimension: str | None = None
    """Default: the lookup's name."""
    missing: Literal["park", "keep"] = "park"
    """Without a row, the message waits for it, or goes on with NULL columns."""


class Route(Section):
    """One way from a stream into a fact."""

    stream: str | None = None
    """Default: the route's name."""
    enabled: bool = True
    """A route that is off takes no message."""
    where: Expression | None = None
    """The messages that the route takes."""
    fields: dict[Column, Field] = {}
    """Fields that bind only this route's messages."""
    checks: dict[Name, Check] = {}
    """Rules that bind only this route's messages."""
    lookups: dict[Name, Lookup] = {}
    """Dimension rows, which expressions read as `LOOKUP.COLUMN`."""
    columns: dict[Column, Expression] = {}
    """The fact's columns. Default: all public fields and looked-up columns, by their names."""
    key: Expressions = []
    """A key over the stream's fields that is compared within this route only."""


def _routes(value: object) -> object:
    if isinstance(value, str | list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in ([value] if isinstance(value, str) else value)}
    return value


class Fact(Section):
    """A table of events, each counted once."""

    time: str
    """The timestamp or date column that places a row."""
    routes: Annotated[
        dict[Name, Route],
        BeforeValidator(_routes, json_schema_input_type=str | list[str] | dict[str, Route | None]),
    ] = pydantic.Field(alias="from", min_length=1)
    """The routes. A stream's name is short for one route with the defaults."""
    key: Names = []
    """The columns that identify a row. Default: the message's position."""
    version: Names = []
    """The columns whose highest value wins, left to right. NULL is lowest."""
    fixed_time: bool = False
    """Promises that a key's time never changes, which buys rollups and the fast layout."""
    types: dict[str, TypeName] = {}
    """Lossless conversions of columns. A value that would change is `field_invalid`."""
    lookups: dict[Name, Lookup] = {}
    """Lookups for every route."""
    by: Names = []
    """The columns that rollups are kept by, and that the dashboard breaks down by."""
    tenant: str | None = None
    """The column that says whose row it is."""
    expose: Names | None = None
    """What a tenant may group, filter or list by. Default: `by`."""


class Metric(Section):
    """A number over a fact."""

    fact: str
    """The fact that is measured."""
    measure: Annotated[str, AfterValidator(_measure)] = "count"
    """`count`, or `sum`, `unique`, `avg`, `min` or `max` of an expression. NULL is left out."""
    where: Expression | None = None
    """The rows that count."""
    title: str | None = None
    """The name on the dashboard."""

    @property
    def function(self) -> str:
        return self.measure.partition("(")[0]

    @property
    def argument(self) -> str:
        return self.measure.partition("(")[2][:-1]


class Step(Section):
    """One stage of a funnel."""

    name: str
    """The stage's name."""
    fact: str
    """The fact whose rows fill it."""
    where: Expression | None = None
    """The rows that count."""


class Funnel(Section):
    """Stages side by side or, with an actor, in order."""

    steps: list[Step] = pydantic.Field(min_length=1, max_length=16)
    """The stages."""
    actor: str | None = None
    """The column whose values go through the steps in order."""
    within: Duration | None = None
    """The longest time from an actor's first step to the last. Default: no limit."""
    title: str | None = None
    """The name on the dashboard."""


class StoreSettings(Section):
    """Where the data lives."""

    url: ServerUrl | None = pydantic.Field(None, repr=False)
    """A ClickHouse server, as `https://user:password@host:8443`. Empty means embedded."""
    user: str | None = None
    """The server's user, in place of the one in `url`."""
    password: str | None = pydantic.Field(None, repr=False)
    """The password, in place of the one in `url`. It needs no escaping here."""
    database: Name | None = None
    """The database, if it is not to have the project's name."""
    cluster: str | None = None
    """The cluster to spread the tables over, by its name in `system.clusters`. Experimental."""
    ca_file: str | None = None
    """A PEM file of the authorities to trust, in place of the system's."""
    certificate_file: str | None = None
    """A PEM file with the client's certificate, for a server that asks for one."""
    key_file: str | None = None
    """The key of that certificate, if its file does not hold it."""
    timeout: Duration = timedelta(minutes=5)
    """How long the server may stay silent before a request counts as failed."""
    compress: bool = True
    """Whether rows are compressed on their way to and from the server."""
    path: str = ".tallystream"
    """The embedded store's folder, relative to the project file."""


class Project(Section):
    """The top level of `tallystream.yaml`."""

    name: Name = "tallystream"
    """Names the database."""
    timezone: Timezone = "UTC"
    """The zone of hour and day boundaries."""
    kafka: Settings = pydantic.Field({}, repr=False)
    """librdkafka's own keys, such as `bootstrap.servers` and those for SASL and TLS."""
    registry: Settings = pydantic.Field({}, repr=False)
    """The schema registry client's own keys, such as `url` and `basic.auth.user.info`."""
    store: StoreSettings = StoreSettings()
    """Where the data lives."""
    streams: dict[Name, Stream] = pydantic.Field(min_length=1)
    """The streams, by name."""
    dimensions: dict[Name, Dimension] = {}
    """The dimensions, by name."""
    facts: dict[Name, Fact] = {}
    """The facts, by name. Each has a SQL view of that name."""
    metrics: dict[Name, Metric] = {}
    """The metrics, by name."""
    funnels: dict[Name, Funnel] = {}
    """The funnels, by name."""

    _file: Path = pydantic.PrivateAttr(Path("tallystream.yaml"))
    _lines: dict[Location, int] = pydantic.PrivateAttr(default_factory=dict)

    @property
    def database(self) -> str:
        return self.store.database or self.name

    @property
    def folder(self) -> Path:
        return self._file.parent

    def error(self, location: Location, message: str) -> ProjectError:
        return located_error(self._file, self._lines, location, message)

    def stream(self, name: str) -> Stream:
        """The stream that a user named on the command line or in a request."""
        if name not in self.streams:
            raise UsageError(f"There is no stream {name!r}. {suggest(name, self.streams)}")
        return self.streams[name]

    def routes(self, stream: str) -> Iterator[tuple[str, str, Route]]:
        """The fact, name and settings of each route that reads a stream."""
        for fact_name, fact in self.facts.items():
            for name, route in fact.routes.items():
                if (route.stream or name) == stream:
                    yield fact_name, name, route

    def is_private(self, stream: str) -> bool:
        """Whether the stream has a private field, so that none of its text may be stored."""
        groups = [self.streams[stream].fields, *(route.fields for *_, route in self.routes(stream))]
        return any(field.private for fields in groups for field in fields.values())

    def dimension_fields(self, name: str) -> dict[str, Field]:
        dimension = self.dimensions[name]
        fields = self.streams[dimension.stream].fields if dimension.stream else dimension.fields
        return {name: field for name, field in fields.items() if not field.private}

    def definition(self) -> dict[str, Any]:
        """What decides the stored data, without connections and their secrets."""
        return self.model_dump(
            mode="json",
            exclude_defaults=True,
            exclude={
                "kafka": True,
                "registry": True,
                "store": True,
                "dimensions": {"__all__": {"postgres": {"url"}}},
            },
        )


def located_error(
    file: Path, lines: dict[Location, int], location: Location, message: str
) -> ProjectError:
    known = location
    while known and known not in lines:
        known = known[:-1]
    where = ".".join(str(part) for part in location)
    return ProjectError(f"{where}: {message}" if where else message, str(file), lines.get(known, 1))
