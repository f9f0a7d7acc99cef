"""The types of fields and columns, and the small values that the project file spells as text."""

import re
import zoneinfo
from dataclasses import dataclass, replace
from datetime import timedelta

from tallystream.errors import suggest

SCALARS = ("string", "int", "uint", "float", "decimal", "bool", "uuid", "date", "timestamp")
KINDS = (*SCALARS, "array", "object", "any")
NUMBERS = ("int", "uint", "float", "decimal")
MAX_PLACES = 18

_TYPE = re.compile(r"(\w+)\s*(?:\((.*)\))?\s*(\?)?")
_OTHER_NAMES = {
    "str": "string",
    "text": "string",
    "integer": "int",
    "long": "int",
    "double": "float",
    "number": "float",
    "boolean": "bool",
    "datetime": "timestamp",
    "list": "array",
    "json": "object",
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Type:
    kind: str
    optional: bool = False
    places: int = 0
    item: "Type | None" = None

    def __str__(self) -> str:
        argument = self.places if self.kind == "decimal" else self.item
        return self.kind + ("" if argument is None else f"({argument})") + "?" * self.optional

    @property
    def required(self) -> "Type":
        return replace(self, optional=False)

    @property
    def nullable(self) -> "Type":
        return replace(self, optional=True)

    @classmethod
    def parse(cls, text: str) -> "Type":
        match = _TYPE.fullmatch(text.strip().lower())
        kind, argument, mark = match.groups() if match else (text, None, None)
        if kind not in KINDS:
            raise ValueError(
                f"{text!r} is not a type. {suggest(_OTHER_NAMES.get(kind, kind), KINDS)}"
            )
        optional = mark is not None
        if kind == "decimal":
            if not (argument or "").strip().isdecimal() or int(argument or 0) > MAX_PLACES:
                raise ValueError(
                    f"{text!r} needs its number of places, from 0 to {MAX_PLACES}. "
                    "Write, for example, decimal(2)."
                )
            return cls(kind, optional, places=int(argument or 0))
        if argument is None:
            return cls(kind, optional)
        if kind != "array":
            raise ValueError(f"{kind} takes no argument. Write {kind}{'?' * optional}.")
        item = cls.parse(argument)
        if item.optional or item.kind not in SCALARS:
            raise ValueError(
                f"the items of a typed array are plain values, not {item}. "
                "Write `array` to leave them unchecked."
            )
        return cls(kind, optional, item=item)


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    # A store records a duration in seconds, and 50 years of them have ten digits.
    match = re.fullmatch(r"(\d{1,10}(?:\.\d+)?)\s*(ms|s|m|h|d|w)", str(value).strip().lower())
    if not match:
        raise ValueError(
            f"{value!r} is not a duration. Write a number and one of ms, s, m, h, d, w, such as 5m."
        )
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > 50 * 366 * 86400:
        raise ValueError(f"{value!r} is too long. Write at most 50 years (18300d).")
    return timedelta(seconds=seconds)


def parse_timezone(name: str) -> str:
    if name == "UTC":
        return name
    # `localtime` is a link to this machine's zone, which ClickHouse does not know.
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime"}}
    if name.lower() in zones:
        return zones[name.lower()]
    near = [zone for low, zone in sorted(zones.items()) if name.lower()[-5:] in low]
    example = near[0] if near else "Europe/Berlin"
    raise ValueError(f"{name!r} is not a time zone. Write an IANA name, such as {example}.")
