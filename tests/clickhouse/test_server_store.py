"""The connection to a server: TLS, logins, limits, errors and grants."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from tallystream.clickhouse.connect import connect_server
from tallystream.clickhouse.errors import RETRYABLE, EngineError
from tallystream.clickhouse.quoting import literal
from tallystream.errors import Error, Unavailable, UsageError
from tallystream.project.model import StoreSettings
from tallystream.rollups.settle import Settler
from tests import orders
from tests.clickhouse.test_store import PLAIN, value, write
from tests.services.http_front import Front
from tests.support import Work

PASSWORD = "p@ss/w:rd é"
ODD_DEFAULTS = {
    "aggregate_functions_null_for_empty": 1,
    "async_insert": 1,
    "wait_for_async_insert": 0,
    "compatibility": "23.8",
    "data_type_default_nullable": 1,
    "distributed_group_by_no_merge": 1,
    "join_use_nulls": 1,
    "max_partitions_per_insert_block": 1,
    "prefer_column_name_to_alias": 1,
    "session_timezone": "Asia/Tokyo",
    "use_query_cache": 1,
}


def connect(**settings):
    return closing(connect_server(StoreSettings(**settings), "shop", Path()))


@pytest.fixture(scope="module")
def secure():
    with Front("writer", PASSWORD, tls=True) as front:
        front.bare_url = f"https://{front.host}:{front.port}"
        yield front


def test_a_user_logs_in_by_url_by_keys_or_by_certificate(secure):
    for login in (
        {"url": secure.url},
        {"url": secure.bare_url, "user": "writer", "password": PASSWORD},
        {"url": secure.bare_url, "user": "writer", "certificate_file": secure.certificate},
    ):
        key = {"key_file": secure.key} if "certificate_file" in login else {}
        with connect(ca_file=secure.certificate, **login, **key) as store:
            assert value(store, "SELECT currentDatabase()") == "shop"


def test_a_wrong_connection_is_explained_and_not_retried(secure, front):
    trusting = {"url": secure.url, "ca_file": secure.certificate}
    for settings, advice in [
        ({"url": secure.url}, "is not trusted"),
        ({**trusting, "password": "hunter2"}, "refused the login"),
        ({**trusting, "ca_file": "absent.pem"}, "is not a file"),
        ({**trusting, "ca_file": __file__}, "cannot read PEM"),
        ({**trusting, "certificate_file": secure.certificate}, "and its key"),
        ({**trusting, "url": front.url}, "Begin store.url with https"),
        ({"url": front.url.replace("http:", "https:")}, "HTTPS port"),
    ]:
        with pytest.raises(Error, match=advice) as caught, connect(**settings):
            pass
        assert not isinstance(caught.value, Unavailable)
        assert isinstance(caught.value, UsageError | EngineError)
        assert not re.search("p@ss|p%40ss|hunter2", str(caught.value))


def test_an_old_server_is_refused():
    with (
        Front(version="25.3.1.1") as old,
        pytest.raises(Error, match=r"runs ClickHouse 25\.3.*Upgrade"),
        connect(url=old.url),
    ):
        pass


@pytest.mark.parametrize("compress", [True, False])
def test_compression_is_a_choice(front, compress):
    with connect(url=front.url, compress=compress) as store:
        store.create(PLAIN)
        write(store, PLAIN, "SELECT * FROM numbers(1000)")
        assert store.query("SELECT n FROM plain ORDER BY n")["n"].to_pylist() == list(range(1000))
    *_, insert, select = front.statements
    assert insert["encoding"] == ("zstd" if compress else None)
    assert select["settings"]["enable_http_compression"] == str(int(compress))


def test_failures_that_may_pass_are_told_from_those_that_will_not(front):
    with connect(url=front.url, timeout="1s") as store:
        store.create(PLAIN)
        for kind, options, passing in [
            ("down", {}, True),
            ("lose_reply", {}, True),
            ("slow", {"seconds": 3}, True),
            *(("status", {"code": status}, True) for status in (429, 502, 503, 504)),
            ("status", {"code": 404}, False),
            # Too many parts, a read-only replica, memory, a timeout, Keeper, an unknown outcome
            *(("error", {"code": code}, True) for code in (252, 242, 241, 159, 999, 319)),
            # No such table, no grant, a syntax error, a read-only user
            *(("error", {"code": code}, False) for code in (60, 497, 62, 164)),
        ]:
            front.fault(kind, "INSERT", **options)
            with pytest.raises(EngineError) as caught:
                store.insert("plain", [{"n": 1}])
            assert isinstance(caught.value, Unavailable) == passing, (kind, options)
            front.heal()


def test_clickhouse_cloud_chooses_the_database_engine_and_reads_see_the_last_write():
    with (
        Front(grants=["GRANT ALL ON *.*"], profile={"cloud_mode": 1}) as front,
        connect(url=front.url) as store,
    ):
        assert value(store, "SELECT getSetting('select_sequential_consistency')") == 1
        [created] = [it["sql"] for it in front.statements if "CREATE DATABASE" in it["sql"]]
        assert "ENGINE" not in created


def test_every_code_to_retry_is_one_of_the_engines(front):
    with connect(url=front.url) as store:
        codes = store.rows("SELECT errorCodeToName(toInt32(number)) AS name FROM numbers(2000)")
    assert {code["name"] for code in codes} >= RETRYABLE


@pytest.mark.parametrize("cluster", [None, "sharded"])
@pytest.mark.long(but="None")
def test_the_writers_grants_suffice_whatever_the_servers_defaults(tmp_path, cluster):
    work = Work(tmp_path, {"url": "${URL}", "cluster": cluster})
    work.write(orders.PROJECT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("URL", "http://127.0.0.1:1")
        script = work.cli("store", "grants").out.splitlines()
        found = (
            re.fullmatch(r"GRANT (?:ON CLUSTER \S+ )?(.*) TO `shop_writer`;", s) for s in script
        )
        grants = [f"GRANT {each[1]}" for each in found if each]
        with Front(grants=grants, profile=ODD_DEFAULTS) as front:
            patch.setenv("URL", front.url)
            orders.load_products(work)
            sent = orders.load_orders(work, 1)
            with work.open() as db:
                sent += orders.feed_orders(work, db, 2)
                assert Settler(db).settle(everything=True)
                for statement in script:
                    assert db.store.rows(f"SELECT formatQuery({literal(statement)})")
                with pytest.raises(EngineError, match="Not enough privileges"):
                    db.store.execute("CREATE DATABASE other")
            assert work.cli("audit").out.endswith("Passed.\n")
            assert orders.numbers(work) == orders.recount(sent)
