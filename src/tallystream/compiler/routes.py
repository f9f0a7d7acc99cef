"""Compiles one route: first its expressions, then, once its fact's types are known, its stages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import moment, sql_type
from tallystream.compiler.contract import slot_faults
from tallystream.compiler.expressions import (
    NEVER,
    BadExpression,
    Expressions,
    Term,
    Variable,
    any_of,
    is_true,
)
from tallystream.compiler.layout import DimensionLayout, FactLayout
from tallystream.compiler.lookups import FOUND, UNKNOWN, look_up
from tallystream.compiler.parked_key import parked_values_key
from tallystream.compiler.people import GIVEN_TIME, PersonPlan, if_read, person_text
from tallystream.compiler.plans import (
    CHANGE_COLUMNS,
    ENVELOPE,
    FIELD_INVALID,
    IS_DELETE,
    REPLACES,
    RULE_FAILED,
    Contract,
    Fault,
    RoutePlan,
    Slot,
    Stage,
)
from tallystream.compiler.retention import is_kept
from tallystream.compiler.values import as_text, convert
from tallystream.project.model import Check, Field, Location, Lookup, Project
from tallystream.project.types import Type

_FAILED = "the expression fails"
DELETING = "_deleting"
"""The column that says whether a message deletes its key's row."""
_DELETING_LATE = "_deleting_late"
"""The same for a change event, once the parts of `where` that read a lookup are known."""


@contextmanager
def located(project: Project, at: Location) -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        raise project.error(at, str(error)) from None


@dataclass(frozen=True)
class _Lookup:
    alias: str
    dimension: DimensionLayout
    key: Term
    parks: bool
    prefix: str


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

    def evaluate(self, label: str, term: Term) -> str:
        if not term.bare:
            self.expressions.append((f"({term.sql}, {term.fails})", label))
        if term.fails != NEVER:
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
        false = f"ifNull(({self.evaluate(label, term)}) = 0, false)"
        if check.otherwise == "warn":
            self.invalid = [case for case in self.invalid if case[1].field != label]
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

    def exempt_deletes(self, flag: str = DELETING, but: str = "") -> None:
        """A deleting message passes all that the stage has so far, and gets empty columns.

        `flag` is the column that marks such a message, and `but` one whose value it keeps.
        """
        for tests in (self.invalid, self.broken):
            tests[:] = [(f"NOT {flag} AND ({test})", fault) for test, fault in tests]
        self.warnings = [(f"NOT {flag} AND ({test})", label) for test, label in self.warnings]
        self.keep = [f"({flag} OR {test})" for test in self.keep]
        self.expressions = [
            (f"if({flag}, '', toString({sql}))", label) for sql, label in self.expressions
        ]
        for column, kind in self._types.items():
            if column != but:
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


