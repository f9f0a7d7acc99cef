"""A project's Grafana dashboard, and the files that provision it and its data sources."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from grafana_foundation_sdk.builders import common, dashboard, prometheus, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import (
    BarAlignment,
    DataSourceRef,
    GraphDrawStyle,
    StackingMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DynamicConfigValue,
    VariableOption,
)

from tallystream.monitoring import panels
from tallystream.monitoring.prometheus import job
from tallystream.project.model import Project

CLICKHOUSE = "grafana-clickhouse-datasource"
PROVISIONING = "/etc/grafana/provisioning"
WINDOW = panels.Window(
    "toUnixTimestamp($__fromTime)",
    "toUnixTimestamp($__toTime)",
    "$__interval_s",
    "(${stream:singlequote})",
)
_TIME_SERIES, _TABLE = 0, 1
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"

_RATES = {
    "Rows by route": ("routed_rows", "route"),
    "Skips by label": ("skips", "label"),
    "Rejects by class": ("rejects", "class"),
    "Dimension misses": ("dimension_misses", "dimension"),
    "Retries": ("retries", "cause"),
    "Dead letters": ("dead_letters", ""),
}
_LEVELS = {
    "State": ("stream_state", "state", "short"),
    "Waiting for": ("stream_waiting", "waiting_for", "short"),
    "Lag in seconds": ("lag_seconds", "group", "s"),
    "Parked": ("parked_messages", "dimension", "short"),
}
_ONLY_TRUE = {"stream_state": " == 1", "stream_waiting": " == 1"}
"""These have a series for every value of their label, of which one at most applies."""


@dataclass
class _Sql(Dataquery):
    """A query of the ClickHouse plugin, and its own builder. The SDK has none for it."""

    sql: str
    format: int

    def build(self) -> "_Sql":
        return self

    def to_json(self) -> dict[str, object]:
        return {
            "refId": "A",
            "editorType": "sql",
            "pluginVersion": "4.0.0",
            "format": self.format,
            "queryType": "table" if self.format == _TABLE else "timeseries",
            "rawSql": self.sql,
        }


def _uid(project: Project, kind: str) -> str:
    """Grafana allows 40 characters, and a project's name may have 64."""
    return f"tallystream-{kind}-{hashlib.sha256(project.name.encode()).hexdigest()[:8]}"


def data_sources(project: Project) -> dict[str, Any]:
    """Grafana reads the `$` names from its own environment, so the file holds no secret."""
    sources: list[dict[str, Any]] = [
        {
            "name": f"{project.name} Prometheus",
            "uid": _uid(project, "prometheus"),
            "type": "prometheus",
            "access": "proxy",
            "url": "$PROMETHEUS_URL",
        }
    ]
    if project.store.url:
        url = urlsplit(project.store.url)
        secure = url.scheme == "https"
        sources.append(
            {
                "name": f"{project.name} ClickHouse",
                "uid": _uid(project, "clickhouse"),
                "type": CLICKHOUSE,
                "access": "proxy",
                "jsonData": {
                    "host": url.hostname,
                    "port": url.port or (8443 if secure else 8123),
                    "protocol": "http",
                    "secure": secure,
                    "defaultDatabase": project.database,
                    "username": "$CLICKHOUSE_USER",
                },
                "secureJsonData": {"password": "$CLICKHOUSE_PASSWORD"},
            }
        )
        if project.store.ca_file:
            sources[-1]["jsonData"]["tlsAuthWithCACert"] = True
            sources[-1]["secureJsonData"]["tlsCACert"] = _authorities(project)
    return {"apiVersion": 1, "datasources": sources}


def _authorities(project: Project) -> str:
    """The certificates of `store.ca_file`, without any key that the file also holds."""
    try:
        text = (project.folder / (project.store.ca_file or "")).read_text(errors="replace")
    except OSError as error:
        raise project.error(("store", "ca_file"), f"{error.strerror}.") from None
    return "".join(f"{found}\n" for found in re.findall(_CERTIFICATE, text))


