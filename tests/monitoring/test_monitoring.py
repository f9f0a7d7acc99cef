"""`monitoring`: its files on real Prometheus and promtool, and Grafana's queries on the engine."""

import json
import re
import threading
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tallystream.clickhouse.statements import SETTINGS
from tallystream.errors import Unavailable
from tallystream.monitoring import gauges
from tallystream.monitoring.sampler import Sampler
from tallystream.runtime.draining import drain_database
from tallystream.web.server import serving
from tests.health import as_grafana_sends, clicks, now, orders, panel, targets, write_project
from tests.services.prometheus import prometheus, promtool
from tests.support import eventually

ROOT = Path(__file__).parents[2]
JOB = "tallystream-watched"


def load(file):
    return YAML(typ="safe").load(file)


def case(name, series, expected):
    """`series` are by minute, the same from two workers. `expected` is by minute too."""
    inputs = [
        {
            "series": f'{metric}{{job="{JOB}", instance="{worker}", stream="{stream}"}}',
            "values": text,
        }
        for (metric, stream), text in series.items()
        for worker in ("a", "b")
    ]
    severity = "critical" if name in ("LostMessages", "KafkaAway") else "warning"
    labels = {"job": JOB, "stream": "clicks", "severity": severity}
    checks = [
        {
            "eval_time": f"{minute}m",
            "alertname": f"Tallystream{name}",
            "exp_alerts": [{"exp_labels": labels, "exp_annotations": {"summary": said}}]
            * bool(said),
        }
        for minute, said in expected.items()
    ]
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def worker_case(name, metric, said):
    inputs = [
        {"series": f'{metric}{{job="{JOB}", instance="a"}}', "values": "1x30"},
        {"series": f'{metric}{{job="{JOB}", instance="b"}}', "values": "1 0 0 1 0x20"},
    ]
    labels = {"job": JOB, "instance": "b", "severity": "critical"}
    fired = [{"exp_labels": labels, "exp_annotations": {"summary": said}}]
    checks = [
        {"eval_time": at, "alertname": f"Tallystream{name}", "exp_alerts": alerts}
        for at, alerts in (("8m", []), ("9m", fired))
    ]
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def waiting_case():
    series = f'tallystream_stream_waiting{{job="{JOB}", stream="clicks", waiting_for="%s"}}'
    inputs = [
        {"series": series % what, "values": values}
        for what, values in {"postgres": "0 1x10 0x9", "drain": "1x20", "store": "0x20"}.items()
    ]
    labels = {"job": JOB, "stream": "clicks", "waiting_for": "postgres", "severity": "critical"}
    said = {"summary": "clicks is held up, and waits for: postgres."}
    fired = [{"exp_labels": labels, "exp_annotations": said}]
    checks = [
        {"eval_time": at, "alertname": "TallystreamWaiting", "exp_alerts": alerts}
        for at, alerts in (("5m", []), ("7m", fired), ("13m", []))
    ]
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def lost(count):
    return f"Kafka deleted {count} messages of clicks before they were read."


def test_each_alert_fires_for_its_fault_alone_and_once_for_all_workers(work):
    write_project(work)
    work.cli("monitoring", ".")
    lag, written = "tallystream_lag_seconds", "tallystream_last_write_timestamp_seconds"
    rejected, arrived = (f"tallystream_recent_{kind}_messages" for kind in ("rejected", "arrived"))
    cases = [
        case(
            "Lagging",
            {(lag, "clicks"): "0+60x20 0x5", (lag, "orders"): "86400x30"},
            {15: None, 17: "clicks is 17m 0s behind its topic.", 22: None},
        ),
        case(
            "Stale",
            {(written, "clicks"): "0+60x10 600x30", (written, "orders"): "0x40"},
            {25: None, 32: "No row of clicks has reached a fact for over 15 minutes."},
        ),
        case(
            "Rejects",
            {
                (rejected, "clicks"): "10x10 200x10",
                (arrived, "clicks"): "1000x20",
                (rejected, "orders"): "1x20",
                (arrived, "orders"): "2x20",
            },
            {10: None, 17: "clicks rejected 20% of what arrived in 15 minutes."},
        ),
        case(
            "DimensionGap",
            {("tallystream_dimension_gap_messages", "clicks"): "0 3 3 0"},
            {0: None, 1: "3 messages of clicks gave up waiting for a dimension row.", 3: None},
        ),
        case(
            "LostMessages",
            {("tallystream_lost_messages", "clicks"): "40x70 _x20 40x70 45x10"},
            {0: lost(40), 61: None, 95: None, 145: None, 165: lost(5)},
        ),
        case(
            "KafkaAway",
            {("tallystream_last_sample_timestamp_seconds", "clicks"): "0+60x10 600x20"},
            {12: None, 18: "Kafka does not give the offsets of clicks, so its lag is unknown."},
        ),
        waiting_case(),
        worker_case("StoreAway", "tallystream_store_up", "The store does not answer b."),
        worker_case("Down", "up", "Prometheus cannot scrape b."),
    ]
    tests = {"rule_files": ["alerts.yml"], "tests": cases}
    promtool("check", "config", "--lint-fatal", work.folder / "prometheus/prometheus.yml")
    promtool("test", "rules", work.write(json.dumps(tests), "prometheus/tests.json"))

    rules = load(work.folder / "prometheus/alerts.yml")["groups"][0]["rules"]
    alerts = {rule["alert"] for rule in rules}
    assert alerts == {each["alert_rule_test"][0]["alertname"] for each in cases}
    assert alerts == set(re.findall(r"(?m)^## (\w+)$", (ROOT / "docs/runbook.md").read_text()))


