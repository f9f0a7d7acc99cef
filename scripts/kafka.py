"""Run a single Apache Kafka broker on loopback, for trials, tests and benchmarks.

    uv run scripts/kafka.py [--port N] [--dir D]

It needs Java 17 or newer. The first run also needs Maven, which fetches the broker's jars into
~/.cache/tallystream.
"""

import argparse
import base64
import fcntl
import os
import secrets
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Self

VERSION = "4.1.2"
HOST = "127.0.0.1"
START_SECONDS = 120
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tallystream"
JARS = CACHE / f"kafka-{VERSION}"

# Kafka's own logging binding is left out: slf4j-simple needs no configuration file.
POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tallystream</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""

JAVA_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    # The optimizing compiler would compete for cores with whatever is being tested.
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.session.timeout.ms": 1000,
    # A killed broker cannot register again until its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    # Sample data carries old timestamps, so only a topic's own retention.ms may expire it.
    "log.retention.ms": -1,
    "log.initial.task.delay.ms": 500,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    "log.index.size.max.bytes": 2**20,
}


class BrokerError(Exception):
    """The broker could not be fetched or started."""


def missing_program() -> str | None:
    """Name the program that must be installed before a broker can start, if any."""
    if not shutil.which("java") or _run("java", "-version").returncode:
        return "Java"
    if not JARS.is_dir() and not shutil.which("mvn"):
        return "Maven"
    return None


def fetch_jars() -> Path:
    """Return the folder of the broker's jars, fetching them on first use."""
    if JARS.is_dir():
        return JARS
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as work:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not JARS.is_dir():
            print(f"Fetching Apache Kafka {VERSION} into {JARS}", file=sys.stderr)
            pom = Path(work, "pom.xml")
            pom.write_text(POM)
            _check("mvn", "--batch-mode", "--quiet", "-f", pom, "dependency:copy-dependencies")
            # Renamed last, so that an interrupted download is never taken for a whole one.
            Path(work, "target", "dependency").rename(JARS)
    return JARS


class Broker:
    """A KRaft broker in a child process. Without `directory`, `close` deletes its data.

    With `secure`, it also listens for SASL PLAIN and OAUTHBEARER over TLS: see `secure_settings`.
    """

    def __init__(self, port: int = 0, directory: Path | None = None, secure: bool = False) -> None:
        self._temporary = directory is None
        self.directory = Path(directory or tempfile.mkdtemp(prefix="tallystream-kafka-")).resolve()
        self.log = self.directory / "broker.log"
        self._ports = _free_ports("PLAINTEXT", "CONTROLLER", *(["SECURE"] if secure else []))
        if port:
            self._ports["PLAINTEXT"] = port
        self.address = f"{HOST}:{self._ports['PLAINTEXT']}"
        self._password = secrets.token_hex(12)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def secure_settings(self) -> dict[str, str]:
        """librdkafka's settings for the SASL_SSL listener."""
        if "SECURE" not in self._ports:
            raise BrokerError("This broker has no SASL_SSL listener: pass secure=True.")
        return {
            "bootstrap.servers": f"{HOST}:{self._ports['SECURE']}",
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "tallystream",
            "sasl.password": self._password,
            "ssl.ca.location": str(self.directory / "certificate.pem"),
        }

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Start the broker, and return once it answers requests."""
        if self.running:
            return
        if program := missing_program():
            raise BrokerError(f"{program} is needed to run Kafka. Install it and try again.")
        _check_port_is_free(self._ports["PLAINTEXT"])
        java = ("java", *JAVA_OPTIONS, "-cp", f"{fetch_jars()}/*")
        properties = self._configure()
        if not (self.directory / "data" / "meta.properties").exists():
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            options = (f"--cluster-id={cluster}", f"--config={properties}")
            _check(*java, "kafka.tools.StorageTool", "format", *options)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*java, "kafka.Kafka", properties], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop(kill=True)
            raise

    def stop(self, kill: bool = False) -> None:
        """Stop the broker and keep its data. With `kill`, it gets no chance to shut down."""
        if self._process is None:
            return
        self._process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None

    def restart(self, kill: bool = False) -> None:
        """Stop, then start again with the same ports and data."""
        self.stop(kill)
        self.start()

    def close(self) -> None:
        self.stop(kill=self._temporary)
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _configure(self) -> Path:
        self.directory.mkdir(parents=True, exist_ok=True)
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._ports.items())
        settings = SETTINGS | {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{HOST}:{self._ports['CONTROLLER']}",
            "log.dirs": self.directory / "data",
        }
        if "SECURE" in self._ports:
            settings |= self._configure_secure_listener()
        path = self.directory / "server.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()), "utf-8")
        return path

    def _configure_secure_listener(self) -> dict[str, object]:
        keystore = self.directory / "keystore.p12"
        # The keystore holds only a throwaway key, so its password protects nothing.
        store = ("-keystore", keystore, "-storepass", "throwaway", "-alias", "broker")
        if not keystore.exists():
            subject = ("-dname", "CN=localhost", "-ext", f"SAN=ip:{HOST},dns:localhost")
            _check("keytool", "-genkeypair", "-keyalg", "EC", *subject, *store)
            certificate = self.secure_settings["ssl.ca.location"]
            _check("keytool", "-exportcert", "-rfc", "-file", certificate, *store)
        return {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": keystore,
            "ssl.keystore.password": "throwaway",
            "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
            # It takes any unsigned JWT that has not expired.
            "listener.name.secure.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
            # A topic or a group is open to all until it has an ACL.
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "listener.name.secure.plain.sasl.jaas.config": (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'user_tallystream="{self._password}";'
            ),
        }

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(self._ports["PLAINTEXT"]):
            if not self.running or time.monotonic() > deadline:
                ending = self.log.read_text(errors="replace")[-3000:]
                raise BrokerError(f"Kafka did not start. Its log ends:\n{ending}")
            time.sleep(0.1)


def _answers(port: int) -> bool:
    """Send an ApiVersions request, since the port opens before the broker serves it."""
    request = struct.pack(">ihhih", 10, 18, 0, 1, -1)
    try:
        with socket.create_connection((HOST, port), timeout=1) as connection:
            connection.sendall(request)
            return bool(connection.recv(4096))
    except OSError:
        return False


def _free_ports(*names: str) -> dict[str, int]:
    # All are held at once, so that they differ.
    held = {name: socket.create_server((HOST, 0)) for name in names}
    ports = {name: listener.getsockname()[1] for name, listener in held.items()}
    for listener in held.values():
        listener.close()
    return ports


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise BrokerError(f"Cannot listen on port {port}: {error}. Choose another.") from None


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def _check(*command: str | Path) -> None:
    if (result := _run(*command)).returncode:
        raise BrokerError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=9092, help="default 9092; 0 picks a free one")
    parser.add_argument("--dir", type=Path, help="keep the data here; by default it is deleted")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Broker(arguments.port, arguments.dir) as broker:
            print(broker.address, flush=True)
            print(f"Kafka {VERSION} is running. Press Ctrl-C to stop it.", file=sys.stderr)
            while broker.running:
                time.sleep(0.5)
            ending = broker.log.read_text(errors="replace")[-3000:]
            raise BrokerError(f"Kafka stopped by itself. Its log ends:\n{ending}")
    except KeyboardInterrupt:
        return 0
    except BrokerError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
