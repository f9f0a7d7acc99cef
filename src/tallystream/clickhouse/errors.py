"""The engine's errors, sorted into those to retry and those to stop on."""

import re

from tallystream.errors import Error, Unavailable

# Names from ClickHouse's src/Common/ErrorCodes.cpp.
_OVERLOADED = (
    "CANNOT_ALLOCATE_MEMORY",
    "CANNOT_SCHEDULE_TASK",
    "DEADLOCK_AVOIDED",
    "HTTP_CONNECTION_LIMIT_REACHED",
    "MEMORY_LIMIT_EXCEEDED",
    "MEMORY_RESERVATION_ACQUISITION_TIMEOUT",
    "NO_FREE_CONNECTION",
    "QUERY_SLOT_ACQUISITION_TIMEOUT",
    "QUOTA_EXCEEDED",
    "SERVER_OVERLOADED",
    "TCP_CONNECTION_LIMIT_REACHED",
    "TIMEOUT_EXCEEDED",
    "TOO_MANY_MUTATIONS",
    "TOO_MANY_PARTS",
    "TOO_MANY_SIMULTANEOUS_QUERIES",
    "USER_SESSION_LIMIT_EXCEEDED",
)
_STORAGE = (
    "CANNOT_FSYNC",
    "CANNOT_OPEN_FILE",
    "CANNOT_WRITE_TO_FILE_DESCRIPTOR",
    "NOT_ENOUGH_SPACE",
    "PART_IS_TEMPORARILY_LOCKED",
    "S3_ERROR",
)
_INTERRUPTED = (
    "ABORTED",
    "ALL_CONNECTION_TRIES_FAILED",
    "ASYNC_LOAD_CANCELED",
    "ATTEMPT_TO_READ_AFTER_EOF",
    "CANNOT_READ_FROM_SOCKET",
    "CANNOT_WRITE_TO_SOCKET",
    "DNS_ERROR",
    "NETWORK_ERROR",
    "QUERY_WAS_CANCELLED",
    "SOCKET_TIMEOUT",
    "TABLE_IS_BEING_RESTARTED",
    "UNFINISHED",
)
_REPLICATION = (
    "ALL_REPLICAS_ARE_STALE",
    "CANNOT_ASSIGN_ALTER",
    "KEEPER_EXCEPTION",
    "NOT_INITIALIZED",
    "NO_ACTIVE_REPLICAS",
    "NO_AVAILABLE_REPLICA",
    "NO_REMOTE_SHARD_AVAILABLE",
    "NO_ZOOKEEPER",
    "REPLICA_IS_NOT_IN_QUORUM",
    "REPLICA_STATUS_CHANGED",
    "SHARD_HAS_NO_CONNECTIONS",
    "TABLE_IS_READ_ONLY",
    "TOO_FEW_LIVE_REPLICAS",
    "UNKNOWN_STATUS_OF_INSERT",
    "UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE",
)
RETRYABLE = frozenset(_OVERLOADED + _STORAGE + _INTERRUPTED + _REPLICATION)
OUT_OF_RANGE = "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO"
"""What a measure or filter raises where its arithmetic overflows."""


class EngineError(Error):
    """The engine refused a statement. Its text may quote values; its `code` never does."""

    dependency = "store"

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.code)


class StoreUnavailable(EngineError, Unavailable):
    """The store failed in a way that may be temporary, so the statement can be tried again."""


class StoreOwnerExited(Error):
    """The process that had the embedded store open has ended, or does not share it."""


def engine_error(text: str) -> EngineError:
    codes = re.findall(r"\(([A-Z][A-Z_0-9]{3,})\)", text)
    code = codes[-1] if codes else ""
    if "No space left on device" in text and code in ("", "STD_EXCEPTION", "SYSTEM_ERROR"):
        code = "NOT_ENOUGH_SPACE"
    # A quorum insert reports a replica that has lost Keeper under the code for a read-only user.
    if code == "READONLY" and "Replica is not active" in text:
        code = "TABLE_IS_READ_ONLY"
    message = re.sub(r"^.*?DB::\w*Exception: ", "", text, count=1).strip()
    return (StoreUnavailable if code in RETRYABLE else EngineError)(message, code)


def reason(error: Exception, private: bool) -> str:
    """A failure as text for the log. The engine's messages quote values, which may be private."""
    return (
        f"The store failed ({error.code})."
        if private and isinstance(error, EngineError)
        else str(error)
    )
