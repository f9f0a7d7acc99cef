"""The top level of `tallystream.yaml`. The docstrings are the text of the reference page."""

# pydantic copies each default.
# ruff: noqa: RUF012

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator

from tallystream.errors import ProjectError, UsageError, suggest
from tallystream.project.definition import without_defaults
from tallystream.project.embed import Embed
from tallystream.project.facts import (
    Cohort,
    Dimension,
    Fact,
    Funnel,
    Lookup,
    Metric,
    Parking,
    Postgres,
    Route,
)
from tallystream.project.privacy import private_fields
from tallystream.project.sections import Duration, Name, Section, Settings, Timezone
from tallystream.project.streams import Batch, Check, Csv, Field, Retention, Stream

__all__ = [
    "Batch",
    "Check",
    "Csv",
    "Dimension",
    "Fact",
    "Field",
    "Funnel",
    "Location",
    "Lookup",
    "Metric",
    "Parking",
    "Postgres",
    "Project",
    "Retention",
    "Route",
    "Settings",
    "StoreSettings",
    "Stream",
    "located_error",
    "server_url",
]

Location = tuple[str | int, ...]


def server_url(text: str) -> str:
    # The message leaves the text out, since it may hold a password.
    found = re.fullmatch(r"https?://(?:[^/?#\[\]]*@)?(?:[\w.-]+|\[[\d:a-f]+\])(?::(\d+))?/?", text)
    if text and not (found and text.isascii() and int(found[1] or 0) < 2**16):
        raise ValueError(
            "expected http://host:8123 or https://user:password@host:8443, with no path. Put a "
            "password that holds symbols in `store.password`, or percent-encode it."
        )
    return text


ServerUrl = Annotated[str, AfterValidator(server_url)]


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
    cohorts: dict[Name, Cohort] = {}
    """The cohorts, by name."""
    # Like the connections, it is no part of what a store records or compares.
    embed: Embed = pydantic.Field(Embed(), exclude=True)
    """Showing the dashboard inside another product."""

    _file: Path = pydantic.PrivateAttr(Path("tallystream.yaml"))
    _lines: dict[Location, int] = pydantic.PrivateAttr(default_factory=dict)
    _stored: bool = pydantic.PrivateAttr(False)
    """Read from a store. It must compile even if today's rules would refuse it in a file."""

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

    def streams_behind(self, fact_name: str) -> list[str]:
        """The streams that feed a fact, or a dimension that it looks up."""
        fact, streams = self.facts[fact_name], set[str | None]()
        for name, route in fact.routes.items():
            lookups = (fact.lookups | route.lookups).items()
            streams |= {self.dimensions[it.dimension or own].stream for own, it in lookups}
            streams.add(route.stream or name)
        return sorted(filter(None, streams))

    def is_private(self, stream: str) -> bool:
        """Whether its messages hold a private field, so that none of their text may be stored."""
        return bool(private_fields(self, stream))

    def dimension_fields(self, name: str) -> dict[str, Field]:
        dimension = self.dimensions[name]
        fields = self.streams[dimension.stream].fields if dimension.stream else dimension.fields
        return {name: field for name, field in fields.items() if not field.private}

    def definition(self) -> dict[str, Any]:
        """What decides the stored data, without connections and their secrets."""
        return without_defaults(self.model_dump(mode="json"))


def located_error(
    file: Path, lines: dict[Location, int], location: Location, message: str
) -> ProjectError:
    known = location
    while known and known not in lines:
        known = known[:-1]
    where = ".".join(str(part) for part in location)
    return ProjectError(f"{where}: {message}" if where else message, str(file), lines.get(known, 1))
