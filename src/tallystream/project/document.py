"""Reads a YAML file into a model, and reports each mistake with its line and how to fix it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq, TaggedScalar
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from tallystream.errors import ProjectError, suggest
from tallystream.project.model import Location, located_error
from tallystream.project.sections import UnknownKey

Model = TypeVar("Model")
Environment = Callable[[str, Location], str | None]
"""The value of a variable, where it is used."""

MAX_BYTES = 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 20

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
_YAML_REMEDIES = {
    "'\\t'": "Indent with spaces, not tabs.",
    "duplicate key": "Remove or rename one of the two.",
    "mapping values are not allowed": "Check the indentation, and quote a value that holds ': '.",
    "could not find expected ':'": "Write `key: value`, with a space after the colon.",
    "unknown escape": "Put a pattern in single quotes.",
    "flow": "Inside braces or brackets, quote a value that holds ?, a comma or ${...}.",
    "single document": "Remove the second `---`.",
    "quoted scalar": "Close the quote that opens here.",
    "alias": "Define the anchor first, or quote a value that begins with *.",
    "cannot start any token": "Quote a value that begins with this sign.",
}
_OPENED_EARLIER = ("quoted scalar", "simple key")
"""For these, the parser stops lines after the mistake."""
_EXPECTED = {
    "missing": "this key is required. Add it.",
    "dict_type": "expected `name: value` lines, indented under this key.",
    "model_type": "expected `key: value` lines, indented under this key.",
    "list_type": "expected a list. Begin each item with `- `.",
    "string_type": "expected text. Give one value, in quotes.",
    "too_short": "this cannot be empty. Add an entry.",
    "bool_parsing": "expected true or false.",
    "bool_type": "expected true or false.",
    "int_parsing": "expected a whole number, in plain digits.",
}


class Fraction(float):
    """A YAML float that remembers how it was written."""

    text: str

    def __new__(cls, value: float, text: str) -> Self:
        number = super().__new__(cls, value)
        number.text = text
        return number


class _Null(str):
    """YAML's null as it was written. As a key, and under `csv.null`, it is a word."""


class _AsWritten(RoundTripConstructor):
    """Keeps the spelling of times and fractions, which a contract may prescribe."""


_AsWritten.add_constructor("tag:yaml.org,2002:null", lambda _, node: _Null(node.value))
_AsWritten.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_AsWritten.add_constructor(
    "tag:yaml.org,2002:float", lambda it, node: Fraction(it.construct_yaml_float(node), node.value)
)


class Document:
    """Plain values with their lines. With an environment, `${NAME}` is read from it."""

    def __init__(
        self, text: str | bytes, file: Path, environment: Environment | None = None
    ) -> None:
        if len(text) > MAX_BYTES:
            raise ProjectError(f"this file may hold at most {MAX_BYTES:,} bytes.", str(file))
        self.file = file
        self.lines: dict[Location, int] = {}
        self._environment = environment
        self._count = 0
        self.value = self._plain(_parse_yaml(text, file), ())

    def validate(self, model: type[Model]) -> Model:
        try:
            return pydantic.TypeAdapter(model).validate_python(self.value)
        except pydantic.ValidationError as error:
            raise self.error(*_explain(error.errors()[0])) from None

    def error(self, location: Location, message: str) -> ProjectError:
        return located_error(self.file, self.lines, location, message)

    def _plain(self, node: object, location: Location) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or len(location) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, nested {MAX_DEPTH} deep"
            raise self.error(location[:3], f"a file holds at most {limits}. Check its aliases.")
        if isinstance(node, CommentedMap | CommentedSeq):
            for key, position in (node.lc.data or {}).items():
                part = key if isinstance(node, CommentedSeq) else str(key)
                self.lines[(*location, part)] = position[0] + 1
        match node:
            case dict():
                return {str(key): self._plain(node[key], (*location, str(key))) for key in node}
            case list():
                return [self._plain(item, (*location, index)) for index, item in enumerate(node)]
            case _Null() | int() | Fraction() if location[2:4] == ("csv", "null") and node != "":
                return node.text if isinstance(node, Fraction) else str(node)
            case _Null():
                return None
            case str() if self._environment is not None:
                return _VARIABLE.sub(lambda match: self._variable(match, location), str(node))
            case ScalarBoolean():
                return bool(node)
            case TaggedScalar():
                raise self.error(
                    location, "YAML reads a leading ! as a tag. Quote the value; SQL has NOT."
                )
        return node

    def _variable(self, match: re.Match[str], location: Location) -> str:
        assert self._environment is not None
        name, default = match.groups()
        if name is None:
            return "${"
        value = self._environment(name, location)
        if default is not None:
            return value or default
        if value is None:
            remedy = f"Set it, or give a default: ${{{name}:-default}}."
            raise self.error(location, f"the environment variable {name} is not set. {remedy}")
        return value


def _parse_yaml(text: str | bytes, file: Path) -> object:
    yaml = YAML()
    yaml.Constructor = _AsWritten
    # The parser is slow on deep nesting. `Document` checks the exact limit, and names the place.
    yaml.max_depth = 2 * MAX_DEPTH
    try:
        return yaml.load(text)
    except MaxDepthExceededError:
        raise ProjectError(f"invalid YAML: nested over {MAX_DEPTH} deep.", str(file)) from None
    except (RecursionError, ValueError, TypeError) as error:
        raise ProjectError(f"this is not valid YAML: {error}.", str(file)) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise ProjectError(
                "this is not UTF-8 text, or it holds a control character. Save it as UTF-8.",
                str(file),
            ) from None
        # The parser's own text quotes values, and one may be a password.
        problem = str(getattr(error, "problem", "")).split(" with value ")[0]
        context = str(getattr(error, "context", ""))
        if context.endswith(_OPENED_EARLIER):
            mark = getattr(error, "context_mark", mark)
        remedy = next(
            (remedy for sign, remedy in _YAML_REMEDIES.items() if sign in f"{context} {problem}"),
            "Check the indentation and the quotes here and on the line above.",
        )
        near = text.splitlines()[max(0, mark.line - 1) : mark.line + 1]
        if any(
            "\xa0" in (line if isinstance(line, str) else line.decode("latin-1")) for line in near
        ):
            remedy += " A no-break space, as copied from a web page, is no space."
        raise ProjectError(f"invalid YAML: {problem}. {remedy}", str(file), mark.line + 1) from None


def _explain(error: ErrorDetails) -> tuple[Location, str]:
    location = tuple(part for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKey):
        return (*location, cause.key), str(cause)
    if cause:
        return location, str(cause)
    if location[:1] in (("kafka",), ("registry",)) and len(location) > 2:
        return location[:2], "expected one value. Write a dotted key, such as `a.b: value`."
    if error["type"] == "literal_error":
        choices = re.findall("'(.*?)'", error["ctx"]["expected"])
        return (
            location,
            f"{error['input']!r} is not a choice. {suggest(str(error['input']), choices)}",
        )
    if error["type"] == "string_pattern_mismatch":
        return location, "this cannot be a topic. Use up to 249 letters, digits and . _ - only."
    wanted = error["msg"].replace("Input should be", "expected").replace("String should", "must")
    return location, _EXPECTED.get(error["type"], f"{wanted}.")
