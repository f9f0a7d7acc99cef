"""What a scope may see. Every read gets its facts, columns and rows through this module."""

from collections.abc import Sequence

from tallystream.compiler.layout import FactLayout, Layout
from tallystream.errors import UsageError, suggest
from tallystream.project.types import Type
from tallystream.query.filters import Filter, filter_parts
from tallystream.query.model import Scope, UnknownName
from tallystream.query.values import parse_value
from tallystream.rendering import as_text
from tallystream.storage.selection import Selection

_UNORDERED = ("uuid", "array", "object", "any")


class Access:
    def __init__(self, layout: Layout, scope: Scope) -> None:
        self._layout = layout
        self._scope = scope
        self.facts = {
            name: fact for name, fact in layout.facts.items() if scope.is_operator or fact.tenant
        }

    def fact(self, name: str) -> FactLayout:
        if name not in self.facts:
            raise UnknownName(f"There is no fact {name!r}. {suggest(name, self.facts)}")
        return self.facts[name]

    def columns(self, facts: Sequence[FactLayout]) -> dict[str, Type]:
        """What may be grouped, filtered or listed by: the columns that all the facts share."""
        first, *others = map(self._columns, facts)
        return {
            column: kind
            for column, kind in first.items()
            if all(column in other and other[column].required == kind.required for other in others)
        }

    def select(
        self, facts: Sequence[FactLayout], by: Sequence[str] = (), where: Sequence[Filter] = ()
    ) -> list[Selection]:
        """The rows of each fact that pass the filters and belong to the scope."""
        columns = self.columns(facts)
        filters = [filter_parts(each, columns) for each in where]
        for column in (*by, *(column for column, _, _ in filters)):
            if column not in columns:
                raise UsageError(f"There is no column {column!r}. {suggest(column, columns)}")
        wanted: dict[str, list[object]] = {}
        comparisons: list[tuple[str, str, object]] = []
        for column, operator, text in filters:
            kind = columns[column]
            if operator not in ("=", "!=") and kind.kind in _UNORDERED:
                raise UsageError(f"{column!r} is {kind}, which has no order. Use = or !=.")
            value = None if text is None else self._value(column, kind, text)
            if operator == "=":
                wanted.setdefault(column, []).append(value)
            else:
                comparisons.append((column, operator, value))
        return [
            Selection(
                fact, tuple(by), (*self._tenant_filter(fact), *wanted.items()), tuple(comparisons)
            )
            for fact in facts
        ]

    def _columns(self, fact: FactLayout) -> dict[str, Type]:
        allowed = fact.columns if self._scope.is_operator else fact.expose
        return {column: fact.columns[column] for column in allowed}

    def _value(self, column: str, kind: Type, text: str) -> object:
        try:
            return parse_value(text, kind, self._layout.timezone)
        except ValueError:
            raise UsageError(
                f"{text!r} is not a value of {column!r}. Give one of type {kind.required}."
            ) from None

    def _tenant_filter(self, fact: FactLayout) -> list[tuple[str, list[object]]]:
        if self._scope.is_operator:
            return []
        assert fact.tenant
        assert self._scope.tenant is not None
        try:
            value = parse_value(self._scope.tenant, fact.columns[fact.tenant], "UTC")
        except ValueError:
            return [(fact.tenant, [])]
        # Tenant "07" of a text column is not tenant 7 of a numeric one.
        same = as_text(value).lower() == self._scope.tenant.lower()
        return [(fact.tenant, [value] if same else [])]
