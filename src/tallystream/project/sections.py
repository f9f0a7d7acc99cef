"""What the sections of the project file are made of: checked values, and their base class."""

import re
from datetime import timedelta
from typing import Annotated, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator

from tallystream.errors import suggest
from tallystream.project.types import KINDS, Type, parse_duration, parse_timezone


def check_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", text, re.ASCII):
        raise ValueError(
            f"{text!r} cannot be a name. Begin with a letter, and use up to 64 letters, digits, "
            "underscores and hyphens."
        )
    return text


def _column(text: str) -> str:
    if not text or text.startswith("_"):
        raise ValueError(
            f"{text!r} cannot be a name: those that begin with _ are Tallystream's. Choose "
            "another; a field can reach such a key with `path`."
        )
    return text


def _constant(value: object) -> object:
    if value is None:
        return "NULL"
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


_TYPE_NAMES = [kind.replace("decimal", "decimal(2)") for kind in KINDS]
_TYPE = pydantic.WithJsonSchema({"type": "string", "examples": _TYPE_NAMES})
_TEXT = pydantic.WithJsonSchema({"type": "string"})
Name = Annotated[str, AfterValidator(check_name)]
Column = Annotated[str, AfterValidator(_column)]
Expression = Annotated[
    str, BeforeValidator(_constant, json_schema_input_type=str | float | bool | None)
]
Expressions = Annotated[
    list[Expression], BeforeValidator(_listed, json_schema_input_type=str | list[Expression])
]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
_Packing = Literal["gzip", "zstd"]
Packings = Annotated[
    list[_Packing], BeforeValidator(_listed, json_schema_input_type=_Packing | list[_Packing])
]
TypeName = Annotated[
    Type, PlainValidator(lambda text: Type.parse(str(text))), PlainSerializer(str), _TYPE
]
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(lambda duration: f"{duration.total_seconds():.3f}s"),
    _TEXT,
]
Timezone = Annotated[str, AfterValidator(parse_timezone)]
Settings = dict[str, str | bool | int | float]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, serialize_by_alias=True
    )
    short_for: ClassVar[str | None] = None
    """The key that a bare value in place of this section sets."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if value is None:
            return {}
        if isinstance(value, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in keys:
                    raise UnknownKey(key, keys)
        elif cls.short_for and isinstance(value, str | int | float | bool):
            return {cls.short_for: value}
        return value


class UnknownKey(ValueError):
    def __init__(self, key: str, valid: list[str]) -> None:
        super().__init__(f"{key!r} is not a key here. {suggest(key, valid)}")
        self.key = key
