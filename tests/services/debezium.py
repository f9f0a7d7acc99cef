"""Debezium's Postgres connector, in a standalone Kafka Connect worker."""

import fcntl
import subprocess
import tempfile
from pathlib import Path

from scripts.kafka import CACHE, JAVA_OPTIONS
from scripts.kafka import VERSION as KAFKA_VERSION

VERSION = "3.3.1.Final"
JARS = CACHE / f"debezium-{VERSION}-connect-{KAFKA_VERSION}"
_ARTIFACTS = [
    ("org.apache.kafka", "connect-runtime", KAFKA_VERSION),
    ("io.debezium", "debezium-connector-postgres", VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]


def fetch_jars():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as work:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not JARS.is_dir():
            dependencies = "".join(
                f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
                f"<version>{version}</version></dependency>"
                for group, artifact, version in _ARTIFACTS
            )
            Path(work, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>tallystream</groupId>"
                "<artifactId>connect</artifactId><version>1</version>"
                f"<dependencies>{dependencies}</dependencies></project>"
            )
            command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"]
            subprocess.run(command, cwd=work, check=True)
            Path(work, "target", "dependency").rename(JARS)
    return JARS


class Debezium:
    """Runs the connector that a properties file describes, with some settings replaced."""

    def __init__(self, folder, kafka, properties, settings):
        self.folder = folder
        self._process = None
        converter = "org.apache.kafka.connect.json.JsonConverter"
        worker = {
            "bootstrap.servers": kafka,
            "key.converter": converter,
            "value.converter": converter,
            "offset.storage.file.filename": folder / "offsets",
            "offset.flush.interval.ms": 200,
            "listeners": "http://127.0.0.1:0",
            "plugin.discovery": "service_load",
        }
        for name, base, own in (("worker", "", worker), ("connector", properties, settings)):
            lines = "".join(f"{key}={value}\n" for key, value in own.items())
            (folder / f"{name}.properties").write_text(base + lines)

    def start(self):
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        quick = [
            "-Xmx256m",
            "-Xms256m",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
        ]
        command = ["java", *JAVA_OPTIONS, *quick, "-cp", f"{fetch_jars()}/*", main]
        with (self.folder / "connect.log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "worker.properties", "connector.properties"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def check(self):
        log = (self.folder / "connect.log").read_text(errors="replace")
        assert self._process.poll() is None and "Task is being killed" not in log, log[-3000:]

    def stop(self, kill=False):
        if self._process:
            self._process.kill() if kill else self._process.terminate()
            self._process.wait(60)
            self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
