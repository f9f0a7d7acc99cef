"""A store on a ClickHouse server, through its HTTP interface."""

import logging
import math
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from tallystream.clickhouse.base import BY_NAME, ONE_BLOCK, Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError, StoreUnavailable, engine_error
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.statements import SETTINGS, Settings
from tallystream.errors import Error, UsageError
from tallystream.project.model import StoreSettings

OLDEST_VERSION = (25, 8)
"""The oldest release that the tests have run on."""
CONNECT_SECONDS = 10

_LIMITS = ("read", "group_by", "sort", "result", "timeout", "set", "join", "transfer", "distinct")
PROFILE: Settings = {
    # A limit raises an error, and never cuts a result short.
    **{f"{limit}_overflow_mode": "throw" for limit in _LIMITS},
    "limit": 0,
    "offset": 0,
    "use_query_cache": 0,
    "enable_parallel_replicas": 0,
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "final": 0,
    "apply_deleted_mask": 1,
    "compatibility": "",
    "enable_analyzer": 1,
    "enable_positional_arguments": 1,
    "short_circuit_function_evaluation": "enable",
    "decimal_check_overflow": 1,
    "prefer_column_name_to_alias": 0,
    "aggregate_functions_null_for_empty": 0,
    "empty_result_for_aggregation_by_empty_set": 0,
    "group_by_use_nulls": 0,
    "join_default_strictness": "ALL",
    "cast_keep_nullable": 0,
    "data_type_default_nullable": 0,
    "output_format_arrow_date_as_uint16": 0,
    "output_format_arrow_low_cardinality_as_dictionary": 0,
}
"""The embedded engine's defaults, where a server's profile could change a result."""

CLOUD: Settings = {"select_sequential_consistency": 1}
"""In ClickHouse Cloud any replica may answer. This has it first learn of every confirmed insert."""

