"""The JSON Schema of the project file, and the reference page's tables of keys."""

import inspect
from collections.abc import Iterator
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from tallystream.project.model import Project
from tallystream.project.sections import Section
from tallystream.project.types import Type

_VARIABLE = {"type": "string", "pattern": r"\$\{\w+"}
_WORDS = {str: "text", int: "number", bool: "true or false", timedelta: "duration", Type: "type"}
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class _ForEditors(GenerateJsonSchema):
    """Admits what the loader does beyond the model: short forms, empty sections and variables."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        full, section = super().model_schema(schema), schema["cls"]
        forms = [full]
        if short := getattr(section, "short_for", None):
            forms.append(full["properties"][short])
        if not full.get("required"):
            forms.append({"type": "null"})
        return {"anyOf": forms} if len(forms) > 1 else full

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), _VARIABLE]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _VARIABLE]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE]}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        plain = super().str_schema(schema)
        return {"anyOf": [plain, _VARIABLE]} if len(plain) > 1 else plain

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), _default(schema.get("default"))
        return inner if default is None else {**inner, "default": default}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Project.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": _ForEditors.schema_dialect, **schema, "title": "tallystream.yaml"}


def key_tables(section: type[Section], title: str) -> Iterator[str]:
    """Markdown for a section and all that it holds, each once, where it can first stand."""
    found = {section: title}
    waiting = [(section, "")]
    for current, path in waiting:
        for name, field in current.model_fields.items():
            for inner, suffix in _sections(field.annotation):
                if inner not in found:
                    found[inner] = f"{path}{field.alias or name}{suffix}"
                    waiting.append((inner, f"{found[inner]}."))
    for current in _depth_first(found, section):
        yield f"### {title if current is section else f'`{found[current]}`'}\n"
        yield f"{inspect.getdoc(current)}\n"
        yield "| Key | Value | Default | Meaning |\n|---|---|---|---|"
        for name, field in current.model_fields.items():
            cells = [f"`{field.alias or name}`", _value(field.annotation, found), _shown(field)]
            yield row([*cells, field.description or ""])
        yield ""


def row(cells: list[str]) -> str:
    return f"| {' | '.join(' '.join(cell.split()).replace('|', chr(92) + '|') for cell in cells)} |"


def _depth_first(found: dict[type[Section], str], root: type[Section]) -> list[type[Section]]:
    tops = [field.alias or name for name, field in root.model_fields.items()]
    rest = [section for section in found if section is not root]
    return [root, *sorted(rest, key=lambda section: tops.index(found[section].split(".")[0]))]


def _sections(annotation: Any, suffix: str = "") -> Iterator[tuple[type[Section], str]]:
    if get_origin(annotation) is None:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            yield annotation, suffix
        return
    suffix += {dict: ".NAME", list: ".N"}.get(get_origin(annotation), "")
    for argument in get_args(annotation):
        yield from _sections(argument, suffix)


def _value(annotation: Any, found: dict[type[Section], str]) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _value(arguments[0], found)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        given = [argument for argument in arguments if argument is not NoneType]
        return _value(given[0], found) if len(given) == 1 else "value"
    if origin is dict:
        return f"names, each: {_value(arguments[1], found)}"
    if origin is list:
        return f"list of {_value(arguments[0], found)}"
    if annotation in found:
        anchor = "".join(c for c in found[annotation].lower() if c.isalnum() or c == "_")
        return f"[section](#{anchor})"
    return _WORDS.get(annotation, "value" if annotation is Any else annotation.__name__)


def _default(value: object) -> object:
    if isinstance(value, timedelta):
        seconds = int(value.total_seconds())
        return next(f"{seconds // s}{unit}" for unit, s in _SECONDS.items() if seconds % s == 0)
    return value if isinstance(value, str | int) else None


def _shown(field: FieldInfo) -> str:
    default = _default(field.default)
    if field.is_required() or default is None:
        return "required" * field.is_required()
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"
