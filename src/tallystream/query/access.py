"""What a scope may see. Every read gets its facts, columns and rows through this module."""

from collections.abc import Sequence

from tallystream.compiler.layout import FactLayout, Layout
from tallystream.compiler.plans import ELEMENTS, LIST
from tallystream.errors import UsageError, suggest
from tallystream.project.types import Type
from tallystream.query.filters import Filter, filter_parts
from tallystream.query.model import Scope, UnknownName
from tallystream.query.values import parse_value
from tallystream.rendering import as_text
from tallystream.storage.selection import Selection

_UNORDERED = ("uuid", "array", "object", "any")


class WrongTenant(UsageError):
    """The scope's tenant is not a value that a fact's `tenant` column can hold."""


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
        return _shared([self._columns(fact) for fact in facts])

    def usable_facts(self) -> dict[str, FactLayout]:
        """Those whose `tenant` column can hold the scope's tenant. It is an error if none can."""
        usable, errors = {}, []
        for name, fact in self.facts.items():
            try:
                self._tenant_filter(fact)
                usable[name] = fact
            except WrongTenant as error:
                errors.append(error)
        if errors and not usable:
            raise errors[0]
        return usable

    def hidden_tenant_columns(self) -> list[str]:
        """The `tenant` columns that no fact exposes."""
        exposed = {column for fact in self.facts.values() for column in self._columns(fact)}
        return sorted({fact.tenant for fact in self.facts.values() if fact.tenant} - exposed)

    def select(
        self, facts: Sequence[FactLayout], by: Sequence[str] = (), where: Sequence[Filter] = ()
    ) -> list[Selection]:
        """The rows of each fact that pass the filters and belong to the scope.

        A tenant may filter by its own `tenant` column, so that an operator's link works for it.
        """
        listed = self.columns(facts)
        columns = _shared([self._columns(fact, fact.tenant) for fact in facts])
        filters = [filter_parts(each, columns) for each in where]
        unknown = [column for column in by if column not in listed]
        unknown += [column for column, _, _ in filters if column not in columns]
        if unknown:
            raise UsageError(f"There is no column {unknown[0]!r}. {suggest(unknown[0], listed)}")
        wanted: dict[str, list[object]] = {}
        comparisons: list[tuple[str, str, object]] = []
        for column, operator, text in filters:
            kind = columns[column]
            if operator not in ("=", "!=") and kind.kind in _UNORDERED:
                raise UsageError(f"{column!r} is {kind}, which has no order. Use = or !=.")
            value = None if text is None else self._value(column, kind, text)
            if operator == "=":
                # The engine's IN tells 0.0 from -0.0, although they are equal.
                is_float_zero = isinstance(value, float) and value == 0
                wanted.setdefault(column, []).extend([0.0, -0.0] if is_float_zero else [value])
            else:
                comparisons.append((column, operator, value))
        for fact in facts:
            for column, [own] in self._tenant_filter(fact):
                if column not in listed and own not in wanted.get(column, [own]):
                    raise UsageError(
                        f"The filter on {column!r} names another tenant. Yours is "
                        f"{self._scope.tenant!r}, so leave the filter out."
                    )
        return [
            Selection(
                fact, tuple(by), (*self._tenant_filter(fact), *wanted.items()), tuple(comparisons)
            )
            for fact in facts
        ]

    def _columns(self, fact: FactLayout, also: str | None = None) -> dict[str, Type]:
        own = [column for column in fact.columns if column not in (ELEMENTS, LIST)]
        allowed = own if self._scope.is_operator else (*fact.expose, also)
        return {column: fact.columns[column] for column in allowed if column}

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
        tenant, kind = self._scope.tenant, fact.columns[fact.tenant]
        assert tenant is not None
        wrong = f"The tenant {tenant!r} is not a value of {fact.tenant!r}, which is {kind}."
        try:
            value = parse_value(tenant, kind, "UTC")
        except ValueError:
            raise WrongTenant(f"{wrong} Name the tenant by its {fact.tenant!r}.") from None
        # Tenant "07" of a text column is not tenant 7 of a numeric one.
        if as_text(value).lower() != tenant.lower():
            raise WrongTenant(f"{wrong} If you mean {as_text(value)!r}, write it so.")
        return [(fact.tenant, [value])]


def _shared(tables: Sequence[dict[str, Type]]) -> dict[str, Type]:
    first, *others = tables
    return {
        column: kind
        for column, kind in first.items()
        if all(column in other and other[column].required == kind.required for other in others)
    }
