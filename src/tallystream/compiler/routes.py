"""Compiles the expressions of one route. `route_plan` then turns them into stages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tallystream.compiler.expressions import BadExpression, Expressions, Term, Variable
from tallystream.compiler.layout import DimensionLayout
from tallystream.compiler.plans import CHANGE_COLUMNS, INDEX, Slot
from tallystream.project.model import Check, Location, Lookup, Project
from tallystream.project.types import Type


@contextmanager
def located(project: Project, at: Location) -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        raise project.error(at, str(error)) from None


@dataclass(frozen=True)
class CompiledLookup:
    alias: str
    dimension: DimensionLayout
    key: Term
    parks: bool
    prefix: str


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
        self.fact = project.facts[fact]
        self.route = self.fact.routes[name]
        self.stream = self.route.stream or name
        self.changes = bool(project.streams[self.stream].envelope)
        self.scope = dict(scope)
        self._expressions = expressions
        self.slots = slots
        self.own_slots = [slot for slot in slots if slot.route and not slot.in_element]
        self.per_element = {slot.name for slot in slots if slot.in_element} | {INDEX}
        if self.route.each:
            self.scope[INDEX] = Variable(INDEX, Type("int"))
        self.looked_up: dict[str, str] = {}
        self.lookups: list[CompiledLookup] = []
        self._add_lookups(dimensions)
        with located(project, (*self.at, "where")):
            where = self.route.where
            self.where = expressions.conjuncts(where, self.scope) if where else []
        self.delete = self._compile_delete()
        self.checks = compile_checks(project, expressions, self.at, self.route.checks, self.scope)
        self.columns = {
            column: self._stored((*self.at, "columns", column), text)
            for column, text in (self.route.columns or self._default_columns()).items()
        }
        if any(route.each for route in self.fact.routes.values()):
            self.columns[INDEX] = self._stored(self.at, INDEX if self.route.each else "toInt64(0)")
        self.key = [self._stored((*self.at, "key"), text) for text in self.route.key]
        self.replaces = self._replaces_elements()
        """Whether it has `each` and a key of the message alone."""
        self.deletes = self.changes or bool(self.route.delete) or self.replaces

    def reads_element(self, term: Term) -> bool:
        return not term.reads.isdisjoint(self.per_element)

    def reads_lookup(self, term: Term) -> bool:
        return not term.reads.isdisjoint(self.looked_up)

    def _replaces_elements(self) -> bool:
        key = self.key or [self.columns[c] for c in self.fact.key if c in self.columns]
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
        deciding = [*key, *(self.columns[c] for c in self.fact.version if c in self.columns)]
        deciding += [self.delete] if self.delete else []
        if any(self.reads_element(term) or self.reads_lookup(term) for term in deciding):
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
    def key_terms(self) -> list[Term]:
        """The route's own key, or else its values for the fact's."""
        return self.key or [self.columns[column] for column in self.fact.key]

    @property
    def key_reads(self) -> set[str]:
        """The fields that the key is made of."""
        return {read for term in self.key_terms for read in term.reads}

    def _compile_delete(self) -> Term | None:
        if not self.route.delete:
            return None
        with located(self.project, (*self.at, "delete")):
            term = self._expressions.compile(self.route.delete, self.scope)
            return self._expressions.condition(term)

    def identifying_columns(self) -> list[str]:
        """The columns of the key and the version, which are all that a delete needs."""
        key = () if self.route.key else self.fact.key
        return [column for column in (*key, *self.fact.version) if column in self.columns]

    def identifying_terms(self) -> list[Term]:
        terms = [*self.key, *(self.columns[c] for c in self.identifying_columns())]
        terms += [self.delete] if self.delete else []
        if any(map(self.reads_lookup, terms)):
            raise self.project.error(
                (*self.at, "delete"),
                "a delete looks nothing up. Take `delete`, the key and the version from the "
                "message's own fields.",
            )
        return terms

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

    def _add_lookups(self, dimensions: Mapping[str, DimensionLayout]) -> None:
        """A route's lookup takes the place of its fact's lookup of the same name."""
        waiting = {
            alias: ((*owner, "lookups", alias), lookup)
            for owner, lookups in (
                (self.at[:2], self.fact.lookups),
                (self.at, self.route.lookups),
            )
            for alias, lookup in lookups.items()
            if owner == self.at or alias not in self.route.lookups
        }
        while waiting:
            alias = self._next_lookup({alias: it.key for alias, (_, it) in waiting.items()})
            at, lookup = waiting.pop(alias)
            self._add_lookup(at, alias, lookup, dimensions)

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
            self.looked_up[f"{alias}.{column}"] = column
            if self.reads_element(key):
                self.per_element.add(f"{alias}.{column}")
        self.lookups.append(CompiledLookup(alias, dimension, key, parks, prefix))

    def _default_columns(self) -> dict[str, str]:
        """A looked-up column has its own name, unless a field or an earlier lookup has taken it."""
        columns: dict[str, str] = {}
        for text, variable in self.scope.items():
            if not (variable.private or text.startswith("_") or text == self.route.each):
                short = self.looked_up.get(text, text)
                columns[text if short in columns else short] = text
        return columns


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
