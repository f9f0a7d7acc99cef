"""Names and values as they are written in a project file."""

import json
import re
from collections.abc import Collection, Sequence

from tallystream.project.model import Field

_PLAIN = re.compile(r"[^\W\d][\w .()*?/=-]*(?<! )")
_NOT_TEXT = ("true", "false", "null")


def scalar(text: str) -> str:
    """Text in YAML, quoted only where it must be."""
    if _PLAIN.fullmatch(text) and text.lower() not in _NOT_TEXT:
        return text
    # The loader reads $${ as a plain ${.
    return json.dumps(text, ensure_ascii=not text.isprintable()).replace("${", "$${")


def listed(texts: Sequence[str]) -> str:
    items = (
        json.dumps(text) if scalar(text) == text and "?" in text else scalar(text) for text in texts
    )
    return f"[{', '.join(items)}]"


def named_field(path: Sequence[str], field: Field, taken: Collection[str]) -> tuple[str, Field]:
    """A free name for the value at a path, and the field with `path` set if the name needs it."""
    parts = (re.sub(r"\W+", "_", key).strip("_") or "field" for key in path)
    name = stem = ".".join(f"n{part}" if part[0].isdigit() else part for part in parts)
    for number in range(2, len(taken) + 3):
        if name not in taken:
            break
        name = f"{stem}_{number}"
    return name, field.model_copy(update={"path": None if name.split(".") == [*path] else [*path]})


def field_lines(name: str, field: Field) -> list[str]:
    """One entry of `fields`, without its indentation."""
    options = field.model_dump(mode="json", exclude_defaults=True)
    if len(options) == 1:
        return [f"{scalar(name)}: {field.type}"]
    lines = [f"{scalar(name)}:"]
    for key, value in options.items():
        is_list = isinstance(value, list)
        text = listed(value) if is_list else "true" if value is True else scalar(value)
        lines.append(f"  {key}: {text}")
    return lines
