"""Exact, live product metrics from Kafka, on ClickHouse. These names are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from tallystream.errors import Error, ProjectError, Unavailable, UsageError

if TYPE_CHECKING:
    from tallystream.query.catalogue import Catalogue
    from tallystream.query.client import Client
    from tallystream.query.model import Query, Result
    from tallystream.runtime.connect import connect
    from tallystream.runtime.draining import Drained, drain
    from tallystream.runtime.loading import LoadedFile, load

__all__ = [
    "Catalogue",
    "Client",
    "Drained",
    "Error",
    "LoadedFile",
    "ProjectError",
    "Query",
    "Result",
    "Unavailable",
    "UsageError",
    "connect",
    "drain",
    "load",
]

# The engine takes half a second to import, which `tallystream --help` should not pay.
_MODULES = {
    "Catalogue": "query.catalogue",
    "Client": "query.client",
    "Drained": "runtime.draining",
    "LoadedFile": "runtime.loading",
    "Query": "query.model",
    "Result": "query.model",
    "connect": "runtime.connect",
    "drain": "runtime.draining",
    "load": "runtime.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
