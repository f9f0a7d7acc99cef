"""A stream, compiled: its contract, and the stages that take a message to each fact."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from tallystream.compiler.people import PersonPlan
from tallystream.project.model import Field
from tallystream.project.types import Type

CLASSES = ("not_an_object", "keyset_mismatch", "field_invalid", "rule_failed", "dimension_gap")
"""The classes of reject. The first that applies wins."""
NOT_AN_OBJECT, KEYSET_MISMATCH, FIELD_INVALID, RULE_FAILED, DIMENSION_GAP = CLASSES

ENVELOPE = {
    "_sent_at": Type("timestamp"),
    "_arrived_at": Type("timestamp"),
    "_load_id": Type("string"),
    "_key": Type("string", optional=True),
    "_partition": Type("int"),
    "_offset": Type("int"),
}
"""What expressions can read beside the fields."""

IS_DELETE, REPLACES, LOG_POSITION = CHANGE_COLUMNS = ("_is_delete", "_replaces", "_log_position")
"""What a change event has beside its fields: whether it is a `d`, whether its key may already have
a row, and its place in the database's log."""

DELETING = "_deleting"
"""The column that says whether a message deletes its key's row."""
INDEX, ELEMENTS, LIST = ELEMENT_COLUMNS = ("_index", "_elements", "_list")
"""What a fact with `each` stores: an element's place, the number of rows that its message gave the
route, and the route's `each`."""
REPLACING = "_replacing"
"""Marks the deleting row of a version that has no elements. It is stored with 0 as ELEMENTS."""
ARRAY = "_array"
"""The text of a message that is an array. An object counts as an array of one."""


@dataclass(frozen=True)
class Fault:
    """Why a message is rejected. It never holds a value of the message."""

    kind: str
    field: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Encoding:
    """How a change event writes a decimal, a date or a time."""

    name: str
    """`base64`, `text` or `base64_or_text`; `days`, `ms`, `us`, `ns` or `assumed_us`."""
    scale: int = 0
    """The places of a decimal in base64."""

    @property
    def is_time(self) -> bool:
        return self.name not in ("base64", "text", "base64_or_text")


@dataclass(frozen=True)
class Slot:
    """A declared field, and the column that holds its value while a batch is classified."""

    name: str
    field: Field
    column: str
    route: str | None = None
    """The route that declares it; None for the whole stream."""
    encoding: Encoding | None = None
    alias_of: str | None = None
    """For a slot that reads a field under one of its names, the column of that field."""
    in_element: bool = False
    """Whether it belongs to a list's element. Its keys then begin with `item`."""
    is_list: bool = False
    """Whether it reads the list that its route's `each` names. No expression sees it."""

    @property
    def binds(self) -> bool:
        """Whether the stream's contract rejects a message for this slot's state alone."""
        return not (self.route or self.alias_of or self.field.aliases)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.field.keys(self.name)

    @property
    def type(self) -> Type:
        """Of the value. `any` must be present, and may be null."""
        kind = self.field.type
        return kind.nullable if kind.kind == "any" else kind

    @property
    def state(self) -> str:
        return f"{self.column}_state"


def with_aliases(slots: Iterable[Slot]) -> tuple[Slot, ...]:
    """Puts a slot for each alias before its field's. A decoder reads it like any other."""
    every = []
    for slot in slots:
        for index, aliased in enumerate(slot.field.under_aliases()):
            column = f"{slot.column}_alias{index}"
            every.append(replace(slot, field=aliased, column=column, alias_of=slot.column))
        every.append(slot)
    return tuple(every)


@dataclass(frozen=True)
class Contract:
    slots: tuple[Slot, ...]
    """As `with_aliases` gives them."""
    timezone: str
    coerce: bool = True
    closed: bool = False
    """Whether an undeclared key rejects the message."""
    used: frozenset[str] | None = None
    """The columns that something reads; None for all. The others are checked and dropped."""
    changes: bool = False
    """Whether the messages are change events, whose rows the fields describe."""
    needed_by_deletes: frozenset[str] = frozenset()
    """The columns that keys are made of. A `d` is not checked for any other."""
    arrays: bool = False
    """Whether a message may be an array. The contract then gives its text as ARRAY."""
    of_elements: bool = False
    """Whether each text is an element, under the key `item`."""

    def keeps(self, slot: Slot) -> bool:
        return self.used is None or (slot.alias_of or slot.column) in self.used

    @cached_property
    def children(self) -> dict[tuple[str, ...], list[str]]:
        """The declared keys of the body, and of each object on the way to a field."""
        found: dict[tuple[str, ...], dict[str, None]] = {(): {}}
        for slot in self.slots:
            for depth, key in enumerate(slot.keys):
                found.setdefault(slot.keys[:depth], {})[key] = None
        return {path: list(keys) for path, keys in found.items()}


@dataclass(frozen=True)
class Stage:
    """One statement of a route. It adds columns to the rows that the stage before it kept."""

    columns: dict[str, str] = field(default_factory=dict)
    faults: tuple[tuple[str, Fault], ...] = ()
    """Conditions that reject a message, the first one first."""
    keep: str = "true"
    warnings: tuple[tuple[str, str], ...] = ()
    """Conditions that only log a warning, each with its name."""
    expressions: tuple[tuple[str, str], ...] = ()
    """The user's SQL in this stage, each with the field or rule to blame if it throws."""
    dimension: str | None = None
    """The dimension that it looks up. It gives `_key_text`, `_unknown`, `_missed`, `_waits`."""


@dataclass(frozen=True)
class ElementPlan:
    """How a route with `each` gets from a message to its elements."""

    each: str
    stages: tuple[Stage, ...]
    """Over messages. The last one splits the list."""
    carried: tuple[str, ...]
    """The message's columns that each of its elements gets."""
    contract: Contract
    replaces: bool
    """Whether the key is the message's alone, so that a version replaces all of another's rows."""
    kept: str
    """A clause that chooses the rows to store, among those that have passed every stage."""


@dataclass(frozen=True)
class RoutePlan:
    id: str
    """`FACT.ROUTE`, or `dimensions.NAME` for the rows of a dimension."""
    name: str
    target: str
    early: tuple[Stage, ...]
    """Up to the first lookup."""
    late: tuple[Stage, ...]
    columns: dict[str, str]
    """SQL over the last stage for each stored column."""
    parked_contract: Contract | None = None
    """What a private stream parks in place of the message: the values that `late` needs."""
    person: PersonPlan | None = None
    """For a route that gives its fact's `person`."""
    elements: ElementPlan | None = None
    """With this, `early` and `late` run over elements."""

    @property
    def dimensions(self) -> set[str]:
        return {stage.dimension for stage in self.late if stage.dimension}


@dataclass(frozen=True)
class StreamPlan:
    name: str
    contract: Contract
    checks: Stage | None
    routes: tuple[RoutePlan, ...]
    """The routes that are switched on."""
    feeds: tuple[RoutePlan, ...]
    """One for each dimension that the stream feeds."""
    skip_label: str | None
    snapshot: str | None
    private: bool
    reads_arrival: bool
    """Whether a row's values depend on when its message first arrived."""
    reads_sent_at: bool
    reads_key: bool
    """Whether expressions read a Kafka key that is not private."""
    parks: bool
