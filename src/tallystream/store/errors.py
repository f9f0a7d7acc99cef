"""The engine's errors, sorted into those to retry and those to stop on."""

import re

from tallystream.errors import Error, Unavailable

# Names from ClickHouse's src/Common/ErrorCodes.cpp.
PASSING = frozenset(
    [
        "ABORTED",
        "ALL_CONNECTION_TRIES_FAILED",
        "ATTEMPT_TO_READ_AFTER_EOF",
        "CANNOT_ALLOCATE_MEMORY",
        "CANNOT_FSYNC",
        "CANNOT_OPEN_FILE",
        "CANNOT_SCHEDULE_TASK",
        "CANNOT_WRITE_TO_FILE_DESCRIPTOR",
        "KEEPER_EXCEPTION",
        "MEMORY_LIMIT_EXCEEDED",
        "NETWORK_ERROR",
        "NOT_ENOUGH_SPACE",
        "NO_ZOOKEEPER",
        "REPLICA_IS_NOT_IN_QUORUM",
        "SOCKET_TIMEOUT",
        "TABLE_IS_READ_ONLY",
        "TIMEOUT_EXCEEDED",
        "TOO_FEW_LIVE_REPLICAS",
        "TOO_MANY_PARTS",
        "TOO_MANY_SIMULTANEOUS_QUERIES",
        "UNKNOWN_STATUS_OF_INSERT",
    ]
)


class EngineError(Error):
    """The engine refused a statement. Its text may quote values; its `code` never does."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.code)


class StoreUnavailable(EngineError, Unavailable):
    """The store failed in a way that may pass."""


def engine_error(text: str) -> EngineError:
    codes = re.findall(r"\(([A-Z][A-Z_0-9]{3,})\)", text)
    code = codes[-1] if codes else ""
    if "No space left on device" in text and code in ("", "STD_EXCEPTION", "SYSTEM_ERROR"):
        code = "NOT_ENOUGH_SPACE"
    message = re.sub(r"^.*?DB::\w*Exception: ", "", text, count=1).strip()
    return (StoreUnavailable if code in PASSING else EngineError)(message, code)
