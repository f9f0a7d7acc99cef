"""A measure over a fact's rows."""

from dataclasses import dataclass

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.project.types import Type

COMBINE = {"sum": "sum", "avg": "sum", "min": "min", "max": "max"}
"""How the `_v` of parts combine, for the measures that have one."""


@dataclass(frozen=True)
class Measure:
    function: str
    argument: str = ""
    type: Type | None = None
    where: str = "1"
    wide: bool = False

    @property
    def condition(self) -> str:
        """Whether a row counts."""
        if self.function == "count":
            return f"({self.where})"
        return f"({self.where}) AND isNotNull(({self.argument}))"

    @property
    def value_type(self) -> str:
        """The type of `_v`. A sum is wide enough that it cannot wrap."""
        assert self.type
        if (self.wide or COMBINE[self.function] == "sum") and self.type.kind == "decimal":
            return f"Decimal(76, {self.type.places})"
        if self.wide:
            return "Int256"
        if COMBINE[self.function] == "sum" and self.type.kind != "float":
            return "Int128"
        return sql_type(self.type.required)

    @property
    def value(self) -> str:
        value = f"assumeNotNull(({self.argument}))"
        return f"CAST({value}, {literal(self.value_type)})" if self.function in COMBINE else value


ALL_ROWS = Measure("count")


WIDE_DIGITS = 57
"""The most digits of a measure's value on one row. A sum of 10^19 such values fits in 76."""
