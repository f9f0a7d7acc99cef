"""`store check`: runs each check of a store, and removes the scratch database that it uses."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from tallystream.authoring.scratch import scratch_store
from tallystream.checks import recount, replicas
from tallystream.checks.engine import BEHAVIOURS
from tallystream.checks.privileges import missing_privileges
from tallystream.checks.results import Result, attempt
from tallystream.checks.settings import wrong_settings
from tallystream.clickhouse.base import ANY_SIZE, Store
from tallystream.clickhouse.cluster import local_database, on_cluster
from tallystream.clickhouse.connect import connect_server
from tallystream.clickhouse.grants import scratch_prefix
from tallystream.clickhouse.quoting import name
from tallystream.clickhouse.server import ServerStore
from tallystream.errors import Error
from tallystream.project.model import Project

ABANDONED_SECONDS = 3600
"""The age from which a scratch database is taken to be that of a check that was killed."""
_attempt = partial(attempt, "store")


def check_store(project: Project) -> Iterator[Result]:
    """Leaves the project's own database alone. It stops after a failure of access or connection."""
    with ExitStack() as held:
        try:
            if project.store.url:
                server = held.enter_context(closing(open_server(project)))
                yield Result("store", "The server answers, and is new enough")
                results = list(_check_access(server, project))
                yield from results
                if not all(result.passed for result in results):
                    return
                yield from _check_replicas(server, project)
                store = held.enter_context(_scratch_on_server(server, project))
            else:
                store = held.enter_context(scratch_store())
        except Error as error:
            yield Result("store", "The store can be opened", str(error))
            return
        for title, behaviour in BEHAVIOURS.items():
            yield _attempt(title, partial(behaviour, store))
        yield _attempt(
            "Duplicates, versions, deletes and settling give a recount's figures",
            partial(recount.differences, store, project.timezone),
        )


def open_server(project: Project) -> ServerStore:
    """A connection that creates no database, and is in none."""
    return ServerStore(project.store, project.database, project.folder, prepare=False)


def _check_access(server: ServerStore, project: Project) -> Iterator[Result]:
    cluster = project.store.cluster
    settings = partial(wrong_settings, server, on_cluster=bool(cluster))
    yield _attempt("Every setting is applied", settings)
    privileges = partial(missing_privileges, server, project.database, cluster)
    yield _attempt("The user has every privilege", privileges)


def _check_replicas(server: ServerStore, project: Project) -> Iterator[Result]:
    checks = {
        "Every replica has the tables": replicas.incomplete_replicas,
        "Every replica keeps up": replicas.lagging_replicas,
    }
    if cluster := project.store.cluster:
        for title, check in checks.items():
            yield _attempt(title, partial(check, server, cluster, project.database))


@contextmanager
def _scratch_on_server(server: ServerStore, project: Project) -> Iterator[Store]:
    prefix, cluster = scratch_prefix(project.database), project.store.cluster

    def drop(database: str) -> None:
        for each in (database, local_database(database)) if cluster else (database,):
            everywhere = on_cluster(cluster) if cluster else ""
            server.execute(f"DROP DATABASE IF EXISTS {name(each)} {everywhere} SYNC", ANY_SIZE)

    for row in server.rows("SELECT name FROM system.databases"):
        made = re.fullmatch(rf"{re.escape(prefix)}(\d{{10}})_[0-9a-f]{{8}}", row["name"])
        if made and time.time() - int(made[1]) > ABANDONED_SECONDS:
            drop(row["name"])
    scratch = f"{prefix}{int(time.time())}_{secrets.token_hex(4)}"
    try:
        with closing(connect_server(project.store, scratch, project.folder)) as store:
            yield store
    finally:
        drop(scratch)
