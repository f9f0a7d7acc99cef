"""Kafka clients, made from the project's settings and ours."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from tallystream.errors import UsageError
from tallystream.project.model import Project
from tallystream.sources.kafka.aws_iam import with_iam_login

Client = TypeVar("Client")
Settings = Mapping[str, Any]

DEFAULTS: Settings = {
    "client.id": "tallystream",
    # Failures reach our log through `error_cb`. Setting `debug` brings librdkafka's own back.
    "log_level": 0,
    "allow.auto.create.topics": False,
    # How long a killed worker keeps its partitions, and how soon an added partition is seen.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 10_000,
    # A partition at its end, or a full queue, holds up the next fetch for this long.
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32 * 1024,
    "fetch.max.bytes": 16 * 2**20,
}

FIXED: Settings = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range,roundrobin",
    "acks": "all",
}
"""Settings that exact counting depends on, which a project cannot change."""

_DENIED = frozenset(
    {
        KafkaError._AUTHENTICATION,
        KafkaError.SASL_AUTHENTICATION_FAILED,
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    }
)

_INTERRUPTED = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._DESTROY)

UNREADABLE = frozenset(
    {KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED}
)
"""librdkafka reports messages that it cannot unpack, and goes on past them."""


def settings_of(project: Project) -> Settings:
    """The `kafka` section, once it is known to name brokers and to leave FIXED alone."""
    if not project.kafka.get("bootstrap.servers"):
        raise project.error(
            ("kafka",), "a topic needs brokers. Set `bootstrap.servers: HOST:PORT` under `kafka`."
        )
    for key, value in project.kafka.items():
        if key in FIXED and str(value).lower() != str(FIXED[key]).lower():
            raise project.error(("kafka", key), "Tallystream sets this itself. Remove it.")
    return project.kafka


def create(kind: Callable[[dict[str, Any]], Client], *settings: Settings) -> Client:
    """A Consumer, Producer or AdminClient. Of several settings, the later ones win."""
    merged = {key: value for layer in (DEFAULTS, *settings, FIXED) for key, value in layer.items()}
    try:
        return kind(with_iam_login(merged))
    except (KafkaException, TypeError, ValueError) as error:
        why = error.args[0].str() if isinstance(error, KafkaException) else error
        raise UsageError(
            f"The `kafka` settings are wrong: {why}. They are librdkafka's own keys."
        ) from None


def is_denied(error: KafkaError) -> bool:
    """Whether a broker has refused the credentials or a right, which no retry can change.

    A connection that drops or times out during the SASL handshake, as in a rolling restart, has
    the same code. Its text then quotes one of librdkafka's own errors.
    """
    interrupted = (KafkaError(code).str() for code in _INTERRUPTED)
    return error.code() in _DENIED and not any(text in error.str() for text in interrupted)


def explain(error: KafkaError) -> str:
    """librdkafka's text, without its timings and connection states."""
    return re.sub(r" \(after \d+ms in state .*", "", error.str()).rstrip(".")
