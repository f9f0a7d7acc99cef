"""Compiles one route: first its expressions, then, once its fact's types are known, its stages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import moment, sql_type
from tallystream.compiler import elements
from tallystream.compiler.contract import slot_faults
from tallystream.compiler.expressions import (
    BadExpression,
    Expressions,
    Term,
    Variable,
)
from tallystream.compiler.layout import DimensionLayout, FactLayout
from tallystream.compiler.lookups import FOUND, UNKNOWN, look_up
from tallystream.compiler.parked_key import parked_values_key
from tallystream.compiler.people import GIVEN_TIME, PersonPlan, if_read, person_text
from tallystream.compiler.plans import (
    ARRAY,
    CHANGE_COLUMNS,
    DELETING,
    ELEMENT_COLUMNS,
    ELEMENTS,
    ENVELOPE,
    INDEX,
    IS_DELETE,
    LIST,
    REPLACES,
    REPLACING,
    Contract,
    ElementPlan,
    RoutePlan,
    Slot,
    Stage,
)
from tallystream.compiler.retention import is_kept
from tallystream.compiler.stage_builder import StageBuilder, passing_deletes
from tallystream.compiler.values import as_text, convert
from tallystream.project.model import Check, Field, Location, Lookup, Project
from tallystream.project.types import Type

_DELETING_LATE = "_deleting_late"
"""DELETING for a change event, once the parts of `where` that read a lookup are known."""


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


@dataclass(frozen=True)
class StreamRules:
    """What a stream asks of the elements that one of its routes reads."""

    contract: Contract
    checks: Mapping[str, Term]
    """The stream's checks that read an element's field."""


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
        self.scope = dict(scope)
        self._expressions = expressions
        self._slots = slots
        self._own = [slot for slot in slots if slot.route and not slot.in_element]
        self._per_element = {slot.name for slot in slots if slot.in_element} | {INDEX}
        if self.route.each:
            self.scope[INDEX] = Variable(INDEX, Type("int"))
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
        if any(route.each for route in project.facts[fact].routes.values()):
            self.columns[INDEX] = self._stored(self.at, INDEX if self.route.each else "toInt64(0)")
        self.key = [self._stored((*self.at, "key"), text) for text in self.route.key]
        self.replaces = self._replaces_elements()
        """Whether it has `each` and a key of the message alone."""
        self.deletes = self.changes or bool(self.route.delete) or self.replaces

    def reads_element(self, term: Term) -> bool:
        return not term.reads.isdisjoint(self._per_element)

    def _replaces_elements(self) -> bool:
        fact = self.project.facts[self.id.partition(".")[0]]
        key = self.key or [self.columns[column] for column in fact.key if column in self.columns]
        if not (self.route.each and key):
            return False
        if any(map(self.reads_element, key)):
            if self.changes:
                raise self.project.error(
                    (*self.at, "each"),
                    "a change event does not say which elements it removes. Make the `key` the "
                    "table's own, so that each change replaces all of the row's elements.",
                )
            return False
        deciding = [*key, *(self.columns[c] for c in fact.version if c in self.columns)]
        deciding += [self.delete] if self.delete else []
        if any(self.reads_element(term) or self._is_late(term) for term in deciding):
            raise self.project.error(
                (*self.at, "each"),
                "with a key of the message alone, a version replaces all of its elements. Take "
                "the key, the version and `delete` from the message's own fields, or add one of "
                "the element's to the key.",
            )
        return True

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

    def _filter_stages(
        self, timezone: str, where: list[Term], slots: list[Slot], delete: Term | None
    ) -> list[Stage]:
        """Apply some parts of `where` that need no lookup, and find the deleting messages.

        The route's own `slots` bind only the messages that pass the parts which do not read them.
        """
        own = {slot.name for slot in slots if not slot.is_list}
        first, second = StageBuilder(timezone), StageBuilder(timezone)
        parts = [[t for t in where if t.reads.isdisjoint(own)], [t for t in where if t.reads & own]]
        if self.changes and slots is self._own:
            return self._change_filter_stages(first, *parts)
        if delete:
            parts = [[passing_deletes(term) for term in terms] for terms in parts]
        first.where(parts[0])
        second.where(parts[1])
        taken = " AND ".join(first.keep) or "true"
        needed = {slot.name for slot in slots}
        if delete:
            first.find_deletes(delete, where)
            needed = {read for term in self._identifying_terms() for read in term.reads}
        for test, fault in slot_faults([slot for slot in slots if not slot.is_list]):
            binds = taken if fault.field in needed else f"{taken} AND NOT {DELETING}"
            first.invalid.append((f"{binds} AND {test}", fault))
        if self.replaces and slots is not self._own:
            first.exempt_deletes()
            second.exempt_deletes()
        return [*first.stages(), *second.stages()]

    def _element_plan(
        self, fact: FactLayout, columns: Mapping[str, str], stream: StreamRules
    ) -> ElementPlan:
        """What concerns the message alone comes before its list is split, which may be empty."""
        contract, timezone, each = stream.contract, stream.contract.timezone, self.route.each or ""
        where = [t for t in self.where if not (self._is_late(t) or self.reads_element(t))]
        stages = self._filter_stages(
            timezone, where, self._own, self.delete if self.replaces else None
        )
        lists, builder = [slot for slot in self._own if slot.is_list], StageBuilder(timezone)
        builder.invalid += slot_faults(lists)
        builder.warnings += epoch_warnings(self._own)
        for label, term in self.checks.items():
            if not (self._is_late(term) or self.reads_element(term)):
                builder.check(label, self.route.checks[label], term)
        if self.replaces and (self.delete or self.changes):
            builder.exempt_deletes()
        elif self.replaces:
            builder.columns[DELETING] = "false"

        reads = {read for term in (*self.terms, *stream.checks.values()) for read in term.reads}
        reads -= {*self._per_element, *self._looked_up, *ENVELOPE}
        carried = sorted(self.scope[read].column for read in reads)
        carried += CHANGE_COLUMNS if self.changes else ()
        checked = all(slot.field.type.kind == "array" for slot in lists)
        text = lists[0].column if lists else ARRAY
        text = f"if({DELETING}, '[]', {text})" if self.replaces else text
        builder.columns |= elements.splitting_columns(text, carried)
        builder.invalid += elements.list_faults(each, checked=checked)
        kept = elements.ELEMENTS_OR_DELETE if self.replaces else ""
        if not self.replaces and (self.key or self.project.facts[fact.name].key):
            version = [columns[column] for column in fact.version] + [DELETING] * self.deletes
            kept = elements.one_for_each_key([columns[column] for column in fact.key], version)
        stages += builder.stages()
        return ElementPlan(each, tuple(stages), tuple(carried), contract, self.replaces, kept)

    def _element_filter_stages(self, timezone: str, stream: StreamRules) -> list[Stage]:
        """The stream's checks of elements, and then the route's `where` and fields for them."""
        slots = [slot for slot in self._slots if slot.in_element]
        builder = StageBuilder(timezone)
        builder.warnings += epoch_warnings([slot for slot in slots if not slot.route])
        for label, term in stream.checks.items():
            builder.check(label, self.project.streams[self.stream].checks[label], term)
        if self.replaces:
            builder.exempt_deletes()
        where = [
            term for term in self.where if self.reads_element(term) and not self._is_late(term)
        ]
        own, delete = [slot for slot in slots if slot.route], None if self.replaces else self.delete
        return [*builder.stages(), *self._filter_stages(timezone, where, own, delete)]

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
        for test, fault in slot_faults([slot for slot in self._own if not slot.is_list]):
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
            if self.reads_element(key):
                self._per_element.add(f"{alias}.{column}")
        self.lookups.append(_Lookup(alias, dimension, key, parks, prefix))

    def _default_columns(self) -> dict[str, str]:
        """A looked-up column has its own name, unless a field or an earlier lookup has taken it."""
        columns: dict[str, str] = {}
        for text, variable in self.scope.items():
            if not (variable.private or text.startswith("_") or text == self.route.each):
                short = self._looked_up.get(text, text)
                columns[text if short in columns else short] = text
        return columns

    def _is_late(self, term: Term) -> bool:
        return not term.reads.isdisjoint(self._looked_up)

    def plan(self, fact: FactLayout, timezone: str, stream: StreamRules) -> RoutePlan:
        """What needs no lookup comes first, so that a bad message is rejected and not parked."""
        identifying, versions, early, late_where, late = (StageBuilder(timezone) for _ in range(5))
        declared = self.project.facts[fact.name]
        late_where.where([term for term in self.where if self._is_late(term)])
        each = self.route.each
        early.warnings += epoch_warnings(
            [slot for slot in self._slots if slot.route and slot.in_element == bool(each)]
        )
        for label, term in self.checks.items():
            if self._is_late(term):
                late.check(label, self.route.checks[label], term)
            elif not each or self.reads_element(term):
                early.check(label, self.route.checks[label], term)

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
        of_elements = {INDEX: INDEX, ELEMENTS: ELEMENTS, LIST: literal(each)}
        if not each:
            of_elements = {INDEX: "toInt64(0)", ELEMENTS: "toInt64(1)", LIST: "''"}
        for index, (column, kind) in enumerate(fact.columns.items()):
            if column in ELEMENT_COLUMNS:
                columns[column] = of_elements[column]
                continue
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
            if self.replaces and fact.retention_days and self._gives_stored_time(fact):
                # A version that is past retention is skipped, and so replaces nothing.
                kept = is_kept(fact, self.columns[fact.time].sql, self.project.timezone)
                early.keep.append(f"(NOT {REPLACING} OR ifNull({kept}, true))")
            if self.changes and late_where.keep and not each:
                held[REPLACES] = "replaces", Type("bool")
                late_where.delete_untaken(_DELETING_LATE, DELETING)
                columns["_deleted"] = _DELETING_LATE
            else:
                late_where.exempt_deletes()
            late.exempt_deletes(columns["_deleted"])
        if each:
            held |= {INDEX: (INDEX, Type("int")), REPLACING: (REPLACING, Type("bool"))}
            filters = self._element_filter_stages(timezone, stream)
        else:
            where = [term for term in self.where if not self._is_late(term)]
            filters = self._filter_stages(timezone, where, self._own, self.delete)
        first = (
            *filters,
            *(stage for builder in (identifying, versions, early) for stage in builder.stages()),
        )
        rest = (*lookups, *late_where.stages(), *late.stages())
        memo, person = self._memo(held), self._person(fact, columns)
        split = self._element_plan(fact, columns, stream) if each else None
        return RoutePlan(self.id, self.name, fact.name, first, rest, columns, memo, person, split)

    def _gives_stored_time(self, fact: FactLayout) -> bool:
        """Whether the fact's time is a field of the message, in the column's own type."""
        timed = self.columns[fact.time]
        same = timed.type is not None and timed.type.kind == fact.columns[fact.time].kind
        return same and timed.bare and not (self._is_late(timed) or self.reads_element(timed))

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
        per_element = self.reads_element(term)
        if self.reads_element(timed) and not per_element:
            field_time = "NULL"
        return PersonPlan(
            person,
            time,
            before_lookups=not (self._is_late(term) or self._is_late(timed)),
            field=person_text(if_read(term.sql), term.type) if is_field else None,
            field_time=field_time,
            identity_item=place + 2 if place is not None and "_identity" in fact.key else None,
            per_element=per_element,
        )

    def _identity(self, own: list[tuple[str, Type | None]], shared: list[tuple[str, Type]]) -> str:
        """One text for a fact whose routes have keys of different kinds."""
        parts = [as_text(column, kind or Type("string")) for column, kind in own or shared]
        owner = self.name if own or not shared else ""
        position = ["toString(_source)", "toString(_partition)", "toString(_offset)"]
        position += [f"toString({INDEX})"] if self.route.each else []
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