class RouteCompiler:
    def __init__(
        self,
        project: Project,
        expressions: Expressions,
        fact: str,
        name: str,
        slots: list[Slot],
        scope: Mapping[str, Variable],
        dimensions: Mapping[str, DimensionLayout],
    ) -> None:
        """`slots` are the stream's and this route's, and `scope` names them and the envelope."""
        self.project = project
        self.name = name
        self.id = f"{fact}.{name}"
        self.at: Location = ("facts", fact, "from", name)
        self.route = project.facts[fact].routes[name]
        self.stream = self.route.stream or name
        self.changes = bool(project.streams[self.stream].envelope)
        self.deletes = self.changes or bool(self.route.delete)
        self.scope = dict(scope)
        self._expressions = expressions
        self._own = [slot for slot in slots if slot.route]
        self._looked_up: dict[str, str] = {}
        self.lookups: list[_Lookup] = []
        waiting = {
            alias: ((*owner, "lookups", alias), lookup)
            for owner, lookups in (
                (self.at[:2], project.facts[fact].lookups),
                (self.at, self.route.lookups),
            )
            for alias, lookup in lookups.items()
            if owner == self.at or alias not in self.route.lookups
        }
        while waiting:
            alias = self._next_lookup({alias: it.key for alias, (_, it) in waiting.items()})
            at, lookup = waiting.pop(alias)
            self._add_lookup(at, alias, lookup, dimensions)
        with located(project, (*self.at, "where")):
            where = self.route.where
            self.where = expressions.conjuncts(where, self.scope) if where else []
        self.delete = self._compile_delete()
        self.checks = compile_checks(project, expressions, self.at, self.route.checks, self.scope)
        self.columns = {
            column: self._stored((*self.at, "columns", column), text)
            for column, text in (self.route.columns or self._default_columns()).items()
        }
        self.key = [self._stored((*self.at, "key"), text) for text in self.route.key]

    @property
    def terms(self) -> list[Term]:
        keys = [lookup.key for lookup in self.lookups]
        delete = [self.delete] if self.delete else []
        return [
            *keys,
            *delete,
            *self.where,
            *self.checks.values(),
            *self.columns.values(),
            *self.key,
        ]

    @property
    def key_reads(self) -> set[str]:
        """The fields that the key is made of."""
        shared = self.project.facts[self.id.partition(".")[0]].key
        terms = self.key or [self.columns[column] for column in shared]
        return {read for term in terms for read in term.reads}

    def _compile_delete(self) -> Term | None:
        if not self.route.delete:
            return None
        with located(self.project, (*self.at, "delete")):
            term = self._expressions.compile(self.route.delete, self.scope)
            return self._expressions.condition(term)

    def _identifying_columns(self) -> list[str]:
        """The columns of the key and the version, which are all that a delete needs."""
        fact = self.project.facts[self.id.partition(".")[0]]
        return [
            c for c in (*(() if self.route.key else fact.key), *fact.version) if c in self.columns
        ]

    def _identifying_terms(self) -> list[Term]:
        terms = [*self.key, *(self.columns[c] for c in self._identifying_columns())]
        terms += [self.delete] if self.delete else []
        if any(map(self._is_late, terms)):
            raise self.project.error(
                (*self.at, "delete"),
                "a delete looks nothing up. Take `delete`, the key and the version from the "
                "message's own fields.",
            )
        return terms

    def _filter_stages(self, timezone: str) -> list[Stage]:
        """Apply the parts of `where` that need no lookup, and find the deleting messages.

        The route's own fields bind only the messages that pass the parts which do not read them.
        """
        own = {slot.name for slot in self._own}
        early = [term for term in self.where if not self._is_late(term)]
        first, second = StageBuilder(timezone), StageBuilder(timezone)
        parts = [[t for t in early if t.reads.isdisjoint(own)], [t for t in early if t.reads & own]]
        if self.changes:
            return self._change_filter_stages(first, *parts)
        if self.delete:
            parts = [[passing_deletes(term) for term in terms] for terms in parts]
        first.where(parts[0])
        second.where(parts[1])
        taken = " AND ".join(first.keep) or "true"
        needed = own
        if self.delete:
            first.find_deletes(self.delete, early)
            needed = {read for term in self._identifying_terms() for read in term.reads}
        for test, fault in slot_faults(self._own):
            binds = taken if fault.field in needed else f"{taken} AND NOT {DELETING}"
            first.invalid.append((f"{binds} AND {test}", fault))
        return [*first.stages(), *second.stages()]

    def _change_filter_stages(
        self, builder: StageBuilder, shared: list[Term], own: list[Term]
    ) -> list[Stage]:
        """`own` are the parts of `where` that read the route's own fields."""
        builder.where([*shared, *own])
        taken = " AND ".join([*builder.keep[: len(shared)], f"NOT {IS_DELETE}"])
        builder.delete_untaken(DELETING, IS_DELETE, self.delete)
        needed = {read for term in self._identifying_terms() for read in term.reads}
        needed |= {read for term in own for read in term.reads}
        faults = []
        for test, fault in slot_faults(self._own):
            binds = taken if fault.field in needed else f"{taken} AND NOT {DELETING}"
            if fault.field in self.key_reads:
                binds = f"({IS_DELETE} OR {REPLACES} OR {taken})"
            faults.append((f"{binds} AND {test}", fault))
        builder.invalid[:0] = faults
        return builder.stages()

    def _stored(self, at: Location, text: str) -> Term:
        with located(self.project, at):
            term = self._expressions.compile(text, self.scope)
        for copied in sorted(term.copies):
            if self.scope[copied].private and not self.project._stored:
                raise self.project.error(
                    at,
                    f"this would store the private field {copied!r} in a form that can be read. "
                    "Store a test of it, its length, its domain or a hash such as "
                    "`hex(SHA256(...))`, or remove `private` from each field that reads the value.",
                )
        return term

    def _next_lookup(self, keys: Mapping[str, str]) -> str:
        """The first lookup whose key needs none of the others, which may be listed after it."""
        for alias, key in keys.items():
            if not any(f"{other}." in key for other in keys):
                return alias
            # The text may also be part of a field's name, or of a string.
            with suppress(BadExpression):
                self._expressions.compile(key, self.scope)
                return alias
        return next(iter(keys))

    def _add_lookup(
        self, at: Location, alias: str, lookup: Lookup, dimensions: Mapping[str, DimensionLayout]
    ) -> None:
        dimension = dimensions[lookup.dimension or alias]
        key = self._stored((*at, "key"), lookup.key)
        parks, prefix = lookup.missing == "park", f"_l{len(self.lookups)}"
        always = parks and key.type is not None and not key.type.optional
        for index, (column, kind) in enumerate(dimension.columns.items()):
            if column in CHANGE_COLUMNS:
                continue
            if f"{alias}.{column}" in self.scope:
                raise self.project.error(at, f"a field is named {alias}.{column} too. Rename one.")
            variable = Variable(f"{prefix}_{index}", kind if always else kind.nullable)
            self.scope[f"{alias}.{column}"] = variable
            self._looked_up[f"{alias}.{column}"] = column
        self.lookups.append(_Lookup(alias, dimension, key, parks, prefix))

    def _default_columns(self) -> dict[str, str]:
        """A looked-up column has its own name, unless a field or an earlier lookup has taken it."""
        columns: dict[str, str] = {}
        for text, variable in self.scope.items():
            if not variable.private and not text.startswith("_"):
                short = self._looked_up.get(text, text)
                columns[text if short in columns else short] = text
        return columns

    def _is_late(self, term: Term) -> bool:
        return not term.reads.isdisjoint(self._looked_up)

    def plan(self, fact: FactLayout, timezone: str) -> RoutePlan:
        """What needs no lookup comes first, so that a bad message is rejected and not parked."""
        identifying, versions, early, late_where, late = (StageBuilder(timezone) for _ in range(5))
        declared = self.project.facts[fact.name]
        late_where.where([term for term in self.where if self._is_late(term)])
        early.warnings += epoch_warnings(self._own)
        for label, term in self.checks.items():
            (late if self._is_late(term) else early).check(label, self.route.checks[label], term)

        held: dict[str, tuple[str, Type]] = {}

        def store(column: str, label: str, term: Term, kind: Type, identifies: bool = False) -> str:
            if self._is_late(term):
                late.column(column, label, term, kind)
                return column
            builder = identifying if identifies and self.deletes else early
            if (
                identifies
                and self.changes
                and label in declared.version
                and label not in declared.key
            ):
                # A `d` may hold nothing but the key.
                builder = builder if column.startswith("_k") else versions
            builder.column(column, label, term, kind)
            held[column] = label, kind
            return column

        columns = {}
        for index, (column, kind) in enumerate(fact.columns.items()):
            term = self.columns.get(column, Term("NULL", None))
            identifies = column in self._identifying_columns()
            if column in CHANGE_COLUMNS and self.changes:
                term, identifies = Term(column, kind.required, bare=True), True
            columns[column] = store(f"_c{index}", column, term, kind, identifies)
        own_key = [
            (store(f"_k{i}", text, term, (term.type or Type("string")).required, True), term.type)
            for i, (text, term) in enumerate(zip(self.route.key, self.key, strict=True))
        ]
        if fact.indexed:
            columns["_deleted"] = DELETING if self.deletes else "false"
        if "_identity" in fact.key:
            shared = [(columns[c], fact.columns[c]) for c in self.project.facts[fact.name].key]
            columns["_identity"] = self._identity(own_key, shared)
        lookups = []
        for lookup in self.lookups:
            key = lookup.key
            if not self._is_late(key) and key.type:
                column = store(f"{lookup.prefix}_key", lookup.alias, key, key.type)
                key = Term(column, key.type, bare=True)
            lookups.append(self._lookup_stage(lookup, key, timezone))
        if fact.retention_days:
            timed = late if self._is_late(self.columns[fact.time]) else early
            timed.keep.append(is_kept(fact, columns[fact.time], self.project.timezone))
        if self.deletes:
            held[DELETING] = "delete", Type("bool")
            early.exempt_deletes()
            if fact.person and self._field_time(fact) != "NULL":
                early.columns[GIVEN_TIME] = self._field_time(fact)
            versions.exempt_deletes(IS_DELETE)
            if self.changes and late_where.keep:
                held[REPLACES] = "replaces", Type("bool")
                late_where.delete_untaken(_DELETING_LATE, DELETING)
                columns["_deleted"] = _DELETING_LATE
            else:
                late_where.exempt_deletes()
            late.exempt_deletes(columns["_deleted"])
        first = (
            *self._filter_stages(timezone),
            *(stage for builder in (identifying, versions, early) for stage in builder.stages()),
        )
        rest = (*lookups, *late_where.stages(), *late.stages())
        memo, person = self._memo(held), self._person(fact, columns)
        return RoutePlan(self.id, self.name, fact.name, first, rest, columns, memo, person)

    def _field_time(self, fact: FactLayout) -> str:
        """The fact's time if it is one of the message's fields and could be read, else NULL."""
        timed = self.columns[fact.time]
        is_time = timed.type is not None and timed.type.kind in ("timestamp", "date")
        if not (timed.type and is_time and timed.bare) or self._is_late(timed):
            return "NULL"
        return moment(if_read(timed.sql), timed.type, self.project.timezone)

    def _person(self, fact: FactLayout, columns: Mapping[str, str]) -> PersonPlan | None:
        if not fact.person or not (term := self.columns.get(fact.person)) or not term.type:
            return None
        kind, timed, zone = (
            fact.columns[fact.person],
            self.columns[fact.time],
            self.project.timezone,
        )
        person = person_text(columns[fact.person], kind)
        time = moment(columns[fact.time], fact.columns[fact.time], zone)
        key = self.key or [self.columns[c] for c in self.project.facts[fact.name].key]
        place = key.index(term) if term in key else None
        field_time = self._field_time(fact)
        given_time = field_time if field_time == "NULL" else GIVEN_TIME
        if self.deletes:
            in_key = person_text(f"_k{place}", term.type) if self.key else person
            person = f"if({DELETING}, {'NULL' if place is None else in_key}, {person})"
            time = f"if({DELETING}, {'NULL' if self._is_late(term) else given_time}, {time})"
        is_field = term.bare and not self._is_late(term)
        return PersonPlan(
            person,
            time,
            before_lookups=not (self._is_late(term) or self._is_late(timed)),
            field=person_text(if_read(term.sql), term.type) if is_field else None,
            field_time=field_time,
            identity_item=place + 2 if place is not None and "_identity" in fact.key else None,
        )

    def _identity(self, own: list[tuple[str, Type | None]], shared: list[tuple[str, Type]]) -> str:
        """One text for a fact whose routes have keys of different kinds."""
        parts = [as_text(column, kind or Type("string")) for column, kind in own or shared]
        owner = self.name if own or not shared else ""
        position = ["toString(_source)", "toString(_partition)", "toString(_offset)"]
        return f"toString([{', '.join([literal(owner), *(parts or position)])}])"

    def _lookup_stage(self, lookup: _Lookup, key: Term, timezone: str) -> Stage:
        builder, dimension = StageBuilder(timezone), lookup.dimension
        given = builder.evaluate(lookup.alias, key)
        source, kind = key.type or Type("string"), dimension.columns[dimension.key]
        if self.deletes:
            given = f"if({DELETING}, NULL, {given})"
            builder.exempt_deletes()
        given = f"CAST({given}, {literal(sql_type(source.nullable))})"
        wanted = (
            given if source.required == kind.required else convert(given, source, kind, timezone)
        )
        row = f"{lookup.prefix}_row"
        columns = {row: look_up(dimension, wanted)}
        for index, column in enumerate(dimension.columns):
            if column in CHANGE_COLUMNS:
                continue
            variable = self.scope[f"{lookup.alias}.{column}"]
            value = f"tupleElement({row}, {index + 2})"
            plain = variable.type.optional or variable.type.item
            columns[variable.column] = value if plain else f"assumeNotNull({value})"
        state = f"tupleElement({row}, 1)"
        columns["_unknown"] = f"isNotNull({wanted}) AND {state} = {UNKNOWN}"
        columns["_missed"] = f"isNotNull({given}) AND {state} != {FOUND}"
        columns["_waits"] = "_missed" if lookup.parks else "false"
        columns["_key_text"] = (
            f"if(_unknown OR _waits, coalesce({as_text(wanted, kind)}, toString({given}), ''), '')"
        )
        faults, blamed = tuple(builder.invalid), tuple(builder.expressions)
        return Stage(columns, faults, "NOT _waits", (), blamed, dimension.name)

    def _memo(self, held: dict[str, tuple[str, Type]]) -> Contract | None:
        if not self.project.is_private(self.stream) or not any(it.parks for it in self.lookups):
            return None
        needed = {read for term in self.terms if self._is_late(term) for read in term.reads}
        for read in sorted(needed - self._looked_up.keys()):
            variable = self.scope[read]
            if variable.private:
                raise self.project.error(
                    self.at,
                    f"one expression reads both a lookup and the private field {read!r}, which a "
                    "parked message would have to keep. Split it, or set `missing: keep`.",
                )
            if not read.startswith("_"):
                held[variable.column] = read, variable.type
        # Under other columns, a parked message lacks this key. It is then rejected, for `replay`.
        version = parked_values_key(self.id, held.values())
        held["_memo"] = "parked columns", Type("bool")
        slots = [
            Slot(
                label,
                Field.model_construct(type=_spelled(kind), path=[version, str(index)]),
                column,
            )
            for index, (column, (label, kind)) in enumerate(reversed(held.items()))
        ]
        return Contract(tuple(slots), "UTC")


def _spelled(kind: Type) -> Type:
    """A column of unchecked JSON holds its text, and is parked as that text."""
    unchecked = kind.kind in ("array", "object", "any") and not kind.item
    return replace(kind, kind="string") if unchecked else kind


def compile_checks(
    project: Project,
    expressions: Expressions,
    at: Location,
    checks: Mapping[str, Check],
    scope: Mapping[str, Variable],
) -> dict[str, Term]:
    terms = {}
    for label, check in checks.items():
        with located(project, (*at, "checks", label)):
            terms[label] = expressions.condition(expressions.compile(check.test, scope))
    return terms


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
