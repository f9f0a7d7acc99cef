"""The actor of a funnel or a cohort, as SQL."""

from collections.abc import Iterable

from tallystream.clickhouse.quoting import name
from tallystream.compiler.layout import FactLayout


def actor_value(actor: str, facts: Iterable[FactLayout]) -> str:
    """For rows whose actor is not NULL. Facts that differ in its type are matched by its text."""
    value = f"assumeNotNull({name(actor)})"
    same_type = len({fact.columns[actor].required for fact in facts}) == 1
    return value if same_type else f"toString({value})"
