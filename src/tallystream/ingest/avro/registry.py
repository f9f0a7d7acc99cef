"""Writer schemas from a schema registry."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import httpx2
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

from tallystream.errors import Unavailable
from tallystream.ingest.avro.schemas import BadSchema, Schema
from tallystream.project.model import Project

T = TypeVar("T")

UNKNOWN_SECONDS = 60
"""How long an id that the registry lacks is not asked for again."""
_NO_SUBJECT, _NO_SCHEMA = 40401, 40403


class Registry:
    def __init__(self, project: Project) -> None:
        settings = {"timeout": 10, "max.retries": 1, **project.registry}
        try:
            self._client = SchemaRegistryClient({k: v for k, v in settings.items() if v != ""})
        except (TypeError, ValueError, OSError) as error:
            # The client's message may quote the address, with its password.
            cause = str(error).replace(str(project.registry["url"]), "(the url)")
            raise project.error(("registry",), f"{cause}. Mend the setting.") from None
        self._known: dict[int, Schema] = {}
        self._unknown: dict[int, tuple[float, str]] = {}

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
        return self._known[schema_id]

    def latest(self, subject: str) -> Schema:
        found = self._ask(lambda: self._client.get_latest_version(subject), _NO_SUBJECT)
        return self._resolved(found.schema)

    def _resolved(self, found: Registered) -> Schema:
        if found.schema_type not in (None, "AVRO"):
            raise BadSchema("the schema is not Avro")
        references: dict[tuple[Any, Any], Any] = {}
        self._gather(found, references)
        return Schema(json.loads(found.schema_str or ""), list(references.values()))

    def _gather(self, found: Registered, references: dict[tuple[Any, Any], Any]) -> None:
        for reference in found.references or []:
            key: tuple[Any, Any] = reference.subject, reference.version
            if key not in references:
                # A version that was deleted still serves the schemas that refer to it.
                version = self._ask(partial(self._client.get_version, *key, True), None)
                self._gather(version.schema, references)
                references[key] = json.loads(version.schema.schema_str or "")

    def _ask(self, request: Callable[[], T], absent: int | None) -> T:
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code == absent:
                raise BadSchema("the registry has no such schema") from None
            refused = error.http_status_code in (401, 403)
            remedy = "its credentials" if refused else "`registry.url`"
            raise Unavailable(
                f"The schema registry answers with status {error.http_status_code}. Check {remedy}."
            ) from None
        except (httpx2.HTTPError, OAuthTokenError, ValueError) as error:
            raise Unavailable(f"The schema registry is away: {type(error).__name__}.") from None
