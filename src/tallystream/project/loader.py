"""Reads `tallystream.yaml` into a Project, and gives each mistake its line and remedy."""

import os
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import pydantic
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarbool import ScalarBoolean

from tallystream.errors import ProjectError
from tallystream.project.model import Location, Project, located_error
from tallystream.project.references import check_references
from tallystream.project.sections import UnknownKey

FILE_NAME = "tallystream.yaml"
MAX_BYTES = 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 20

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
_YAML_REMEDIES = {
    "'\\t'": "Indent with spaces, not tabs.",
    "duplicate key": "Remove or rename one of the two.",
    "mapping values are not allowed": "Check the indentation, and quote a value that holds ': '.",
    "unknown escape": "Put a pattern in single quotes.",
    "flow": "Inside braces or brackets, quote a value that holds ?, a comma or ${...}.",
    "single document": "Remove the second `---`.",
}
_EXPECTED = {
    "missing": "this key is required. Add it.",
    "dict_type": "expected `name: value` lines, indented under this key.",
    "model_type": "expected `key: value` lines, indented under this key.",
    "list_type": "expected a list, such as [a, b].",
    "string_type": "expected text. Put the value in quotes.",
    "too_short": "this cannot be empty. Add an entry.",
    "bool_parsing": "expected true or false.",
}


def load_project(path: Path, environment: Mapping[str, str] | None = None) -> Project:
    """Loads a project from its folder or its file."""
    file = path if path.is_file() else path / FILE_NAME
    try:
        with file.open("rb") as source:
            text = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise ProjectError(
            f"{error.strerror}. Name the project's folder with --project, or write a project "
            "file with `tallystream init`.",
            str(file),
        ) from None
    return parse_project(text, file, environment)


def parse_project(
    text: str | bytes, file: Path, environment: Mapping[str, str] | None = None
) -> Project:
    if len(text) > MAX_BYTES:
        raise ProjectError(f"a project file holds at most {MAX_BYTES:,} bytes.", str(file))
    reader = _Reader(file, os.environ if environment is None else environment)
    document = reader.plain(_parse_yaml(text, file), ())
    try:
        project = Project.model_validate(document)
    except pydantic.ValidationError as error:
        raise reader.error(*_explain(error.errors()[0])) from None
    project._file, project._lines = file, reader.lines
    check_references(project)
    return project


def _parse_yaml(text: str | bytes, file: Path) -> object:
    try:
        return YAML().load(text)
    except (RecursionError, ValueError) as error:
        raise ProjectError(f"this is not valid YAML: {error}.", str(file)) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise ProjectError("this is not UTF-8 text. Save it as UTF-8.", str(file)) from None
        # The parser's own text quotes values, and one may be a password.
        problem = str(getattr(error, "problem", "")).split(" with value ")[0]
        said = f"{getattr(error, 'context', '')} {problem}"
        remedy = next(
            (remedy for sign, remedy in _YAML_REMEDIES.items() if sign in said),
            "Check the indentation and the quotes here and on the line above.",
        )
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
    wanted = error["msg"].replace("Input should be", "expected").replace("String should", "must")
    return location, _EXPECTED.get(error["type"], f"{wanted}.")


class _Reader:
    """Turns parsed YAML into plain values, reading the environment and noting each line."""

    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self.file = file
        self.environment = environment
        self.lines: dict[Location, int] = {}
        self.values = 0

    def error(self, location: Location, message: str) -> ProjectError:
        return located_error(self.file, self.lines, location, message)

    def plain(self, node: object, location: Location) -> object:
        self.values += 1
        if self.values > MAX_VALUES or len(location) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, nested {MAX_DEPTH} deep"
            raise self.error(location[:3], f"a project holds at most {limits}. Check its aliases.")
        if isinstance(node, CommentedMap | CommentedSeq):
            for key, position in (node.lc.data or {}).items():
                part = key if isinstance(node, CommentedSeq) else str(key)
                self.lines[(*location, part)] = position[0] + 1
        if isinstance(node, dict):
            return {str(key): self.plain(node[key], (*location, str(key))) for key in node}
        if isinstance(node, list):
            return [self.plain(item, (*location, index)) for index, item in enumerate(node)]
        if isinstance(node, str):
            return _VARIABLE.sub(lambda match: self._variable(match, location), str(node))
        if isinstance(node, ScalarBoolean):
            return bool(node)
        return node.isoformat() if isinstance(node, date) else node

    def _variable(self, match: re.Match[str], location: Location) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if default is not None:
            return self.environment.get(name) or default
        if name not in self.environment:
            remedy = f"Set it, or give a default: ${{{name}:-default}}."
            raise self.error(location, f"the environment variable {name} is not set. {remedy}")
        return self.environment[name]
