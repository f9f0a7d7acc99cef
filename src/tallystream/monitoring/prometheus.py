"""A project's scrape configuration and alert rules."""

from collections.abc import Sequence
from typing import Any

from tallystream.monitoring.gauges import RECENT_MINUTES
from tallystream.monitoring.panels import continuous, with_topic
from tallystream.project.model import Project

RULES_FILE = "alerts.yml"
TOKEN_FILE = "token"


def job(project: Project) -> str:
    return f"tallystream-{project.name}".removesuffix("-tallystream")


def scrape_config(project: Project, targets: Sequence[str], with_token: bool) -> dict[str, Any]:
    scrape: dict[str, Any] = {"job_name": job(project), "static_configs": [{"targets": [*targets]}]}
    if with_token:
        scrape["authorization"] = {"credentials_file": TOKEN_FILE}
    return {
        "global": {"scrape_interval": "15s", "evaluation_interval": "15s"},
        "rule_files": [RULES_FILE],
        "scrape_configs": [scrape],
    }


def alert_rules(project: Project) -> dict[str, Any]:
    ours = f'job="{job(project)}"'
    consumed = continuous(project)
    # A dimension's stream may rightly be quiet for days.
    feeding = [s for s in consumed if any(route.enabled for *_, route in project.routes(s))]

    def series(name: str, streams: Sequence[str] = ()) -> str:
        among = f', stream=~"{"|".join(streams)}"' if streams else ""
        return f"tallystream_{name}{{{ours}{among}}}"

    def gauge(name: str, streams: Sequence[str] = ()) -> str:
        return f"max by (job, stream) ({series(name, streams)})"

    rejected, lost = gauge("recent_rejected_messages"), gauge("lost_messages")
    known_lost = f"max by (job, stream) (max_over_time({series('lost_messages')}[7d] offset 1h))"
    waiting = f'tallystream_stream_waiting{{{ours}, waiting_for!="drain"}}'
    rules = [
        consumed
        and _rule(
            "Lagging",
            f"{gauge('lag_seconds', consumed)} > 15 * 60",
            "{{ $labels.stream }} is {{ $value | humanizeDuration }} behind its topic.",
            lasting="1m",
        ),
        _rule(
            "Waiting",
            f"max by (job, stream, waiting_for) ({waiting}) == 1",
            "{{ $labels.stream }} is held up, and waits for: {{ $labels.waiting_for }}.",
            lasting="5m",
            severity="critical",
        ),
        feeding
        and _rule(
            "Stale",
            f"time() - {gauge('last_write_timestamp_seconds', feeding)} > 15 * 60",
            "No row of {{ $labels.stream }} has reached a fact for over 15 minutes.",
            lasting="5m",
        ),
        _rule(
            "Rejects",
            f"({rejected} >= 10) / {gauge('recent_arrived_messages')} > 0.01",
            "{{ $labels.stream }} rejected {{ $value | humanizePercentage }} of what arrived in "
            f"{RECENT_MINUTES} minutes.",
            lasting="5m",
        ),
        project.dimensions
        and _rule(
            "DimensionGap",
            f"{gauge('dimension_gap_messages')} > 0",
            "{{ $value }} messages of {{ $labels.stream }} gave up waiting for a dimension row.",
        ),
        with_topic(project)
        and _rule(
            "LostMessages",
            # A loss stays, so only what is new counts. It often shows in the first scrape.
            f"{lost} - ({known_lost} or 0 * {lost}) > 0",
            "Kafka deleted {{ $value }} messages of {{ $labels.stream }} before they were read.",
            severity="critical",
        ),
        with_topic(project)
        and _rule(
            "KafkaAway",
            f"time() - {gauge('last_sample_timestamp_seconds')} > 60",
            "Kafka does not give the offsets of {{ $labels.stream }}, so its lag is unknown.",
            lasting="5m",
            severity="critical",
        ),
        _rule(
            "StoreAway",
            f"{series('store_up')} == 0",
            "The store does not answer {{ $labels.instance }}.",
            lasting="5m",
            severity="critical",
        ),
        _rule(
            "Down",
            f"up{{{ours}}} == 0 or absent(up{{{ours}}})",
            "Prometheus cannot scrape {{ or $labels.instance $labels.job }}.",
            lasting="5m",
            severity="critical",
        ),
    ]
    return {"groups": [{"name": job(project), "rules": list(filter(None, rules))}]}


def _rule(
    name: str, expression: str, summary: str, lasting: str = "0m", severity: str = "warning"
) -> dict[str, Any]:
    return {
        "alert": f"Tallystream{name}",
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }
