"""Builds one stage of a route: its columns, and the conditions that reject, skip or warn."""

from collections.abc import Collection
from dataclasses import replace

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.expressions import NEVER, Term, any_of, is_true
from tallystream.compiler.plans import (
    DELETING,
    ENVELOPE,
    FIELD_INVALID,
    REPLACES,
    RULE_FAILED,
    Fault,
    Slot,
    Stage,
)
from tallystream.compiler.values import convert
from tallystream.project.model import Check
from tallystream.project.types import Type

_FAILED = "the expression fails"


class StageBuilder:
    """Gathers the columns, faults and warnings of one stage."""

    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self.columns: dict[str, str] = {}
        self.invalid: list[tuple[str, Fault]] = []
        self.broken: list[tuple[str, Fault]] = []
        self.warnings: list[tuple[str, str]] = []
        self.expressions: list[tuple[str, str]] = []
        self.keep: list[str] = []
        self._types: dict[str, Type] = {}

    def evaluate(self, label: str, term: Term, *, failure_rejects: bool = True) -> str:
        if not term.bare:
            self.expressions.append((f"({term.sql}, {term.fails})", label))
        if failure_rejects and term.fails != NEVER:
            self.invalid.append((term.fails, Fault(FIELD_INVALID, label, _FAILED)))
        return term.sql

    def where(self, terms: list[Term]) -> None:
        for term in terms:
            reached = " AND ".join([*self.keep, f"({term.fails})"])
            guarded = term if term.fails == NEVER else replace(term, fails=reached)
            self.keep.append(is_true(self.evaluate("where", guarded)))
        # One part may guard the next, so they throw or not as a whole.
        self.expressions = [(" AND ".join(self.keep), "where")] if terms else []

    def check(self, label: str, check: Check, term: Term) -> None:
        warns = check.otherwise == "warn"
        false = f"ifNull(({self.evaluate(label, term, failure_rejects=not warns)}) = 0, false)"
        if warns:
            self.warnings.append((any_of([false, term.fails]), label))
        else:
            self.broken.append((false, Fault(RULE_FAILED, label, f"false: {check.test}")))

    def column(self, column: str, label: str, term: Term, kind: Type) -> None:
        value, self._types[column] = self.evaluate(label, term), kind
        if term.bare and term.type == kind and term.reads.isdisjoint(ENVELOPE):
            self.columns[column] = value
            return
        if term.type is None:
            value = "[]" if kind.item else value
        elif not (term.bare and term.type.required == kind.required):
            value = self._converted(label, value, term.type, kind)
        if not kind.optional and not kind.item:
            if term.type is None or term.type.optional:
                self.invalid.append((f"isNull({term.sql})", Fault(FIELD_INVALID, label, "NULL")))
            value = f"assumeNotNull(CAST({value}, {literal(sql_type(kind.nullable))}))"
        self.columns[column] = f"CAST({value}, {literal(sql_type(kind))})"

    def find_deletes(self, delete: Term, where: list[Term]) -> None:
        """Adds the column DELETING. A message that `where` is false for deletes nothing."""
        taken = " AND ".join([*(f"ifNull(({term.sql}) != 0, true)" for term in where), "true"])
        self.columns[DELETING] = f"CAST({taken} AND {is_true(delete.sql)}, 'Bool')"
        self.expressions.append((self.columns[DELETING], "delete"))
        # `where` reads the column, which is not there when its failures are searched for.
        self.expressions = [
            (sql.replace(DELETING, "false"), label) for sql, label in self.expressions
        ]
        if delete.fails != NEVER:
            self.invalid.append(
                (f"{taken} AND ({delete.fails})", Fault(FIELD_INVALID, "delete", _FAILED))
            )

    def exempt_deletes(self, flag: str = DELETING, but: Collection[str] = ()) -> None:
        """A deleting message passes all that the stage has so far, and gets empty columns.

        `flag` is the column that marks such a message, and `but` those whose values it keeps.
        """
        for tests in (self.invalid, self.broken):
            tests[:] = [(f"NOT {flag} AND ({test})", fault) for test, fault in tests]
        self.warnings = [(f"NOT {flag} AND ({test})", label) for test, label in self.warnings]
        self.keep = [f"({flag} OR {test})" for test in self.keep]
        self.expressions = [
            (f"if({flag}, '', toString({sql}))", label) for sql, label in self.expressions
        ]
        for column, kind in self._types.items():
            if column not in but:
                empty = f"defaultValueOfTypeName({literal(sql_type(kind))})"
                self.columns[column] = f"if({flag}, {empty}, {self.columns[column]})"

    def delete_untaken(self, column: str, deletes: str, delete: Term | None = None) -> None:
        """For change events, after `where`. Adds `column`, which marks those that delete.

        They are the events that `deletes` marks or `delete` is true for, and those that may
        replace a row with one that `where` does not take.
        """
        taken = " AND ".join([*self.keep, "true"])
        kept = "true"
        if delete:
            if delete.fails != NEVER:
                delete = replace(delete, fails=f"{taken} AND ({delete.fails})")
            kept = f"NOT {is_true(self.evaluate('delete', delete))}"
        self.keep = [f"({REPLACES} OR {taken})"]
        self.exempt_deletes(deletes)
        self.columns[column] = f"CAST({deletes} OR NOT ({taken} AND {kept}), 'Bool')"

    def _converted(self, label: str, value: str, source: Type, kind: Type) -> str:
        if source.item and kind.item:
            item = convert("item", source.item, kind.item, self.timezone)
            lost = f"arrayExists(item -> isNull({item}), {value})"
            converted = f"arrayMap(item -> assumeNotNull({item}), {value})"
        else:
            converted = convert(value, source, kind, self.timezone)
            lost = f"isNull({converted}) AND isNotNull({value})"
        reason = f"cannot be held as {kind.required}"
        self.invalid.append((lost, Fault(FIELD_INVALID, label, reason)))
        return converted

    def stages(self) -> list[Stage]:
        stage = Stage(
            self.columns,
            (*self.invalid, *self.broken),
            " AND ".join(self.keep) or "true",
            tuple(self.warnings),
            tuple(self.expressions),
        )
        return [] if stage == Stage() else [stage]


def passing_deletes(condition: Term) -> Term:
    """A deleting message may lack what a part of `where` reads, and is taken all the same."""
    return replace(condition, sql=f"({DELETING} OR {is_true(condition.sql)})", bare=False)


def epoch_warnings(slots: list[Slot]) -> list[tuple[str, str]]:
    """Notices a recent time in a coarser unit than the declared one. It would be read as 1970."""
    # A second of the true time is read as this many nanoseconds.
    coarser = {
        "ms": {"seconds": 10**6},
        "us": {"seconds": 10**3, "milliseconds": 10**6},
        "ns": {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6},
    }
    return [
        (
            f"ifNull(toUnixTimestamp64Micro({slot.column}) "
            f"BETWEEN {10**6 * factor} AND {4 * 10**6 * factor}, false)",
            f"{slot.name} is read as epoch {slot.field.unit}, but looks like {unit}",
        )
        for slot in slots
        for unit, factor in coarser.get(slot.field.unit or "", {}).items()
    ]
