"""Runs the consumers and the upkeep together with the web server."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from tallystream.clickhouse.shared import share
from tallystream.runtime.reporting import reporting
from tallystream.runtime.service import Service, open_with_retries
from tallystream.web.server import serving
from tallystream.web.tokens import VARIABLE, read_secret

log = structlog.get_logger()


@contextmanager
def running(
    project: Path,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    consuming: bool = True,
    stop: threading.Event | None = None,
) -> Iterator[Service]:
    """Works in threads until the block ends or `stop` is set, then raises what failed, if any."""
    stop = stop or threading.Event()
    with ExitStack() as held:
        service = Service(open_with_retries(project, held, stop), consuming)
        held.enter_context(share(service.db.store))
        held.enter_context(reporting(lambda: service.db, service.roles))
        if service.db.project.embed.origins and not read_secret():
            log.warning("no site can embed the dashboard", fix=f"set {VARIABLE}")
        service.check_topics(stop)
        inbox = service.inbox if consuming else None
        service.url = held.enter_context(
            serving(lambda: service.db, host, port, service.reasons_not_ready, inbox)
        )
        service.ended = held.enter_context(ThreadPoolExecutor(1)).submit(service.work, stop)
        try:
            yield service
        finally:
            stop.set()
        service.ended.result()
