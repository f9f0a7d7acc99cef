"""Fixtures for the services in tests/services, and a summary of what could not run."""

import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.services import need
from tests.services.http_front import Front, scratch_database
from tests.services.kafka import Cluster
from tests.services.postgres import Postgres, find_programs
from tests.services.registry import Registry
from tests.services.shared_broker import SharedBroker, broker_address

SHARED_BROKER = pytest.StashKey[SharedBroker]()

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config, items):
    """A long test runs with `--all`, or when it is asked for by its name or file."""
    if config.getoption("all") or config.args_source is pytest.Config.ArgsSource.ARGS:
        return

    def is_left_out(item):
        long = item.get_closest_marker("long")
        return long and not ("but" in long.kwargs and f"[{long.kwargs['but']}" in item.name)

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.stash[SHARED_BROKER] = SharedBroker()
        config.add_cleanup(config.stash[SHARED_BROKER].close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_broker"] = node.config.stash[SHARED_BROKER].url


def pytest_terminal_summary(terminalreporter, config):
    shared = config.stash.get(SHARED_BROKER, None)
    lines = []
    if not config.getoption("all") and config.args_source is not pytest.Config.ArgsSource.ARGS:
        lines.append("The tests marked `long`, which --all adds.")
    if shared and shared.why_mock:
        lines.append(f"librdkafka's mock cluster stood in for Kafka, because {shared.why_mock}.")
    skips = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    lines += [f"{count} skipped: {why.removeprefix('Skipped: ')}" for why, count in skips.items()]
    if lines:
        terminalreporter.section("not tested in this run", yellow=True)
        terminalreporter.write_line("\n".join(lines))


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """A Cluster that all tests share. To stop or restart a broker, start your own Broker."""
    worker = getattr(pytestconfig, "workerinput", None)
    url = worker["shared_broker"] if worker else pytestconfig.stash[SHARED_BROKER].url
    with Cluster(broker_address(url)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def real_kafka(kafka):
    need(kafka.real, "needs a real Kafka broker (install Java 17 and Maven)")
    return kafka


@pytest.fixture(scope="session")
def postgres_server():
    need(find_programs(), "needs a Postgres server (initdb was not found)")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """A running Postgres with no tables. The test may stop it."""
    yield postgres_server
    # Stopping cuts off clients that the test left open, whose locks would block the DROP.
    postgres_server.restart()
    postgres_server.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


@pytest.fixture
def registry():
    """An empty schema registry. Set its `auth` to make it ask for a password."""
    with Registry() as server:
        yield server


@pytest.fixture(scope="session")
def front_server():
    with Front() as server:
        yield server


@pytest.fixture
def front(front_server):
    """A running ClickHouse HTTP front with no tables and no faults. The test may stop it."""
    yield front_server
    front_server.reset()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    need(folder.is_dir(), "needs the real data sets in ../shared/data, beside the checkout")
    return folder


@pytest.fixture
def chosen_store(request):
    """The settings of a new database on the server that the environment names, or None.

    TALLYSTREAM_TEST_STORE is `front` or a server's URL. TALLYSTREAM_TEST_CLUSTER is one of its
    clusters; the front has `single` and `sharded`.
    """
    url = os.environ.get("TALLYSTREAM_TEST_STORE")
    if not url:
        yield None
        return
    if url == "front":
        url = request.getfixturevalue("front").url
    with scratch_database(url, os.environ.get("TALLYSTREAM_TEST_CLUSTER")) as settings:
        yield settings


@pytest.fixture
def work(tmp_path, chosen_store):
    from tests.support import Work

    folder = Work(tmp_path / "project", chosen_store)
    yield folder
    folder.close()