@pytest.mark.long
def test_prometheus_scrapes_a_running_worker(work, real_kafka, monkeypatch):
    monkeypatch.setenv("TALLYSTREAM_SECRET", "s" * 64)
    topics = {"clicks": real_kafka.topic(), "orders": real_kafka.topic()}
    write_project(work, real_kafka, **topics, attempts=1, wait="100ms")
    real_kafka.produce(topics["clicks"], clicks(1))
    work.cli("run", "--drain", "clicks")
    real_kafka.produce(topics["clicks"], clicks(40))
    real_kafka.delete_records(topics["clicks"], before=41)
    messages = [*clicks(6), *clicks(3, kind="other"), "broken", *clicks(2, product=7)]
    real_kafka.produce(topics["clicks"], messages)
    real_kafka.produce(topics["orders"], orders(7))

    work.spawn("run", "--port", 0)
    target = eventually(lambda: re.search(r"Serving on http://(\S+)", work.log()))[1]
    assert "tallystream token" in work.cli("monitoring", ".", "--target", target).err
    token = work.write(work.cli("token").out, "prometheus/token").read_text().strip()
    config = work.folder / "prometheus/prometheus.yml"
    config.write_text(config.read_text().replace("15s", "2s"))
    expected = {
        "tallystream_deliveries_total": 12,
        'tallystream_routed_rows_total{route="clicks.clicks"}': 6,
        'tallystream_skips_total{label="other"}': 3,
        'tallystream_rejects_total{class="not_an_object"}': 1,
        "tallystream_recent_rejected_messages": 3,
        "tallystream_dimension_gap_messages": 2,
        "tallystream_parked_messages": 0,
        "tallystream_lost_messages": 40,
        "tallystream_lag_messages": 7,
        'tallystream_stream_state{stream="clicks", state="current"}': 1,
        'tallystream_stream_waiting{stream="orders", waiting_for="drain"}': 1,
        'ALERTS{alertstate="firing", alertname=~".*(DimensionGap|LostMessages)"}': 2,
    }
    with prometheus(config) as query:
        for series, value in expected.items():
            eventually(lambda: query(f"sum({series}) == {value}"), 120)  # noqa: B023
        for title, panel_target in targets(work, "prometheus").items():
            expression = panel_target["expr"].replace("$stream", "(clicks|orders)")
            expression = expression.replace("$__rate_interval", "1m")
            # Nothing was retried, so that counter has no series yet.
            eventually(lambda: query(expression) or title == "Retries")  # noqa: B023

    text = httpx.get(f"http://{target}/metrics", headers={"Authorization": f"Bearer {token}"}).text
    promtool("check", "metrics", text=text)
    served = set(re.findall(r"# TYPE (tallystream_\w+)", text))
    generated = "".join(map(Path.read_text, work.folder.glob("monitoring/*/**/*.[jy]*")))
    assert set(re.findall(r"tallystream_\w+", generated)) <= served
    documented = re.findall(
        r"(?m)^\| `(tallystream_\w+)", (ROOT / "docs/monitoring.md").read_text()
    )
    assert served == set(documented)


