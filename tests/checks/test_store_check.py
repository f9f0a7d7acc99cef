"""`store check` passes on a sound store, and fails on each fault that is planted."""

import re
import time

import pytest

from tallystream.checks import recount
from tallystream.checks.replicas import describe_missing_tables
from tallystream.checks.store import check_store
from tallystream.clickhouse.grants import grants
from tallystream.clickhouse.server import ServerStore
from tallystream.project.loader import load_project
from tests.services.http_front import Front
from tests.support import Work

PROJECT = """
name: shop
timezone: Europe/Berlin
streams: {orders: {fields: {at: timestamp}}}
facts: {orders: {time: at, from: orders}}
"""


def project_on(folder, front, cluster=None):
    work = Work(folder, {"url": front.url, "cluster": cluster})
    work.write(PROJECT)
    return work


def writers_grants(cluster=None):
    pattern = r"GRANT (?:ON CLUSTER \S+ )?(.*) TO `shop_writer`"
    found = (re.fullmatch(pattern, statement) for statement in grants("shop", cluster))
    return [f"GRANT {each[1]}" for each in found if each]


def failures(work):
    result = work.cli("store", "check", "--format", "json", check=False)
    found = {row["check"]: row["problem"] for row in result.json["rows"] if not row["passed"]}
    assert result.status == bool(found)
    return found


@pytest.mark.long
def test_a_cluster_passes_with_the_printed_grants_and_keeps_no_database(tmp_path):
    with Front(grants=writers_grants("sharded")) as front:
        client = front.client()
        client.command(f"CREATE DATABASE _check_shop_{int(time.time()) - 4000}_0000abcd")
        client.command(f"CREATE DATABASE {(running := f'_check_shop_{int(time.time())}_0000abcd')}")
        out = project_on(tmp_path, front, "sharded").cli("store", "check", check=False).out
        assert out.endswith("Passed.\n") and out.count("ok   store: ") == 13, out
        left = client.query("SELECT name FROM system.databases WHERE name LIKE '%shop%'")
        assert left.result_rows == [(running,)]


def test_a_wrong_setting_and_a_missing_grant_are_named(tmp_path):
    lacking = [grant.replace(" CHECK,", "") for grant in writers_grants()]
    constraints = (
        "<async_insert><readonly/></async_insert>"
        "<max_memory_usage><max>1000000000</max></max_memory_usage>"
    )
    with Front(grants=lacking, profile={"async_insert": 1, "constraints": constraints}) as front:
        settings, privileges = failures(project_on(tmp_path, front)).values()
    refused = re.findall(r"refuses (\w+ = \w+)", settings)
    assert refused == ["async_insert = 0", "max_memory_usage = 2147483648"]
    assert "lacks CHECK ON `shop`.*;" in privileges and "store grants" in privileges


def test_a_proxy_that_drops_a_setting_and_a_server_that_is_away_are_named(tmp_path, front):
    work, ask = project_on(tmp_path, front), ServerStore.plain_rows

    def through_proxy(self, sql, settings=None):
        passed = {key: value for key, value in (settings or {}).items() if key != "mutations_sync"}
        return ask(self, sql, passed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ServerStore, "plain_rows", through_proxy)
        [problem] = failures(work).values()
    assert "does not apply mutations_sync = 2" in problem
    front.fault("down")
    [problem] = failures(work).values()
    assert "No answer from ClickHouse" in problem


def test_a_filter_that_hides_rows_fails_the_recount(tmp_path, front, monkeypatch):
    """As a row policy would."""
    fetch = ServerStore.fetch

    def filtered(self, sql, output, settings=None):
        hidden = {"additional_table_filters": "{'_fact_orders_1': 'id != 7 AND id != 8'}"}
        return fetch(self, sql, output, {**(settings or {}), **hidden})

    monkeypatch.setattr(ServerStore, "fetch", filtered)
    monkeypatch.setattr("tallystream.checks.store.BEHAVIOURS", {})
    [problem] = failures(project_on(tmp_path, front)).values()
    assert "and a recount gives" in problem
    assert not [
        row for row in front.client().query("SHOW DATABASES").result_rows if "shop" in row[0]
    ]


def test_a_replica_that_is_cut_off_or_lags_is_named(tmp_path, front, monkeypatch):
    """chDB's replicas never reach Keeper. For lag, a table stands in for system.replicas."""
    client = front.client()
    client.command("CREATE DATABASE shop_local")
    engine = "ReplicatedMergeTree('/orders', 'second')"
    client.command(f"CREATE TABLE shop_local.orders (n Int8) ENGINE = {engine} ORDER BY n")
    project = load_project(project_on(tmp_path, front, "single").folder)

    def first_problem():
        return next(result.problem for result in check_store(project) if not result.passed)

    assert first_problem().startswith("The replica second cannot write orders.")
    client.command("""
        CREATE TABLE default.replicas ENGINE = Memory AS
        SELECT database, table, replica_name, is_session_expired,
            0 AS is_readonly, arrayJoin([0, 40]) AS absolute_delay FROM system.replicas""")
    fetch = ServerStore.fetch

    def standing_in(self, sql, *arguments):
        return fetch(self, sql.replace("system.replicas", "default.replicas"), *arguments)

    monkeypatch.setattr(ServerStore, "fetch", standing_in)
    assert first_problem().startswith("The replica second is 40 seconds behind on orders")


def test_a_replica_without_the_tables_is_named():
    held = [("a:9000", ""), ("a:9000", "shop._raw"), ("a:9000", "shop._marks"), ("b:9000", "")]
    assert describe_missing_tables(held).startswith("The server b:9000 lacks 2 of the tables")
    assert describe_missing_tables(held[:3]) is None


def test_the_round_has_versions_that_move_deletes_and_duplicates():
    messages = recount._messages()
    assert len({(it["id"], it["rev"]) for it in messages}) < len(messages)
    latest = {it["id"]: it for it in sorted(messages, key=lambda it: it["rev"])}
    assert 10 < sum(it["gone"] for it in latest.values()) < 100
