"""Writer schemas from a schema registry."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Generic, Protocol, TypeVar
from uuid import UUID

import httpx2
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

from tallystream.errors import Unavailable
from tallystream.formats.schemas import BadSchema
from tallystream.project.model import Project


class Parsed(Protocol):
    """Two schemas are the same if these are equal."""

    source: Any
    references: list[Any]


T = TypeVar("T")
S = TypeVar("S", bound=Parsed)
References = list[tuple[str, str]]
"""The name and text of each schema that one needs, each after those that it needs itself."""
Context = Callable[[], str]
"""Gives what the subjects of a schema's context begin with, such as `:.eu:`. It asks only once."""

UNKNOWN_SECONDS = 60
"""How long an id that the registry lacks, or a subject's versions, are not asked for again."""
_NO_SUBJECT, _NO_SCHEMA = 40401, 40403
_TYPES = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON"}


class _Forbidden(Unavailable):
    """The credentials are known, and do not allow this request."""


class OtherFormat(BadSchema):
    """The schema is of another type than the stream's format."""

    def __init__(self, found: str, wanted: str) -> None:
        self.format = found.lower()
        remedy = f" but {_TYPES[found]}. Set `format: {self.format}`" if found in _TYPES else ""
        super().__init__(f"the schema is not {_TYPES[wanted]}{remedy}")