def test_counters_get_out_while_the_store_is_away_or_hangs(monkeypatch):
    def away():
        raise Unavailable("The store is away.")

    answered = threading.Event()
    monkeypatch.setattr(gauges, "TIMEOUT_SECONDS", 0.05)
    for current in (away, lambda: answered.wait() and away()):
        with serving(current) as url:
            text = httpx.get(f"{url}/metrics", timeout=60).text
        assert "tallystream_store_up 0.0" in text
        assert "# TYPE tallystream_retries_total counter" in text
    answered.set()


def test_grafana_s_panels_give_the_page_s_rows_without_our_settings(work, real_kafka):
    topics = {"clicks": real_kafka.topic(), "orders": real_kafka.topic()}
    write_project(work, real_kafka, **topics)
    queries = targets(work, "clickhouse")
    assert list(queries) == ["Freshness", "Flow", "Rejects", "Convergence", "Lag", "Snapshots"]
    moments = [now() - timedelta(minutes=5)]
    with work.open() as db, closing(Sampler(db, lambda: moments[-1])) as sampler:
        sampler.sample()
        real_kafka.produce(topics["clicks"], [*clicks(3), "broken"])
        drain_database(db, ["clicks"])
        real_kafka.produce(topics["clicks"], clicks(2))
        work.feed(db, "orders", orders(2))
        moments.append(now())
        sampler.sample()

        defaults = db.store.rows(
            f"SELECT name, default FROM system.settings WHERE name IN {tuple(SETTINGS)}"
        )
        settings = {row["name"]: row["default"] for row in defaults}
        settings |= {"session_timezone": "Asia/Kolkata", "readonly": 1}
        end = int(time.time())
        rows = {
            title: db.store.rows(as_grafana_sends(query["rawSql"], end - 3600, end), settings)
            for title, query in queries.items()
        }
        for title in ("Rejects", "Lag", "Snapshots"):
            assert rows[title] == panel(db, title.lower()) != []
        written = [row["written_at"] for row in panel(db, "freshness")]
    assert [row["written_at"] for row in rows["Freshness"]] == written
    assert sum(row["deliveries"] for row in rows["Flow"]) == 6
    assert [(row["Produced"], row["Landed"]) for row in rows["Convergence"]] == [(0, 0), (6, 4)]


def test_data_sources_name_the_server_and_hold_no_secret(work):
    work.write("""
        name: watched
        store:
          url: https://writer:hunter2@clickhouse.example
          ca_file: ca.pem
        streams:
          events:
            fields:
              id: int
        """)
    authority = "-----BEGIN CERTIFICATE-----\nTUlJ\n-----END CERTIFICATE-----\n"
    work.write(
        authority + authority.replace("CERTIFICATE", "KEY").replace("TUlJ", "hunter2"), "ca.pem"
    )
    result = work.cli("monitoring", "out", "--target", "a:8000", "--target", "[::1]:8000")
    files = [work.folder / line for line in result.out.splitlines()]
    assert len(files) == 5
    assert not any(re.search("hunter2|writer", file.read_text()) for file in files)

    config, _, sources, _, board = map(load, files)
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": ["a:8000", "[::1]:8000"]}]
    assert config["scrape_configs"][0]["authorization"] == {"credentials_file": "token"}
    place = {"host": "clickhouse.example", "port": 8443, "secure": True, "tlsAuthWithCACert": True}
    assert sources["datasources"][1]["secureJsonData"]["tlsCACert"] == authority
    assert sources["datasources"][1]["jsonData"].items() >= place.items()
    used = {each["datasource"]["uid"] for each in board["panels"] if "targets" in each}
    assert used == {source["uid"] for source in sources["datasources"]}
    promtool("check", "rules", files[1])


@pytest.mark.parametrize("target", ["worker", "http://worker:8000", "worker:0", "a:1,b:2"])
def test_a_wrong_target_writes_nothing(work, target):
    write_project(work)
    result = work.cli("monitoring", "out", "--target", target, check=False)
    assert (result.status, "Write HOST:PORT" in result.err) == (2, True)
    assert not (work.folder / "out").exists()


def test_a_file_in_place_of_the_folder_is_named(work):
    write_project(work)
    result = work.cli("monitoring", "products.csv", check=False)
    assert (result.status, "Cannot write products.csv" in result.err) == (1, True)
