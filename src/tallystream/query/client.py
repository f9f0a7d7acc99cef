"""The Python interface for reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, cast
from uuid import UUID

import pyarrow as pa

from tallystream.errors import UsageError
from tallystream.query.catalogue import Catalogue, catalogue, column_values
from tallystream.query.erased import Erased
from tallystream.query.latest import ConsistentReads, Reopen
from tallystream.query.model import Filter, Grain, Moment, Query, Result, Scope
from tallystream.query.operator_sql import run_sql
from tallystream.query.run import run_query
from tallystream.rendering import as_text
from tallystream.storage.database import Database

Where = Mapping[str, object] | Sequence[tuple[str, str, object]]


class Client:
    """Reads one project, as the operator or as one tenant."""

    def __init__(
        self,
        db: Database,
        scope: Scope,
        reopen: Reopen | None = None,
        erase: Callable[[Database, list[str], bool], Erased] | None = None,
    ) -> None:
        self._erase = erase
        self._reads = ConsistentReads(db, reopen)
        self._reopen = reopen
        self._scope = scope

    def for_tenant(self, value: object) -> "Client":
        """A client that sees what this tenant's token would."""
        self._require_operator("for_tenant")
        if value is None:
            raise UsageError("None is not a tenant. Give a value of the tenant column.")
        return Client(self._reads.db, Scope.for_tenant(as_text(value)), self._reopen)

    def query(
        self,
        name: str | Sequence[str],
        *,
        grain: Grain | None = None,
        by: str | Sequence[str] = (),
        where: Where | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        cumulative: bool = False,
        top: int | None = None,
        share: bool = False,
        timing: bool = False,
    ) -> pa.Table:
        """The rows of a metric, funnel or cohort, or of a list of metrics with a column for each.

        `where` is a dict that gives a column a value, None or a list of them, or it is a list of
        comparisons, such as `[("ms", ">=", 100), ("country", "!=", "DE")]`.
        """
        columns = (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
        query = Query(
            name,
            grain,
            columns,
            _filters(where or {}),
            start,
            end,
            cumulative,
            top,
            share=share,
            timing=timing,
        )
        return self.run(query).to_arrow()

    def run(self, query: Query) -> Result:
        """The whole result: also the resolved range, the freshness and any previous period."""
        return self._reads.read(lambda db: run_query(db, query, self._scope))

    def catalogue(self) -> Catalogue:
        return self._reads.read(lambda db: catalogue(db, self._scope))

    def values(self, fact: str, column: str, search: str = "", limit: int = 100) -> list[Any]:
        """A column's values, the most frequent first."""
        return self._reads.read(
            lambda db: column_values(db, fact, column, self._scope, search, limit)
        )

    def sql(self, statement: str) -> pa.Table:
        """The operator's own read-only SQL. Never pass it text from someone else."""
        self._require_operator("sql")
        return self._reads.read(lambda db: run_sql(db, statement))

    def erase(self, values: object, *, dry_run: bool = False) -> Erased:
        """Removes people, as `tallystream erase` does. `values` is one value, or several."""
        self._require_operator("erase")
        several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
        given = list(cast(Iterable[object], values)) if several else [values]
        if wrong := [it for it in given if not isinstance(it, str | Integral | UUID)]:
            raise UsageError(f"{wrong[0]!r} is not a person. Give a str, an int or a UUID.")
        if self._erase is None:
            raise UsageError("This client only reads. Open one with `tallystream.connect`.")
        return self._erase(self._reads.db, [str(value) for value in given], dry_run)

    def _require_operator(self, method: str) -> None:
        if not self._scope.is_operator:
            raise UsageError(f"`{method}` is for the operator, and this client is a tenant's.")


def _filters(where: Where) -> tuple[Filter, ...]:
    tests = [(c, "=", v) for c, v in where.items()] if isinstance(where, Mapping) else where
    filters: list[Filter] = []
    for test in tests:
        if not isinstance(test, tuple | list) or len(test) != 3:
            raise UsageError(
                f"{where!r} is not a filter. Give a dict, or a list such as [('ms', '>=', 100)]."
            )
        column, operator, wanted = test
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not values:
            raise UsageError(f"The filter on {column!r} has no values. Give one, or leave it out.")
        texts = [None if value is None else as_text(value) for value in values]
        filters += [(column, t) if operator == "=" else (column, operator, t) for t in texts]
    return tuple(filters)
