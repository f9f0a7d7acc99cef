"""Selects a route's rows as a fact's or a dimension's table holds them."""

from tallystream.batch.classified import Output
from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.quoting import name, names


def stored_rows(output: Output, ours: dict[str, str]) -> tuple[list[str], str]:
    """A table's columns and a select of them. `ours` are those that the route does not give."""
    columns = output.route.columns
    named = ", ".join(f"{sql} AS {name(column)}" for column, sql in columns.items())
    added = ", ".join(f"{sql} AS {column}" for column, sql in ours.items())
    select = f"SELECT *, {added} FROM (SELECT {named}, {names(ORIGIN)} FROM ({output.select}))"
    return [*columns, *ORIGIN, *ours], select
