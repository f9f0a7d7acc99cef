"""The HTTP front's engine: runs one request's statement on chDB as a server would."""

import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import chdb

from tests.services.front_cluster import DISTRIBUTED, configure, on_one_server, shard_filters

NAME = r"""(?:`(?:\\.|[^`\\])*`|"(?:\\.|[^"\\])*"|\{[^}]*\}|\w+)"""
OPAQUE = r"""'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/"""
START = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*"
FLAGS = re.IGNORECASE | re.DOTALL

INSERT = re.compile(
    rf"{START}INSERT\s+INTO\s+(?:TABLE\s+)?(?P<table>{NAME}(?:\.{NAME})?)"
    rf"\s*(?:\((?P<columns>\s*{NAME}(?:\s*[,.]\s*{NAME})*\s*)\))?",
    FLAGS,
)
DATA_START = re.compile(
    rf"{OPAQUE}|(?P<values>\bVALUES\b)|\bFORMAT\s+(?P<format>\w+)[ \t]*\r?\n?".encode(), FLAGS
)
INPUT = re.compile(r"\binput\s*\(", FLAGS)
KEEPS_STATE = re.compile(rf"{START}(?:SET|USE|CREATE\s+(?:OR\s+REPLACE\s+)?TEMPORARY)\b", FLAGS)
DIVERTED = "_diverted"
BUILT_IN_DATABASES = "('system', 'information_schema', 'INFORMATION_SCHEMA', 'default')"


@dataclass
class Statement:
    sql: str
    data: bytes | None = None
    data_format: str | None = None
    database: str | None = None
    output_format: str = "TabSeparated"
    settings: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)
    # External data, as {table: (structure, format, bytes)}.
    tables: dict = field(default_factory=dict)
    session: str | None = None
    session_timeout: float = 60


def split_data(text):
    """Part the bytes of a request into SQL and, for an INSERT, its data and their format."""
    if INSERT.match(text[:65536].decode(errors="replace")):
        for found in DATA_START.finditer(text):
            if found["values"]:
                break
            if found["format"]:
                return text[: found.start()].decode(), text[found.end() :], found["format"].decode()
    return text.decode(), None, None


class Engine:
    """A connection serves requests that name the same settings, so none inherits another's.

    A session keeps its connection once it holds state: temporary tables, SET or USE.
    """

    def __init__(self, directory, port, **user):
        self._path = path = f"{directory}/data?config-file={configure(directory, port, **user)}"
        # chDB shuts down with its last connection, so this one stays open.
        self._anchor = chdb.connect(path)
        self._lock = threading.Lock()
        self._busy = set()
        self._sessions = {}
        self._idle = {}
        self._shard_filters = {}
        self._creating = threading.Lock()
        self.timezone, self.version = self._ask("SELECT arrayJoin([timezone(), version()])")

    def error(self, code, message):
        [name] = self._ask(f"SELECT errorCodeToName({int(code)})")
        return RuntimeError(f"Code: {code}. DB::Exception: {message}. ({name})")

    def run(self, statement, partly=False):
        """Return the output and a summary. With `partly`, an INSERT writes half of its rows."""
        if re.search(r";[\s;]*[^\s;]", re.sub(OPAQUE, " ", statement.sql, flags=FLAGS)):
            raise self.error(62, "Syntax error (Multi-statements are not allowed)")
        if "DROP PARTITION" in statement.sql and not hasattr(self._anchor, "send_insert"):
            # In an older chDB, an idle connection holds the parts that it last read.
            self._idle = {}
        settings = {**statement.settings, **self._shard_filters}
        # Every shard is this engine, which has no port.
        if "system.settings" not in statement.sql:
            settings.pop("prefer_localhost_replica", None)
        statement = replace(statement, sql=on_one_server(statement.sql), settings=settings)
        result = self._run(statement, partly)
        if "ENGINE = Distributed(" in statement.sql:
            with self._creating:
                self._shard_filters = shard_filters(self._ask(DISTRIBUTED))
        return result

    def _run(self, statement, partly):
        leaves_state = statement.tables or statement.parameters or KEEPS_STATE.match(statement.sql)
        if not (statement.session or partly or leaves_state or "readonly" in statement.settings):
            with self._pooled(statement) as connection:
                return _execute(connection, statement)
        with self._connection(statement) as connection:
            if statement.database:
                connection.query(f"USE {_name(statement.database)}")
            for table, (structure, data_format, data) in statement.tables.items():
                connection.query(f"CREATE TEMPORARY TABLE {_name(table)} ({structure})")
                _insert(connection, f"INSERT INTO {_name(table)}", data_format, data)
            _set(connection, statement.settings)
            return (_execute_half if partly else _execute)(connection, statement)

    def reset(self):
        with self._lock:
            self._sessions.clear()
            self._idle = {}
        self._shard_filters = {}
        listing = f"SELECT name FROM system.databases WHERE name NOT IN {BUILT_IN_DATABASES}"
        unchecked = "SYNC SETTINGS check_table_dependencies = 0"
        for database in self._ask(listing):
            self._ask(f"DROP DATABASE {_name(database)} {unchecked}")
        for dictionary in self._ask("SHOW DICTIONARIES FROM default"):
            self._ask(f"DROP DICTIONARY default.{_name(dictionary)} {unchecked}")
        for table in self._ask("SHOW TABLES FROM default"):
            self._ask(f"DROP TABLE IF EXISTS default.{_name(table)} {unchecked}")

    def _ask(self, sql):
        with chdb.connect(self._path) as connection:
            return _lines(connection, _runnable(connection, sql))

    def _connect(self):
        connection = chdb.connect(self._path)
        # chDB takes a bare expression for a query; a server does not.
        connection.query("SET implicit_select = 0")
        return connection

    @contextmanager
    def _pooled(self, statement):
        with self._lock:
            idle = self._idle.setdefault((statement.database, *statement.settings), [])
            connection, held = idle.pop() if idle else (None, {})
        if not connection:
            connection = self._connect()
            if statement.database:
                connection.query(f"USE {_name(statement.database)}")
        _set(connection, {k: v for k, v in statement.settings.items() if held.get(k) != v})
        yield connection
        idle.append((connection, statement.settings))

    @contextmanager
    def _connection(self, statement):
        session = statement.session
        with self._lock:
            if session in self._busy:
                raise self.error(373, f"Session {session} is locked by a concurrent client")
            now = time.monotonic()
            self._sessions = {key: kept for key, kept in self._sessions.items() if kept[1] > now}
            # `readonly` cannot be taken back, so such a request does without its session's state.
            stateful = session and statement.settings.get("readonly", "0") == "0"
            kept, _ = self._sessions.pop(session, (None, 0)) if stateful else (None, 0)
            if session:
                self._busy.add(session)
        try:
            connection = kept or self._connect()
            if kept or (stateful and KEEPS_STATE.match(statement.sql)):
                kept = connection
                with _restoring(connection, statement):
                    yield connection
            else:
                with connection:
                    yield connection
        finally:
            with self._lock:
                self._busy.discard(session)
                if kept:
                    self._sessions[session] = kept, time.monotonic() + statement.session_timeout