class Registry(ABC, Generic[S]):
    """The schemas of one topic's messages."""

    schema_type: str
    """As the registry names it."""
    form: str | None = None
    """The form in which it is asked to give a schema's text."""

    def __init__(self, project: Project, topic: str | None = None) -> None:
        settings = {"timeout": 10, "max.retries": 1, **project.registry}
        try:
            self._client = SchemaRegistryClient({k: v for k, v in settings.items() if v != ""})
        except (TypeError, ValueError, OSError) as error:
            # The client's message may quote the address, with its password.
            cause = str(error).replace(str(project.registry["url"]), "(the url)")
            raise project.error(("registry",), f"{cause}. Fix the setting.") from None
        self._topic = topic
        self._own_subject = f"{topic}-value" if topic else None
        self._known: dict[int | UUID, S] = {}
        self._unknown: dict[int | UUID, tuple[float, str]] = {}
        self._contexts: dict[S, Context] = {}
        self._versions: dict[tuple[str, int], S | None] = {}
        self._subjects: dict[str, list[S] | None] = {}
        self._listed_at: dict[str, float] = {}

    @abstractmethod
    def parse(self, text: str, references: References) -> S:
        """Raises BadSchema."""

    def schema(self, schema_id: int | UUID) -> S:
        """Raises BadSchema only when the registry has answered, and has no such schema to give."""
        if schema_id in self._known:
            return self._known[schema_id]
        asked_at, cause = self._unknown.get(schema_id, (-UNKNOWN_SECONDS, ""))
        if time.monotonic() - asked_at < UNKNOWN_SECONDS:
            raise BadSchema(cause)
        try:
            found = self._ask(partial(self._fetch, schema_id), _NO_SCHEMA)
            context = cache(lambda: self._ask(partial(self._context, schema_id, found)))
            schema = self._resolved(found, context)
        except BadSchema as error:
            if len(self._unknown) > 10_000:
                self._unknown.clear()
            self._unknown[schema_id] = time.monotonic(), str(error)
            raise
        self._known[schema_id], self._contexts[schema] = schema, context
        # The id may be that of a new version.
        self._listed_at.clear()
        return schema

    def _fetch(self, schema_id: int | UUID) -> Registered:
        if isinstance(schema_id, UUID):
            return self._client.get_schema_by_guid(str(schema_id), self.form)
        # Each context has its own ids, and the subject tells the registry which one is meant.
        try:
            return self._client.get_schema(schema_id, self._own_subject, self.form)
        except SchemaRegistryError as error:
            # The schema may be under a subject that is named after its record.
            if not self._own_subject or error.http_status_code not in (403, 404):
                raise
        return self._client.get_schema(schema_id, None, self.form)

    def _context(self, schema_id: int | UUID, found: Registered) -> str:
        if not self._own_subject:
            return ""
        try:
            if isinstance(schema_id, UUID):
                own = self._client.lookup_schema(self._own_subject, found, deleted=True)
                subjects = [own.subject or ""]
            else:
                subjects = self._client.get_subjects_by_schema_id(
                    schema_id, self._own_subject, deleted=True
                )
        except SchemaRegistryError as error:
            # A registry that has no contexts need not know these requests.
            if error.http_status_code not in (400, 403, 404, 405, 422, 501):
                raise
            return ""
        return min(map(_context_in, subjects), default="")

    def versions_around(self, writer: S, records: Sequence[str]) -> list[S]:
        """The other versions of the writer's subject: earlier ones, then later, the nearest first.

        The subject is named by any of Confluent's three strategies, after the topic and one of
        `records`. A schema that is in none, such as a file's, counts as older than all versions of
        the first subject that exists.
        """
        context = self._contexts[writer]() if writer in self._contexts else ""
        first: list[S] = []
        forbidden = []
        for name in (self._own_subject, *(f"{self._topic}-{name}" for name in records), *records):
            versions = self._subject(subject := f"{context}{name}")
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

    def _subject(self, subject: str) -> list[S] | None:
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

    def _listed(self, subject: str) -> list[S]:
        """Deleted versions too, since their messages are still on the topic."""
        numbers: list[int] = []
        with suppress(BadSchema):
            listing = partial(self._client.get_versions, subject, deleted=True)
            numbers = self._ask(listing, _NO_SUBJECT)
        return list(filter(None, (self._version(subject, number) for number in sorted(numbers))))

    def _version(self, subject: str, number: int) -> S | None:
        """None for one that is of another type, or cannot be used."""
        if (subject, number) not in self._versions:
            found = self._registered(subject, number)
            try:
                self._versions[subject, number] = self._resolved(
                    found, partial(_context_in, subject)
                )
            except BadSchema:
                self._versions[subject, number] = None
        return self._versions[subject, number]

    def _registered(self, subject: str, number: Any) -> Registered:
        # A version that was deleted still serves its messages, and the schemas that refer to it.
        request = partial(self._client.get_version, subject, number, True, self.form)
        return self._ask(request).schema

    def check_access(self) -> None:
        """Raises Unavailable unless it may list the topic's subject, which need not exist."""
        with suppress(BadSchema):
            self._ask(partial(self._client.get_versions, self._own_subject or ""), _NO_SUBJECT)

    def latest(self) -> S:
        """Of the subject that is named after the topic."""
        request = partial(self._client.get_latest_version, f"{self._topic}-value", self.form)
        found = self._ask(request, _NO_SUBJECT)
        return self._resolved(found.schema, partial(_context_in, found.subject or ""))

    def _resolved(self, found: Registered, context: Context) -> S:
        if (kind := found.schema_type or "AVRO") != self.schema_type:
            raise OtherFormat(kind, self.schema_type)
        references: dict[tuple[str, Any], tuple[str, str]] = {}
        self._gather(found, context, references)
        return self.parse(found.schema_str or "", list(references.values()))

    def _gather(
        self, found: Registered, context: Context, into: dict[tuple[str, Any], tuple[str, str]]
    ) -> None:
        for reference in found.references or []:
            # A subject that names no context is in that of the schema which refers to it.
            subject = reference.subject or ""
            subject = subject if _context_in(subject) else f"{context()}{subject}"
            if (key := (subject, reference.version)) not in into:
                referred = self._registered(*key)
                self._gather(referred, partial(_context_in, subject), into)
                into[key] = reference.name or "", referred.schema_str or ""

    def _ask(self, request: Callable[[], T], absent: int | None = None) -> T:
        """Raises BadSchema for the registry's error code `absent`, and otherwise Unavailable."""
        try:
            return request()
        except SchemaRegistryError as error:
            # An error from a gateway in front of the registry has no code.
            if absent is not None and error.error_code == absent:
                raise BadSchema("the registry has no such schema") from None
            refused = error.http_status_code in (401, 403)
            remedy = "its credentials" if refused else "`registry.url`"
            said = f"The schema registry answers with status {error.http_status_code}."
            kind = _Forbidden if error.http_status_code == 403 else Unavailable
            raise kind(f"{said} Check {remedy}.", "registry") from None
        except (httpx2.HTTPError, OAuthTokenError, ValueError) as error:
            cause = type(error).__name__
            raise Unavailable(f"The schema registry is unreachable: {cause}.", "registry") from None


def _context_in(subject: str) -> str:
    found = re.match(r":\.[^:]*:", subject)
    return found[0] if found else ""