def dashboard_provider() -> dict[str, Any]:
    options = {"path": f"{PROVISIONING}/dashboards"}
    provider = {"name": "tallystream", "folder": "Tallystream", "type": "file", "options": options}
    return {"apiVersion": 1, "providers": [provider]}


def dashboard_json(project: Project) -> str:
    streams = (
        dashboard.CustomVariable("stream")
        .label("Stream")
        .values(",".join(project.streams))
        .multi(True)
        .include_all(True)
        .allow_custom_value(False)
        .current(VariableOption(True, "All", "$__all"))
    )
    board = (
        dashboard.Dashboard(f"{project.name}: data health")
        .uid(_uid(project, "health"))
        .tags(["tallystream"])
        .timezone(project.timezone.replace("UTC", "utc"))
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(streams)
    )
    store = DataSourceRef(CLICKHOUSE, _uid(project, "clickhouse"))
    for number, panel in enumerate(_six_panels(project), 1):
        board.with_panel(panel.id(number).datasource(store).span(8).height(9))
    board.with_row(dashboard.Row("Workers").id(100))
    scraped = DataSourceRef("prometheus", _uid(project, "prometheus"))
    for number, panel in enumerate(_worker_panels(project), 101):
        board.with_panel(panel.id(number).datasource(scraped).span(6).height(7))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"


def _six_panels(project: Project) -> list[table.Panel | timeseries.Panel]:
    sql = {name: panel(project, WINDOW) for name, panel in panels.PANELS.items()}

    def rows(name: str, column: str, unit: str) -> table.Panel:
        panel = table.Panel().title(name.title()).description(panels.MEANINGS[name])
        panel.override_by_name(column, [DynamicConfigValue("unit", unit)])
        return panel.with_target(_Sql(sql[name], _TABLE))  # type: ignore[arg-type]

    def series(name: str, select: str = "") -> timeseries.Panel:
        panel = _chart(name.title(), "short").description(panels.MEANINGS[name]).interval("1m")
        query = _Sql(select or sql[name], _TIME_SERIES)
        return panel.max_data_points(120).with_target(query)  # type: ignore[arg-type]

    def bars(name: str, select: str) -> timeseries.Panel:
        panel = series(name, select).draw_style(GraphDrawStyle.BARS).fill_opacity(45)
        return panel.bar_alignment(BarAlignment.BEFORE)

    totals = "time, sum(produced) AS Produced, sum(landed) AS Landed"
    return [
        rows("freshness", "age_seconds", "s"),
        bars(
            "flow", f"SELECT time, stream, deliveries FROM ({sql['flow']}) ORDER BY time"
        ).stacking(common.StackingConfig().mode(StackingMode.NORMAL)),
        rows("rejects", "share", "percentunit"),
        bars("convergence", f"SELECT {totals} FROM ({sql['convergence']}) GROUP BY 1 ORDER BY 1"),
        series("lag"),
        rows("snapshots", "pause_seconds", "s"),
    ]


def _worker_panels(project: Project) -> list[timeseries.Panel]:
    chosen = f'{{job="{job(project)}", stream=~"$stream"}}'

    def panel(title: str, unit: str, function: str, label: str, values: str) -> timeseries.Panel:
        labels = ["stream", label] if label else ["stream"]
        query = prometheus.Dataquery().ref_id("A").range()
        query.expr(f"{function} by ({', '.join(labels)}) ({values})")
        query.legend_format(" ".join(f"{{{{{each}}}}}" for each in labels))
        return _chart(title, unit).with_target(query)

    return [
        *(
            panel(
                title, "cps", "sum", by, f"rate(tallystream_{name}_total{chosen}[$__rate_interval])"
            )
            for title, (name, by) in _RATES.items()
        ),
        *(
            panel(title, unit, "max", by, f"tallystream_{name}{chosen}{_ONLY_TRUE.get(name, '')}")
            for title, (name, by, unit) in _LEVELS.items()
        ),
    ]


def _chart(title: str, unit: str) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True)
    return timeseries.Panel().title(title).unit(unit).axis_soft_min(0).legend(legend)
