"""Serves the app from a thread."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from tallystream.errors import Error, UsageError
from tallystream.sources.http.posts import Inbox
from tallystream.storage.database import Database
from tallystream.web.app import create_app
from tallystream.web.guards import is_loopback
from tallystream.web.tokens import MAKE_SECRET, VARIABLE, read_secret

_SHUTDOWN_SECONDS = 5


class _Server(uvicorn.Server):
    """Wakes once a second, not ten times as uvicorn's own does, and still stops at once."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = threading.Event()

    async def main_loop(self) -> None:
        while not self.stop.is_set():
            # This keeps the Date header current.
            await self.on_tick(0)
            await asyncio.to_thread(self.stop.wait, 1)


@contextmanager
def serving(
    current: Callable[[], Database],
    host: str = "127.0.0.1",
    port: int = 0,
    ready: Callable[[], list[str]] = list,
    inbox: Callable[[str], Inbox] | None = None,
) -> Iterator[str]:
    """Gives the server's address. Port 0 is any free one; `ready` lists why it is not ready.

    `inbox` gives the place for a stream's posted events. Without it, they are refused.
    """
    secret = read_secret()
    if not secret and not is_loopback(host):
        raise UsageError(
            f"Anyone who can reach {host} could read every number. Serve on 127.0.0.1, or set "
            f"{VARIABLE} so that requests need a token: {MAKE_SECRET}"
        )
    config = uvicorn.Config(
        create_app(current, ready, secret, inbox),
        # A request's address can hold a token by mistake. The app logs its own failures.
        access_log=False,
        log_config=None,
        log_level="critical",
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    with _listen(host, port) as listener:
        url = _url(*listener.getsockname()[:2])
        thread = threading.Thread(target=server.run, args=([listener],), name="web")
        thread.start()
        try:
            yield url
        finally:
            server.stop.set()
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    """Connections queue from here on, so nobody need wait for the thread."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise Error(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another with --port."
        ) from None
    # Connections inherit this. Without it, each reply's body waits for its header's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(address: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
