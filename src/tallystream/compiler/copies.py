"""Finds the names whose values can be read from an expression's result.

A function is taken to keep its arguments readable unless it is listed here. So a function that a
later engine adds is refused on a private field, and not let through.
"""

import re
from collections.abc import Mapping

from tallystream.compiler import syntax
from tallystream.compiler.syntax import Node

Names = frozenset[str]

_TESTS = r"""
    equals | notEquals | (less|greater)(OrEquals)? | and | or | not | xor | (not)?(Null)?In
    | (not)?I?Like | (not)?SimilarTo | (not)?Match(CaseInsensitive)? | multi(Fuzzy)?MatchAny(Index)?
    | is(Not)?(Null|DistinctFrom) | isZeroOrNull | isNaN | isFinite | isInfinite | (not)?Empty
    | (is|isValid)(ASCII|UTF8|JSON) | isIPv[46]String | isIPAddressInRange
    | pointIn(Polygon|Ellipses) | (starts|ends)With\w* | multiSearch(Any|FirstIndex)\w* | notHas
    | has(All|Any|Substr|Phrase)? | has(All|Any)?Tokens?(CaseInsensitive)?(OrNull)?
    | hasSubsequence\w* | arrayExists | arrayAll | mapContains\w* | mapExists | mapAll
    | JSONHas | JSON_EXISTS | (simpleJSON|visitParam)Has | JSONType | toTypeName | sign"""
_LENGTHS = r"""
    length(UTF8)? | (char|character|octet)_length | cardinality
    | JSON(Array)?Length | JSON_ARRAY_LENGTH | arrayCount | arrayUniq | countEqual
    | count(Substrings|Matches)\w* | position(CaseInsensitive)?(UTF8)? | locate | instr | indexOf"""
# Not intHash64, javaHash or hiveHash: these can be undone.
_HASHES = r"""
    MD[45] | halfMD5 | SHA(1|224|256|384|512|512_256) | BLAKE3 | RIPEMD160 | keccak256 | HMAC
    | sipHash\w+ | (city|farm|metro|wy)Hash64 | farmFingerprint64 | xxHash(32|64) | xxh3(_128)?
    | murmurHash\w+ | (gcc|kafka)MurmurHash | URLHash | CRC(32|32IEEE|64)"""
_DOMAINS = r"""
    (domain(WithoutWWW)?|topLevelDomain)(RFC)? | (cutTo)?FirstSignificantSubdomain(WithWWW)?(RFC)?
    | protocol"""
_RANGES = r"""
    to(ISO)?Year | toYYYYMM | year | (to)?(Quarter|Month|DayOfWeek|Hour)
    | toStartOf(Year|Quarter|Month) | round(Age|Duration|Down|ToExp2) | width_?Bucket"""
_HIDING = re.compile("|".join([_TESTS, _LENGTHS, _HASHES, _DOMAINS, _RANGES]), re.I | re.X)

_LONG_UNITS = ("year", "quarter", "month")
_SPLITS = ("splitbychar", "splitbystring")
_AFTER_AT_SIGN = re.compile(r"@(?![?*{])[^|]*")
_UP_TO_AT_SIGN = re.compile(r"\^?(\.|\[\^@\])[*+]\??@")


def readable_names(node: Node, parameters: Mapping[str, Names] | None = None) -> Names:
    """`node` is the expression as the user wrote it, parsed by the engine.

    `parameters` gives, for each parameter of the lambdas around it, the names that it can take.
    """
    parameters = parameters or {}
    if node["type"] == "Identifier":
        return parameters.get(node["name"], frozenset([node["name"]]))
    if node["type"] != "Function":
        return frozenset()
    function, arguments = _function(node), syntax.arguments(node)
    if _HIDING.fullmatch(function) or _is_range(node) or _is_mail_domain(node):
        return frozenset()

    def of(nodes: list[Node]) -> Names:
        return frozenset().union(*(readable_names(each, parameters) for each in nodes))

    if arguments and _function(arguments[0]) == "lambda":
        (signature, body), arrays = syntax.arguments(arguments[0]), of(arguments[1:])
        own = {parameter["name"]: arrays for parameter in syntax.arguments(signature)}
        results = readable_names(body, {**parameters, **own})
        # Others, such as arrayFilter, give the items themselves.
        return results if function == "arraymap" else results | arrays
    return of(_results(function, arguments))


def _results(function: str, arguments: list[Node]) -> list[Node]:
    """The arguments without those that only choose among the others."""
    if function in ("if", "multiif"):
        return [*arguments[1::2], *arguments[-1:]]
    if function == "casewithexpression":
        return [*arguments[2::2], *arguments[-1:]]
    if function == "transform" and len(arguments) == 4:
        return arguments[2:]
    return arguments


def _is_range(node: Node) -> bool:
    """Such as `age('year', born, at)` or `round(salary, -3)`."""
    match _function(node), _constants(node):
        case "age" | "datediff" | "date_diff" | "datetrunc" | "date_trunc", [str(unit), *_]:
            return unit.lower().removesuffix("s") in _LONG_UNITS
        case "round" | "floor" | "ceil" | "trunc", [None, int(digits)]:
            return digits < 0
    return False


def _is_mail_domain(node: Node) -> bool:
    """Whether it is one of the usual ways to take what follows an address's `@`."""
    match _function(node), _constants(node):
        case "arrayelement", [None, 2 | -1]:
            parts = syntax.arguments(node)[0]
            return _function(parts) in _SPLITS and _constants(parts) == ["@", None]
        case "substringindex" | "substring_index", [None, "@", -1]:
            return True
        case "extract", [None, str(pattern)]:
            return bool(_AFTER_AT_SIGN.fullmatch(pattern))
        case "replaceregexpone" | "replaceregexpall", [None, str(pattern), ""]:
            return bool(_UP_TO_AT_SIGN.fullmatch(pattern))
    return False


def _function(node: Node) -> str:
    return syntax.function(node).lower()


def _constants(node: Node) -> list[object]:
    """The value of each argument that is a literal, and None for any other."""
    return [each.get("value", {}).get("value") for each in syntax.arguments(node)]
