"""A copy of an example that reaches no service but the demo's own broker."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ruamel.yaml import YAML

from tallystream.demo.traffic import EXAMPLES, Row
from tallystream.project.loader import FILE_NAME
from tallystream.rendering import as_csv


def copy_example(
    name: str, folder: Path, broker: str, tables: Mapping[str, list[Row]]
) -> list[str]:
    """Writes the project into `folder`, and says what stands in for each service."""
    shutil.copytree(EXAMPLES / name, folder, ignore=shutil.ignore_patterns(".*"))
    yaml = YAML()
    project = yaml.load(folder / FILE_NAME)
    notes = ["Kafka: librdkafka's mock cluster, inside this process. The consumer is the real one."]
    # The mock admits a group's next member only after the last one's session has run out.
    session = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 500}
    project["kafka"] = {"bootstrap.servers": broker, **session}
    del project["store"]
    if project.pop("registry", None):
        notes.append("Schema registry: none. Messages are bare Avro of the files in schemas/.")
    for dimension, rows in tables.items():
        file = f"{dimension}.csv"
        (folder / file).write_text(as_csv(rows, list(rows[0])), newline="")
        del project["dimensions"][dimension]["postgres"]
        project["dimensions"][dimension]["file"] = file
        notes.append(f"Postgres: {file} holds the rows that the {dimension} query would give.")
    for stream, settings in project["streams"].items():
        # A year in small batches would take minutes.
        settings.pop("batch", None)
        if settings.get("consume") == "on_demand":
            notes.append(f"Scheduler: the demo itself drains {stream}, twice a minute.")
    yaml.dump(project, folder / FILE_NAME)
    return notes
