"""Writer schemas from a schema registry."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import httpx2
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

from tallystream.errors import Unavailable
from tallystream.formats.avro.schemas import BadSchema, Schema, schema_json
from tallystream.project.model import Project

T = TypeVar("T")

UNKNOWN_SECONDS = 60
"""How long an id that the registry lacks, or a subject's versions, are not asked for again."""
_NO_SUBJECT, _NO_SCHEMA = 40401, 40403


class _Forbidden(Unavailable):
    """The credentials are known, and do not allow this request."""


class Registry:
    def __init__(self, project: Project) -> None:
        settings = {"timeout": 10, "max.retries": 1, **project.registry}
        try:
            self._client = SchemaRegistryClient({k: v for k, v in settings.items() if v != ""})
        except (TypeError, ValueError, OSError) as error:
            # The client's message may quote the address, with its password.
            cause = str(error).replace(str(project.registry["url"]), "(the url)")
            raise project.error(("registry",), f"{cause}. Fix the setting.") from None
        self._known: dict[int, Schema] = {}
        self._unknown: dict[int, tuple[float, str]] = {}
        self._versions: dict[tuple[str, int], Schema | None] = {}
        self._subjects: dict[str, list[Schema] | None] = {}
        self._listed_at: dict[str, float] = {}

    def schema(self, schema_id: int) -> Schema:
        """Raises BadSchema only when the registry has answered, and has no Avro schema to give."""
        if schema_id in self._known:
            return self._known[schema_id]
        asked_at, cause = self._unknown.get(schema_id, (-UNKNOWN_SECONDS, ""))
        if time.monotonic() - asked_at < UNKNOWN_SECONDS:
            raise BadSchema(cause)
        try:
            found = self._ask(lambda: self._client.get_schema(schema_id), _NO_SCHEMA)
            self._known[schema_id] = self._resolved(found)
        except BadSchema as error:
            if len(self._unknown) > 10_000:
                self._unknown.clear()
            self._unknown[schema_id] = time.monotonic(), str(error)
            raise
        # The id may be that of a new version.
        self._listed_at.clear()
        return self._known[schema_id]

    def versions_around(self, writer: Schema, topic: str) -> list[Schema]:
        """The other versions of the writer's subject: earlier ones, then later, the nearest first.

        The subject is named by any of Confluent's three strategies. A schema that is in none, such
        as a file's, counts as older than all versions of the first subject that exists.
        """
        names = [writer.root.name] if writer.root.name else []
        first: list[Schema] = []
        forbidden = []
        for subject in (f"{topic}-value", *(f"{topic}-{name}" for name in names), *names):
            versions = self._subject(subject)
            if versions is None:
                forbidden.append(subject)
                continue
            first = first or versions
            for index, version in enumerate(versions):
                if (version.source, version.references) == (writer.source, writer.references):
                    return [*reversed(versions[:index]), *versions[index + 1 :]]
        if forbidden and not first:
            self._listed_at.clear()
            raise Unavailable(
                f"The schema registry refuses to list the subject {forbidden[0]}, whose aliases "
                "and defaults are needed. Let its credentials read the topic's subject, or give "
                "the stream a `schema` file.",
                "registry",
            )
        return first

    def _subject(self, subject: str) -> list[Schema] | None:
        """Its versions, the oldest first. None if the credentials may not read them."""
        if time.monotonic() - self._listed_at.get(subject, -UNKNOWN_SECONDS) >= UNKNOWN_SECONDS:
            try:
                self._subjects[subject] = self._listed(subject)
            except _Forbidden:
                self._subjects[subject] = None
            except Unavailable:
                # With no sign of a new version, an outage need not stop the stream.
                if subject not in self._listed_at:
                    raise
            self._listed_at[subject] = time.monotonic()
        return self._subjects[subject]

    def _listed(self, subject: str) -> list[Schema]:
        """Deleted versions too, since their messages are still on the topic."""
        numbers: list[int] = []
        with suppress(BadSchema):
            listing = partial(self._client.get_versions, subject, deleted=True)
            numbers = self._ask(listing, _NO_SUBJECT)
        return list(filter(None, (self._version(subject, number) for number in sorted(numbers))))

    def _version(self, subject: str, number: int) -> Schema | None:
        """None for one that is not an Avro schema."""
        if (subject, number) not in self._versions:
            found = self._ask(partial(self._client.get_version, subject, number, True), None)
            try:
                self._versions[subject, number] = self._resolved(found.schema)
            except BadSchema:
                self._versions[subject, number] = None
        return self._versions[subject, number]

    def latest(self, subject: str) -> Schema:
        found = self._ask(lambda: self._client.get_latest_version(subject), _NO_SUBJECT)
        return self._resolved(found.schema)

    def _resolved(self, found: Registered) -> Schema:
        if found.schema_type not in (None, "AVRO"):
            raise BadSchema("the schema is not Avro")
        references: dict[tuple[Any, Any], Any] = {}
        self._gather(found, references)
        return Schema(schema_json(found.schema_str or ""), list(references.values()))

    def _gather(self, found: Registered, references: dict[tuple[Any, Any], Any]) -> None:
        for reference in found.references or []:
            key: tuple[Any, Any] = reference.subject, reference.version
            if key not in references:
                # A version that was deleted still serves the schemas that refer to it.
                version = self._ask(partial(self._client.get_version, *key, True), None)
                self._gather(version.schema, references)
                references[key] = schema_json(version.schema.schema_str or "")

    def _ask(self, request: Callable[[], T], absent: int | None) -> T:
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code == absent:
                raise BadSchema("the registry has no such schema") from None
            refused = error.http_status_code in (401, 403)
            remedy = "its credentials" if refused else "`registry.url`"
            said = f"The schema registry answers with status {error.http_status_code}."
            kind = _Forbidden if error.http_status_code == 403 else Unavailable
            raise kind(f"{said} Check {remedy}.", "registry") from None
        except (httpx2.HTTPError, OAuthTokenError, ValueError) as error:
            cause = type(error).__name__
            raise Unavailable(f"The schema registry is unreachable: {cause}.", "registry") from None
