"""A dimension that Postgres answers by batches of keys."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import psycopg
import structlog
from psycopg.conninfo import conninfo_to_dict

from tallystream.batch.model import JSON
from tallystream.compiler import lookups
from tallystream.dimensions.caches import DecodedCache
from tallystream.dimensions.postgres_errors import cause_of, is_outage, is_wrong_query
from tallystream.errors import Error, Unavailable, suggest

log = structlog.get_logger()

KEYS_PER_QUERY = 20_000
QUERY_MILLISECONDS = 60_000
"""The limit on a query, unless the server or the url sets a `statement_timeout`."""
_LOGGED_CAUSES = 5
_CONNECTING = {
    "connect_timeout": 5,
    "application_name": "tallystream",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class PostgresCache(DecodedCache):
    _connection: psycopg.Connection[Any] | None = None
    _cleared_at = 0.0

    def clear(self) -> None:
        super().clear()
        self._failures: dict[str, str] = {}
        self._cleared_at = time.monotonic()

    def refresh(self) -> None:
        if time.monotonic() - self._cleared_at >= self.settings.refresh.total_seconds():
            self.clear()

    def fetch(self, keys: Sequence[str]) -> bool:
        numeric = self.layout.columns[self.layout.key].kind in ("int", "uint")
        wanted: list[Any] = [key for key in keys if "\0" not in key]
        if numeric:
            wanted = [int(key) for key in wanted if key.removeprefix("-").isdecimal()]
        for text in keys:
            self._failures.pop(text, None)
        rows = [
            row
            for first in range(0, len(wanted), KEYS_PER_QUERY)
            for row in self._ask(wanted[first : first + KEYS_PER_QUERY])
        ]
        self._log_failures(keys)
        key = self.stage_keys(keys)
        absent = f"keys WHERE isNotNull({key})"
        if rows:
            self._check_rows(rows)
        self.engine.execute(lookups.fill_cache(self.layout, key, None, absent))
        if rows:
            own = self.columns[self.layout.key]
            self.fill(
                f"{own} IN (SELECT {own} FROM dimension_rows GROUP BY ALL HAVING count() = 1)"
            )
        return bool(rows)

    def reach(self) -> None:
        self._query([])

    def check(self) -> list[str]:
        """Runs the query for no keys, to learn its columns. An outage is only a warning."""
        assert self.settings.postgres
        query = self.settings.postgres.query.strip().rstrip(";")
        if not self.settings.postgres.url.strip():
            log.warning("cannot check a dimension without its url", dimension=self.layout.name)
            return []
        try:
            with self._cursor() as cursor:
                cursor.execute(f"SELECT * FROM ({query}\n) AS found LIMIT 0", [[]])
                given = [column.name for column in cursor.description or ()]
        except psycopg.OperationalError:
            log.warning("cannot reach Postgres to check a dimension", dimension=self.layout.name)
            return []
        except psycopg.Error as error:
            raise self._query_error(error.diag.message_primary or str(error)) from None
        return self._check_columns(given)

    def _check_columns(self, given: list[str]) -> list[str]:
        """Raises if a required field has no column. Returns the optional ones that have none."""
        fields = self.db.project.dimension_fields(self.layout.name)
        absent = [
            name
            for name, field in fields.items()
            if not any(set(keys[:1]) <= set(given) for keys in field.all_keys(name))
        ]
        for name in absent:
            if not self.layout.columns[name].optional:
                at = ("dimensions", self.layout.name, "fields", name)
                raise self.db.project.error(
                    at, f"the query gives no column {name!r}. {suggest(name, given)}"
                )
        return absent

    def _check_rows(self, rows: list[bytes]) -> None:
        """A row that breaks the contract, or shares its key, counts as missing."""
        faults = self.decode(rows, JSON)
        for fault in set(faults.values()):
            if fault.reason == "missing":
                # Either the query lacks a column, or one row's JSON lacks a member.
                self._check_columns(list(json.loads(rows[0], parse_int=str)))
            self._warn(fault.field, fault.reason)
        key = self.columns[self.layout.key]
        if self.engine.rows(f"""
            SELECT 1 FROM dimension_rows WHERE _fault = 0 GROUP BY {key} HAVING count() > 1"""):
            self._warn(self.layout.key, "several rows have one key")

    def _warn(self, field: str, reason: str) -> None:
        dimension = self.layout.name
        log.warning("a dimension row is unusable", dimension=dimension, field=field, reason=reason)

    def failure(self, key: str) -> str | None:
        return self._failures.get(key)

    def _log_failures(self, keys: Sequence[str]) -> None:
        causes = Counter(filter(None, map(self.failure, keys)))
        for cause, count in causes.most_common(_LOGGED_CAUSES):
            log.warning(
                "the query fails for some keys, which count as missing",
                dimension=self.layout.name,
                cause=cause,
                keys=count,
                failed_keys=causes.total(),
            )

    def _ask(self, keys: list[Any]) -> list[bytes]:
        answer = self._query(keys)
        if isinstance(answer, list):
            return answer
        # An error that also comes with no keys is not caused by one.
        empty = self._query([])
        if not isinstance(empty, list) and str(empty) == str(answer):
            raise self._query_error(cause_of(answer, private=self._private))
        return self._query_good_keys(keys, answer)

    def _query_good_keys(self, keys: list[Any], answer: list[bytes] | psycopg.Error) -> list[bytes]:
        """Finds the keys that make the query fail, by halving, and returns the others' rows."""
        if isinstance(answer, list):
            return answer
        if is_wrong_query(answer):
            raise self._query_error(cause_of(answer, private=self._private))
        if len(keys) == 1:
            self._failures[str(keys[0])] = cause_of(answer, private=self._private)
            return []
        halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        return [row for half in halves for row in self._query_good_keys(half, self._query(half))]

    def _query(self, keys: list[Any]) -> list[bytes] | psycopg.Error:
        assert self.settings.postgres
        query = self.settings.postgres.query.strip().rstrip(";")
        was_open = self._connection is not None
        try:
            with self._cursor() as cursor:
                cursor.execute(f"SELECT row_to_json(found)::text FROM ({query}\n) AS found", [keys])
                return [text.encode() for (text,) in cursor.fetchall()]
        except psycopg.Error as error:
            if not is_outage(error):
                return error
            self.close()
            if was_open:
                return self._query(keys)
            cause = str(error).partition("\n")[0]
            said = f"Postgres is unreachable for {self.layout.name}: {cause}"
            raise Unavailable(said, "postgres") from None

    @cached_property
    def _private(self) -> bool:
        """Whether a key or a column can hold a private value."""
        return any(field.private for field in self.settings.fields.values()) or any(
            plan.private and any(self.layout.name in route.dimensions for route in plan.routes)
            for plan in self.db.plans.values()
        )

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.RawCursor[Any]]:
        """The timeout is set for one transaction, since PgBouncer may then change the session."""
        connection = self._connect()
        with connection.transaction(), psycopg.RawCursor(connection) as cursor:
            cursor.execute(f"""
                SELECT set_config('statement_timeout', '{QUERY_MILLISECONDS}', true)
                WHERE current_setting('statement_timeout') = '0'""")
            yield cursor

    def _connect(self) -> psycopg.Connection[Any]:
        assert self.settings.postgres
        if self._connection is None:
            at = ("dimensions", self.layout.name, "postgres", "url")
            wrong = self.db.project.error(at, "expected postgresql://user:password@host/database.")
            if not self.settings.postgres.url.strip():
                raise wrong
            try:
                options: dict[str, Any] = conninfo_to_dict(self.settings.postgres.url)
            except psycopg.ProgrammingError:
                # libpq's message would quote the text, with its password.
                raise wrong from None
            # PgBouncer's transaction mode can refuse prepared statements.
            self._connection = psycopg.connect(
                autocommit=True, prepare_threshold=None, **{**_CONNECTING, **options}
            )
        return self._connection

    def _query_error(self, cause: str) -> Error:
        at = ("dimensions", self.layout.name, "postgres", "query")
        return self.db.project.error(at, f"the query fails: {cause}. Fix it.")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
