"""Finds the names whose values can be read from an expression's result."""

import re
from typing import Any

Node = dict[str, Any]

_COPIES = {
    *("tostring", "cast", "ifnull", "coalesce", "assumenotnull", "tonullable", "nullif", "concat"),
    *("lower", "upper", "lowerutf8", "upperutf8", "trimboth", "trimleft", "trimright", "array"),
    *("tuple", "tojsonstring", "hex", "base64encode", "materialize", "identity", "reverse"),
    *("substring", "substringutf8", "left", "right", "replaceall", "tolowcardinality"),
}
_CONVERSION = re.compile(
    r"divide|intdiv|modulo|to(u?int\d+|float\d+|uuid|date(32|time|time64)?|decimal\d+|bool)"
)


def readable_names(node: Node) -> frozenset[str]:
    """`node` is the expression as the user wrote it, parsed by the engine."""
    if node["type"] == "Identifier":
        return frozenset([node["name"]])
    if node["type"] != "Function":
        return frozenset()
    function, arguments = node["name"].lower(), node.get("arguments", {}).get("children", [])
    if function in ("if", "multiif"):
        arguments = [*arguments[1::2], arguments[-1]]
    elif function == "casewithexpression":
        arguments = [*arguments[2::2], arguments[-1]]
    elif function not in _COPIES and not _CONVERSION.fullmatch(function):
        arguments = []
    return frozenset().union(*map(readable_names, arguments))
