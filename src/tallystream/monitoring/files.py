"""The files that set up Prometheus and Grafana for a project."""

import io
from collections.abc import Sequence

from ruamel.yaml import YAML

from tallystream.monitoring import grafana, prometheus
from tallystream.project.model import Project

TOKEN = f"prometheus/{prometheus.TOKEN_FILE}"


def monitoring_files(project: Project, targets: Sequence[str], with_token: bool) -> dict[str, str]:
    """Each file's text, by its path."""
    return {
        "prometheus/prometheus.yml": _yaml(prometheus.scrape_config(project, targets, with_token)),
        f"prometheus/{prometheus.RULES_FILE}": _yaml(prometheus.alert_rules(project)),
        "grafana/datasources/tallystream.yaml": _yaml(grafana.data_sources(project)),
        "grafana/dashboards/tallystream.yaml": _yaml(grafana.dashboard_provider()),
        f"grafana/dashboards/{project.name}-health.json": grafana.dashboard_json(project),
    }


def _yaml(document: object) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 1000
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(document, text)
    return f"# `tallystream monitoring` writes this file, and replaces it.\n{text.getvalue()}"
