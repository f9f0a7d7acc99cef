"""Lets other processes use the embedded store over a Unix socket, served by its owner.

The owner is the one process that has the store's folder open. A request and a reply are each two
frames: a JSON header, then bytes. The socket's path and the headers' keys are those of the release.
"""

import json
import secrets
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError, StoreOwnerExited, StoreUnavailable
from tallystream.clickhouse.statements import Settings
from tallystream.errors import Error, Unavailable

Header = dict[str, Any]

MAX_ADDRESS_BYTES = 100
"""A socket's path holds 107 bytes on Linux and 103 on macOS."""


@contextmanager
def share(store: Store) -> Iterator[None]:
    """Serves an embedded store to other processes. For a server store, it does nothing."""
    if not isinstance(store, EmbeddedStore):
        yield
        return
    store.exclusive = False
    path = _socket_path(store.folder)
    try:
        # Not every system checks a socket's own mode, so its folder keeps others out.
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        path.unlink(missing_ok=True)
        with _address(path) as address:
            server = _Server(address, store)
    except OSError as error:
        raise Error(f"Cannot share the store through {path}: {error.strerror}.") from None
    threading.Thread(target=server.serve_forever, args=[2], name="share", daemon=True).start()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        server.stop()


class SocketStore(Store):
    """The embedded store of another process.

    It never reconnects to a later owner, which has closed every open mark on the assumption that
    no process was writing.
    """

    def __init__(self, folder: Path, database: str) -> None:
        self.folder = folder.resolve()
        self.database = database
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        connection, self._handshake = self._connect()
        self._idle.put(connection)
        if self._handshake["database"] != database:
            self.close()
            raise Error(
                f"The store in {folder} is held for the project {self._handshake['database']!r}, "
                f"not {database!r}. Stop that process, or set another store.path."
            )

    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        request = {"call": "fetch", "sql": sql, "output": output, "settings": dict(settings or {})}
        return self._call(request)

    def write_native(
        self, table: str, columns: Sequence[str], data: bytes, *, atomic: bool = False
    ) -> None:
        request = {"table": table, "columns": list(columns), "atomic": atomic}
        self._call({"call": "write_native", **request}, data)

    def freeze(self) -> str:
        return self._call({"call": "freeze"}).decode()

    def engine(self) -> Engine:
        return Engine()

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _call(self, request: Header, data: bytes = b"") -> bytes:
        with self._connection() as connection:
            _send(connection, request, data)
            reply, result = _receive(connection)
        if "error" in reply:
            kind = StoreUnavailable if reply["passing"] else EngineError
            raise kind(reply["error"], reply["code"])
        return result

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            connection, handshake = self._idle.get_nowait(), self._handshake
        except Empty:
            connection, handshake = self._connect()
        try:
            if handshake != self._handshake:
                raise self._owner_exited()
            yield connection
        except BaseException as error:
            # A reply may still be on its way, and the next request would take it for its own.
            connection.close()
            if isinstance(error, EOFError | OSError):
                raise self._owner_exited() from None
            raise
        self._idle.put(connection)

    def _connect(self) -> tuple[Connection, Header]:
        try:
            with socket.socket(socket.AF_UNIX) as line, _address(_socket_path(self.folder)) as path:
                line.setblocking(True)
                line.connect(path)
                connection = Connection(line.detach())
            return connection, _receive(connection)[0]
        except PermissionError:
            raise Error(f"Another user's process holds the store in {self.folder}.") from None
        except (EOFError, OSError):
            raise self._owner_exited() from None

    def _owner_exited(self) -> StoreOwnerExited:
        return StoreOwnerExited(
            f"The process that held the store in {self.folder} has ended. Run this command again."
        )


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(self, address: str, store: EmbeddedStore) -> None:
        super().__init__(address, socketserver.BaseRequestHandler)
        self._store = store
        self._handshake = {"database": store.database, "holder": secrets.token_hex(8)}
        self._clients: set[socket.socket] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._clients.add(request)
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with (
            ExitStack() as on_disconnect,
            Connection(request.dup().detach()) as connection,
            suppress(EOFError, OSError),
        ):
            _send(connection, self._handshake)
            while True:
                _send(connection, *self._answer(*_receive(connection), on_disconnect))

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        request.close()

    def stop(self) -> None:
        """Disconnects, and returns when no client's statement is running."""
        # This wakes the thread that accepts, which would otherwise end at its next poll.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        for client in self._clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def _answer(
        self, request: Header, data: bytes, on_disconnect: ExitStack
    ) -> tuple[Header, bytes]:
        try:
            match request["call"]:
                case "fetch":
                    sql, output, settings = request["sql"], request["output"], request["settings"]
                    return {}, self._store.fetch(sql, output, settings)
                case "write_native":
                    self._store.write_native(
                        request["table"], request["columns"], data, atomic=request["atomic"]
                    )
                case "freeze":
                    frozen = self._store.freeze()
                    # The copy of a backup that was killed would pin old parts while we run.
                    on_disconnect.callback(self._store.drop_frozen, frozen)
                    return {}, frozen.encode()
                case _:
                    raise EngineError("Another version of Tallystream holds the store. Restart it.")
        except EngineError as error:
            retryable = isinstance(error, Unavailable)
            return {"error": str(error), "code": error.code, "passing": retryable}, b""
        return {}, b""


def _send(connection: Connection, header: Header, data: bytes = b"") -> None:
    connection.send_bytes(json.dumps(header).encode())
    connection.send_bytes(data)


def _receive(connection: Connection) -> tuple[Header, bytes]:
    return json.loads(connection.recv_bytes()), connection.recv_bytes()


def _socket_path(folder: Path) -> Path:
    return folder / "guests" / "socket"


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A name for a socket that is short enough to bind or connect to."""
    if len(bytes(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
        return
    # Not TMPDIR, which may be as long as the path itself.
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        link = Path(private, "link")
        link.symlink_to(path.parent)
        yield str(link / path.name)
