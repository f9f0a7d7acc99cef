"""Regular expressions for JSON text, from which shapes.py builds a message's pattern."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from tallystream.compiler.printed_times import PLAIN_TIME
from tallystream.compiler.values import ZONED_TIME

UNREAD_NESTING = 8
"""How deep a value that the contract does not read may be, where keys come in any order."""
_HEX = "[0-9a-fA-F]"
_ESCAPE = (
    rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}'
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
_STRING = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
_INTEGER = r"0|-?[1-9]\d{0,17}"
TOKENS = {
    "string": _STRING,
    # No such string is a time in another form than ISO 8601.
    "plain time": rf'"(?:{PLAIN_TIME})"',
    "zoned time": rf'"{ZONED_TIME}"',
    "bool": "true|false",
    "null": "null",
    "integer": _INTEGER,
    "unsigned": r"[1-9]\d{18}|1[0-7]\d{18}|18[0-3]\d{17}",
    # These come back from a double as they were written,
    "fraction": r"-?(?:0|[1-9]\d{0,8})\.\d{0,4}[1-9]",
    # these with the same value,
    "padded": r"-?(?:0\.\d{0,4}[1-9]0*|[1-9]\d{0,8}\.\d{1,6})|0\.0+",
    # and these as the nearest double.
    "number": r"(?:0|-?[1-9]\d{0,17})(?:\.\d+)?(?:[eE][+-]?\d\d?)?|-0\.0*[1-9]\d*",
}
_KEY_CHARACTER = r'[^"\\{}]'
"""A key with an escape may spell a declared one, so no pattern admits it."""


def either(tokens: Iterable[str]) -> str:
    return f"(?:{'|'.join(tokens)})"


def list_of(item: str) -> str:
    return f"(?:{item}(?:, ?{item})*)?"


def any_value(tokens: Iterable[str], nesting: int, only: str = "") -> str:
    scalar = either(TOKENS[token] for token in tokens)
    if not nesting and not only:
        return scalar
    inner = any_value(tokens, max(nesting - 1, 0))
    forms = {
        "array": rf"\[{list_of(inner)}\]",
        "object": rf"\{{{list_of(f'{_STRING}: ?{inner}')}\}}",
    }
    return forms[only] if only else either([scalar, *forms.values()])


def escaped(key: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in key)


def in_order(members: list[tuple[str, bool]]) -> str:
    """Members in their order, with a comma between each two that are there."""
    anchor = next((index for index, (_, always) in enumerate(members) if always), None)
    if anchor is None:
        # Whichever comes first anchors the rest. A few choices keep the pattern small.
        choices = [[(members[i][0], True), *members[i + 1 :]] for i in range(min(len(members), 4))]
        return either(map(in_order, choices)) + "?"
    before = "".join(f"(?:{member}, ?)?" for member, _ in members[:anchor])
    after = "".join(
        f", ?{member}" if always else f"(?:, ?{member})?"
        for member, always in members[anchor + 1 :]
    )
    return before + members[anchor][0] + after


def in_any_order(values: Mapping[str, str], others_than: Collection[str] | None) -> str:
    """Members with these keys and values. With `others_than`, any key but those may come too.

    It also matches some text that is not JSON, which the parser must then refuse.
    """
    keys = defaultdict(list)
    for key, value in values.items():
        keys[value].append(escaped(key))
    members = [rf'"{either(own)}"\s*:\s*(?:{value})' for value, own in keys.items()]
    if others_than is not None:
        members.append(rf'"{_key_except(others_than)}"\s*:\s*{_unread_value()}')
    return rf"\s*(?:{either(members)}[\s,]*)*"


def _key_except(keys: Collection[str]) -> str:
    """RE2 has no negative look-ahead, so this follows the keys' letters until it leaves them."""
    rests = defaultdict(list)
    for key in keys:
        if key and key[0] not in '"\\':
            rests[key[0]].append(key[1:])
    forms = [f"{_KEY_CHARACTER.format(escaped(''.join(rests)))}{_KEY_CHARACTER.format('')}*"]
    forms += [escaped(letter) + _key_except(own) for letter, own in rests.items()]
    return either(forms) + "?" * ("" not in keys)


def _unread_value() -> str:
    string = r'"(?:[^"\\]|\\.)*"'
    nested: list[str] = []
    for _ in range(UNREAD_NESTING):
        inside = either([string, r'[^"\[\]{}]', *nested])
        nested = [rf"[\[{{]{inside}*[\]}}]"]
    return either([string, r"[-+.\w]+", *nested])