_DENIED = ("AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "UNKNOWN_USER", "WRONG_PASSWORD")

# The client logs a warning that says nothing, and then raises the error that we report.
logging.getLogger("clickhouse_connect").setLevel(logging.ERROR)


class ServerStore(Store):
    """Keeps no session, so any request may reach any server behind a load balancer."""

    def __init__(
        self, settings: StoreSettings, database: str, folder: Path = Path(), *, prepare: bool = True
    ) -> None:
        """Without `prepare`, the database is not created, and statements have to name it."""
        self.database = database
        url = urlsplit(settings.url or "")
        self.address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        """The URL without its credentials."""
        self._compress = settings.compress
        self._connection = settings, folder
        with self._errors():
            self._client = _client(settings, folder)
        try:
            self._check_version()
            known = self._client.server_settings
            self._settings = self._known({**PROFILE, **SETTINGS})
            if "cloud_mode" in known and known["cloud_mode"].value == "1":
                self._settings |= CLOUD
            if prepare:
                self._prepare()
                self._client.database = database
        except BaseException:
            self.close()
            raise

    @property
    def settings(self) -> Settings:
        """Those that every statement is sent with."""
        return self._settings

    def plain_rows(self, sql: str, settings: Settings | None = None) -> list[tuple[str, ...]]:
        """Rows as text, of a statement that is sent with only these settings."""
        with self._errors():
            text = self._client.raw_query(sql, settings=dict(settings or {})).decode()
        return [tuple(line.split("\t")) for line in text.splitlines()]

    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        sent = {**self._settings, "enable_http_compression": int(self._compress)}
        headers = {"X-ClickHouse-Format": output, "Accept-Encoding": "gzip"}
        # The client asks for `wait_end_of_query`, so a failure is never a short result.
        with self._errors():
            return self._client.raw_query(
                sql, settings={**sent, **self._known(settings or {})}, transport_settings=headers
            )

    def query(self, sql: str, settings: Settings | None = None) -> pa.Table:
        try:
            return super().query(sql, settings)
        except EngineError as error:
            if error.code != "UNKNOWN_TYPE" or "Arrow" not in str(error):
                raise
        # Before 26.4 a server writes no UUID or bare NULL to Arrow, so the local engine does.
        described = self.rows(f"DESCRIBE ({sql})")
        columns = ", ".join(f"{name(it['name'])} {it['type']}" for it in described)
        columns = columns.replace("(Nothing)", "(UInt8)")
        with self.engine() as engine:
            engine.set({k: v for k, v in (settings or {}).items() if k.startswith("output_format")})
            engine.execute(f"CREATE TEMPORARY TABLE result ({columns}) ENGINE = Memory")
            if data := self.fetch(sql, "Native", settings):
                engine.insert("INSERT INTO result", data, "Native")
            return engine.query("SELECT * FROM result SETTINGS max_threads = 1")

    def create(self, table: Table) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {name(table.name)} {self._definition(table)}")

    def _definition(self, table: Table, engine: str | None = None) -> str:
        return table.definition(engine, has_statistics=self._version >= (25, 10))

    def _known(self, settings: Settings) -> dict[str, str | int | float]:
        """A release that predates a setting always behaves as our value asks."""
        return {k: v for k, v in settings.items() if k in self._client.server_settings}

    def write_native(
        self, table: str, columns: Sequence[str], data: bytes, *, atomic: bool = False
    ) -> None:
        settings = {**self._settings, **BY_NAME, **(ONE_BLOCK if atomic else {})}
        request = f"INSERT INTO {name(table)} ({names(columns)}) FORMAT Native\n".encode() + data
        with self._errors():
            self._client.raw_insert(
                table=None,  # type: ignore[arg-type]
                insert_block=pa.compress(request, "zstd", True) if self._compress else request,
                compression="zstd" if self._compress else None,
                settings={**settings, "wait_end_of_query": 1},
            )

    def engine(self) -> Engine:
        return Engine()

    def is_silent(self, seconds: int) -> bool:
        settings, folder = self._connection
        impatient = settings.model_copy(update={"timeout": timedelta(seconds=seconds)})
        try:
            # A new client begins with a query. A server that hangs may still answer a ping.
            _client(impatient, folder).close()
        except (ClickHouseError, Error) as error:
            return "timed out" in str(error)
        return False

    def close(self) -> None:
        self._client.close()

    def _check_version(self) -> None:
        version = self._client.server_version or "0"
        self._version = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if self._version < OLDEST_VERSION:
            raise Error(
                f"The server at {self.address} runs ClickHouse {version}, and Tallystream needs "
                f"{'.'.join(map(str, OLDEST_VERSION))} or later. Upgrade the server."
            )

    def _prepare(self) -> None:
        self._create_database(self.database, "one server")

    def _create_database(self, database: str, spread: str, on_cluster: str = "") -> None:
        """Notes how rows are spread, since a key's versions would not meet if that changed."""
        ask = f"SELECT comment FROM system.databases WHERE name = {literal(database)}"
        comment = f"Tallystream on {spread}"
        if not (found := self.rows(ask)):
            # The server's default engine is Atomic, except in ClickHouse Cloud, which has its own.
            self.execute(
                f"CREATE DATABASE IF NOT EXISTS {name(database)} {on_cluster} "
                f"COMMENT {literal(comment)}"
            )
        elif (was := found[0]["comment"]).startswith("Tallystream on ") and was != comment:
            raise Error(
                f"The database {database} at {self.address} was made by {was}, and would now be "
                f"on {spread}. Put store.cluster and the shards back as they were, or name a "
                "new database with store.database."
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClickHouseError as error:
            raise _explained(error, self.address) from None


def _client(settings: StoreSettings, folder: Path) -> Client:
    url = urlsplit(settings.url or "")
    authorities, certificate, key = _tls_files(settings, folder)
    timeout = math.ceil(settings.timeout.total_seconds())
    return clickhouse_connect.get_client(
        interface=url.scheme,
        host=url.hostname,
        port=url.port or 0,
        username=settings.user or unquote(url.username or "default"),
        password=settings.password or unquote(url.password or ""),
        ca_cert=authorities,
        client_cert=certificate,
        client_cert_key=key,
        # With a password, a client certificate only secures the connection.
        tls_mode="strict" if settings.password or url.password else None,
        connect_timeout=min(CONNECT_SECONDS, timeout),
        send_receive_timeout=timeout,
        client_name="tallystream",
        compress=False,
        autogenerate_session_id=False,
    )


def _tls_files(settings: StoreSettings, folder: Path) -> list[str | None]:
    """Tries the files first, since the client would report a wrong one as a lost connection."""
    paths: list[str | None] = []
    for option in ("ca_file", "certificate_file", "key_file"):
        path = getattr(settings, option)
        if path and not (settings.url or "").startswith("https:"):
            raise UsageError(f"store.{option} is for TLS. Begin store.url with https://.")
        if path and not (folder / path).is_file():
            raise UsageError(f"store.{option} names {folder / path}, which is not a file.")
        paths.append(str(folder / path) if path else None)
    authorities, certificate, key = paths
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except OSError:
        raise UsageError(f"store.ca_file: cannot read PEM certificates in {authorities}.") from None
    try:
        if certificate or key:
            context.load_cert_chain(certificate or "", key, password="")
    except OSError:
        raise UsageError(
            "store.certificate_file and store.key_file must hold a PEM certificate and its key, "
            "with no passphrase."
        ) from None
    return paths


def _explained(error: ClickHouseError, address: str) -> EngineError:
    text = str(error).removesuffix(f" (for url {address})")
    if getattr(error, "code", None) is not None:
        found = engine_error(text)
        if found.code not in _DENIED:
            return found
        remedy = "Check the user and the password in store.url, or store.user and store.password."
        return EngineError(f"The server at {address} refused the login. {remedy}", found.code)
    if reason := re.search(r"certificate verify failed: ([^(]*)", text):
        return EngineError(
            f"The certificate of {address} is not trusted: {reason[1].strip(' .')}. Check the "
            "host's name, or name its authority's certificate in store.ca_file.",
            "CERTIFICATE",
        )
    if re.search(r"SSLError\(\d+, '\[SSL", text) and "EOF" not in text:
        remedy = "Check that this is its HTTPS port, and store.certificate_file if it asks for one."
        return EngineError(f"TLS with {address} failed. {remedy}", "CERTIFICATE")
    # A proxy or a load balancer answers with a bare status while the server is down.
    if isinstance(error, OperationalError) or re.search(r"HTTP status (408|5\d\d)", text):
        causes = re.search(r"(?<=\[Errno )[-\d]+\] ([\w ]+)|(timed out)|(HTTP status \d+)", text)
        cause = next(filter(None, causes.groups())) if causes else "the connection was lost"
        return StoreUnavailable(f"No answer from ClickHouse at {address}: {cause}.", "NO_ANSWER")
    if setting := re.fullmatch(r"Setting (\w+) is readonly", text):
        return EngineError(
            f"The server at {address} does not let this user set {setting[1]}, which exact "
            "results need. Give the user the writer's role from `tallystream store grants`.",
            "READONLY",
        )
    # The body is left out: a proxy's page may repeat the request's headers.
    remedy = "Check that store.url names its HTTP port, usually 8123 or 8443."
    said = text.partition(", server response")[0]
    return EngineError(f"{address} does not answer as ClickHouse does ({said}). {remedy}")