@contextmanager
def _restoring(connection, statement):
    """Take the request's own database, settings and tables off a connection that lives on."""
    [database] = _lines(connection, "SELECT currentDatabase()")
    values = _lines(connection, "SELECT name, value FROM system.settings WHERE changed")
    before = dict(line.split("\t", 1) for line in values)
    try:
        yield
    finally:
        for name in statement.settings:
            value = _text(before[name]) if name in before else "DEFAULT"
            # An unknown setting fails here as it did in the request.
            with suppress(RuntimeError):
                connection.query(f"SET {_name(name)} = {value}")
        for table in (*statement.tables, DIVERTED):
            connection.query(f"DROP TEMPORARY TABLE IF EXISTS {_name(table)}")
        if statement.database:
            connection.query(f"USE {_name(database)}")


def _runnable(connection, sql):
    """An older chDB never ends a DROP that waits for the files to be removed."""
    if hasattr(connection, "send_insert") or not sql.lstrip().startswith("DROP"):
        return sql
    connection.query("SET database_atomic_wait_for_drop_and_detach_synchronously = 0")
    return sql.replace(" SYNC", "")


def _execute(connection, statement):
    sql = _runnable(connection, statement.sql)
    if statement.data is None:
        result = connection.query(sql, statement.output_format, params=statement.parameters)
    elif INPUT.search(sql):
        # chDB cannot feed input(), so the same bytes are read from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(statement.data)
            file.flush()
            source = f"file({_text(file.name)}, {_text(statement.data_format)}, "
            result = connection.query(INPUT.sub(source, sql, 1), params=statement.parameters)
    else:
        _set(connection, {f"param_{name}": value for name, value in statement.parameters.items()})
        written = _insert(connection, sql, statement.data_format, statement.data)
        return b"", {"written_rows": written.rows_written, "written_bytes": written.bytes_written}
    return result.bytes(), {
        "read_rows": result.storage_rows_read(),
        "read_bytes": result.storage_bytes_read(),
        "written_rows": getattr(result, "rows_written", int)(),
        "written_bytes": getattr(result, "bytes_written", int)(),
    }


def _execute_half(connection, statement):
    """Divert the rows to a table of the same shape, which serves every form of INSERT."""
    head = INSERT.match(statement.sql)
    shape = f"ENGINE = Memory AS SELECT {head['columns'] or '*'} FROM {head['table']} LIMIT 0"
    connection.query(f"CREATE TEMPORARY TABLE {DIVERTED} {shape}", params=statement.parameters)
    diverted = f"INSERT INTO {DIVERTED} {statement.sql[head.end() :]}"
    _execute(connection, replace(statement, sql=diverted))
    [half] = _lines(connection, f"SELECT intDiv(count(), 2) FROM {DIVERTED}")
    sql = f"{head[0]} SELECT * FROM {DIVERTED} LIMIT {half}"
    return _execute(connection, replace(statement, sql=sql, data=None))


def _insert(connection, sql, data_format, data):
    if not hasattr(connection, "send_insert"):
        # An older chDB takes rows only from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            connection.query(f"{sql} FROM INFILE {_text(file.name)} FORMAT {data_format}")
        return SimpleNamespace(rows_written=0, bytes_written=0)
    with connection.send_insert(sql, data_format) as insert:
        insert.append(data)
        return insert.finish()


def _set(connection, settings):
    if settings:
        pairs = (f"{_name(name)} = {_text(value)}" for name, value in settings.items())
        connection.query(f"SET {', '.join(pairs)}")


def _lines(connection, sql):
    return connection.query(sql, "TabSeparatedRaw").bytes().decode().splitlines()


def _text(value):
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _name(value):
    return "`" + value.replace("\\", "\\\\").replace("`", "\\`") + "`"
