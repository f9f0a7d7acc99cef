"""Structured logs on standard error: readable at a terminal, JSON elsewhere."""

import os
import sys

import structlog

from tallystream.errors import UsageError, suggest

LEVELS = ("debug", "info", "warning", "error")


def configure_logs_if_unset() -> None:
    """For the Python interface. Left alone, structlog prints into the caller's standard output."""
    if not structlog.is_configured():
        configure_logs()


def configure_logs() -> None:
    level = os.environ.get("TALLYSTREAM_LOG", "info").lower()
    if level not in LEVELS:
        raise UsageError(f"TALLYSTREAM_LOG is {level!r}. {suggest(level, LEVELS)}")
    at_terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if at_terminal else "iso", not at_terminal),
            # Plain tracebacks: the pretty ones print local variables, which hold messages.
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
            if at_terminal
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
