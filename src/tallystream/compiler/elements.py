"""The SQL that turns a message into a row for each element of a list, for a route with `each`."""

from collections.abc import Sequence

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.contract import CARRIED, exact_document, without_fences
from tallystream.compiler.plans import (
    DELETING,
    ELEMENTS,
    FIELD_INVALID,
    INDEX,
    REPLACING,
    Contract,
    ElementPlan,
    Fault,
    Slot,
)
from tallystream.project.elements import ITEM

MAX_ELEMENTS = 100_000
MAX_REPEATED_BYTES = 2**26
"""What a message's own values may add up to, once each of its rows has a copy."""
TEXTS, SIZE = "_texts", "_size"
"""The columns of a message's elements as JSON, and of the bytes that each of its rows repeats."""


def splitting_columns(text: str, carried: Sequence[str]) -> dict[str, str]:
    """TEXTS and SIZE, from SQL for the list's text. An absent list is empty."""
    return {
        "_list_text": exact_document(f"ifNull({text}, '[]')"),
        TEXTS: f"arrayMap(x -> {without_fences('x')}, JSONExtractArrayRaw(_list_text))",
        SIZE: f"byteSize({', '.join([CARRIED, *carried])})",
    }


def list_faults(each: str, *, checked: bool) -> list[tuple[str, Fault]]:
    """Over `splitting_columns`. The contract may have `checked` that the text is an array."""
    reasons = {
        "false" if checked else "JSONType(_list_text) != 'Array'": "expected a JSON array",
        f"length({TEXTS}) > {MAX_ELEMENTS}": f"more than {MAX_ELEMENTS:,} elements",
        f"length({TEXTS}) * {SIZE} > {MAX_REPEATED_BYTES}": (
            f"its rows would repeat more than {MAX_REPEATED_BYTES:,} bytes of the message"
        ),
    }
    return [(test, Fault(FIELD_INVALID, each, reason)) for test, reason in reasons.items()]


def element_texts(lists: str) -> str:
    """Selects each element's `message` by its `_row`, its `place`, and a `text` to decode."""
    return f"""
        SELECT _row AS message, toInt32(_place - 1) AS place,
            concat('{{"{ITEM}":', _text, '}}') AS text
        FROM ({lists}) ARRAY JOIN {TEXTS} AS _text, arrayEnumerate({TEXTS}) AS _place"""


def element_rows(plan: ElementPlan, lists: str, decoded: str) -> str:
    """Joins each element's fields to its message's.

    In the table `decoded`, `_offset` is the message's row and `_partition` the element's place.
    Where a message replaces all of its key's rows, it also gets a deleting row, at place -1.
    """
    carried, fields = plan.carried, _decoded_columns(plan.contract)
    flags = [f"CAST({INDEX} < 0, 'Bool') AS {DELETING}"] if plan.replaces else []
    replacing = f"{INDEX} < 0 AND NOT _deletes" if plan.replaces else "false"
    deletes = [f"{DELETING} AS _deletes"] if plan.replaces else []
    places = f"toInt64(arrayJoin(range({-plan.replaces}, toInt32(length({TEXTS})))))"
    keys = ["toUInt32(_offset) AS _row", f"toInt64(_partition) AS {INDEX}"]
    return f"""
        SELECT {", ".join([CARRIED, *carried, INDEX, *fields, *flags])},
            CAST({replacing}, 'Bool') AS {REPLACING}
        FROM (
            SELECT {", ".join([CARRIED, *carried, *deletes])}, {places} AS {INDEX}
            FROM ({lists})) AS messages
        LEFT JOIN (
            SELECT {", ".join([*keys, *fields])} FROM (SELECT * EXCEPT (_row) FROM {decoded})
        ) AS elements USING (_row, {INDEX})"""


def _decoded_columns(contract: Contract) -> list[str]:
    slots: list[Slot] = [slot for slot in contract.slots if not slot.alias_of]
    values = [slot.column for slot in slots if contract.keeps(slot)]
    return [*values, *(slot.state for slot in slots if slot.route)]


def one_for_each_key(key: Sequence[str], version: Sequence[str]) -> str:
    """A clause that keeps a message's best element for each key: on a tie, the first."""
    order = [*(f"{column} DESC NULLS LAST" for column in version), INDEX]
    return f"ORDER BY {', '.join(order)} LIMIT 1 BY {', '.join(['_row', *key])}"


ELEMENTS_OR_DELETE = f"QUALIFY {INDEX} >= 0 OR count() OVER (PARTITION BY _row) = 1"
"""A clause that keeps a message's deleting row only if the message gives no other."""


def counted(plan: ElementPlan, rows: str) -> str:
    """The rows to store, of those that have passed every stage, with their message's count."""
    return f"""
        SELECT *, toInt64(if({REPLACING}, 0, count() OVER (PARTITION BY _row))) AS {ELEMENTS}
        FROM (SELECT * FROM ({rows}) {plan.kept})"""


def parked_elements_json(parked: Contract, member: str) -> str:
    """An aggregate: a member of a JSON object that lists the `member` of each of some rows."""
    listed = f"arrayStringConcat(groupArray(concat('{{', {member}, '}}')), ',')"
    return f"""concat('"{parked.slots[0].keys[0]}":[', {listed}, ']')"""


def parked_elements(parked: Contract, rows: str) -> str:
    """Undoes `parked_elements_json`. A message that lacks the member gets one empty text."""
    listed = f"JSONExtractArrayRaw(ifNull(_value, ''), {literal(parked.slots[0].keys[0])})"
    return f"""
        SELECT {CARRIED}, _headers, toNullable(_text) AS _value
        FROM (SELECT {CARRIED}, _headers, {listed} AS {TEXTS} FROM ({rows}))
        LEFT ARRAY JOIN {TEXTS} AS _text"""
