"""Describes the interface that programs rely on, as plain data, and compares two descriptions.

`interface.json` is this module's output on the released source. To record a new release, run
`python -m tests.released.interface` on it.
"""

import dataclasses
import inspect
import json
import re
import tempfile
from enum import Enum
from pathlib import Path

import typer

import tallystream

# The only private name that these tests use.
from tallystream.cli.app import app
from tests.released.interface_outputs import outputs
from tests.support import Work

RECORDED = Path(__file__).with_name("interface.json")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def breaks(released, current, path=""):
    """What `current` has removed or changed. Additions are allowed, by these rules:

    - An object may gain keys, and a list may gain items at its end.
    - A list under `any of` is unordered.
    - A list under `required` may only lose items: a new required input breaks every caller.
    """
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            if key in current:
                yield from breaks(value, current[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} was removed"
        return
    if not (isinstance(released, list) and isinstance(current, list)):
        kept = type(released) is type(current) and released == current
    elif path.endswith("/required"):
        kept = set(current) <= set(released)
    elif path.endswith("/any of"):
        kept = set(released) <= set(current)
    else:
        kept = current[: len(released)] == released
    if not kept:
        yield f"{path} was {released!r}, and is now {current!r}"


def describe(work):
    found = outputs(work)
    reference = work.cli("reference").out
    schema = work.cli("reference", "--schema").json
    return {
        "python": _python(found.pop("returned types")),
        "commands": dict(_commands(typer.main.get_command(app), "tallystream")),
        "project file": dict(_keys(schema, schema, "top")),
        "fixtures": _fixture_keys(reference),
        "routes": _routes(found.pop("openapi")),
        **found,
    }


def signature(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    named = [p for p in parameters if p.kind in (*positional, *by_name)]
    return {
        "positional": [p.name for p in named if p.kind in positional],
        "keywords": {"any of": [p.name for p in named if p.kind in by_name]},
        "required": [p.name for p in named if p.default is p.empty],
        "defaults": {p.name: repr(p.default) for p in named if p.default is not p.empty},
    }


def _python(returned_types):
    public = {name: getattr(tallystream, name) for name in tallystream.__all__}
    return {
        name: _class(value) if inspect.isclass(value) else signature(value)
        for name, value in (public | returned_types).items()
    }


def _is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def _class(cls):
    if _is_exception(cls):
        bases = [*(getattr(tallystream, name) for name in tallystream.__all__), Exception]
        own = inspect.isfunction(cls.__init__)
        return {
            "is a": {b.__name__: issubclass(cls, b) for b in bases if _is_exception(b)},
            "exit_status": cls.exit_status,
            **({"constructor": signature(cls)} if own else {}),
        }
    members = {
        name: "property" if isinstance(member, property) else signature(member)
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_") and (isinstance(member, property) or inspect.isroutine(member))
    }
    if not dataclasses.is_dataclass(cls):
        return {"members": members}
    fields = [field.name for field in dataclasses.fields(cls)]
    # Callers construct a Query. The other dataclasses are results, which may gain fields.
    made = {"constructor": signature(cls)} if cls is tallystream.Query else {}
    return {"members": members, "fields": fields, **made}


def _commands(command, words):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.param_type_name == "option"]
    inputs = {f"argument {number}": p for number, p in enumerate(arguments, 1)}
    inputs |= {flag: p for p in options for flag in (*p.opts, *p.secondary_opts)}
    required = [name for name, p in inputs.items() if p.required]
    yield words, {"required": required, **{name: _input(p) for name, p in inputs.items()}}
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{words} {name}")


def _input(parameter):
    found = {"default": None if parameter.default is None else str(parameter.default)}
    found["takes a value"] = not getattr(parameter, "is_flag", False)
    if parameter.multiple or parameter.nargs == -1:
        found["repeatable"] = True
    if isinstance(parameter.default, Enum):
        found["any of"] = [choice.value for choice in type(parameter.default)]
    return found


def _forms(document, schema):
    """A JSON Schema's alternatives, without the names of the classes that they came from."""
    if "$ref" in schema:
        target = document
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return _forms(document, target)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return [form for each in alternatives for form in _forms(document, each)]
    return [schema]


def _accepted(document, schema):
    """The types, choices and default of one value."""
    forms = _forms(document, schema)
    choices = [f"= {c}" for form in forms for c in form.get("enum", [])]
    types = [form["type"] for form in forms if "type" in form and "enum" not in form]
    found = {"any of": sorted({*types, *choices})}
    found |= {limit: form[limit] for form in forms for limit in _LIMITS if limit in form}
    return {**found, "default": schema.get("default")}


def _keys(document, schema, path):
    found = _accepted(document, schema)
    children = {}
    for form in _forms(document, schema):
        if "properties" in form:
            found["required"] = form.get("required", [])
        children |= form.get("properties", {})
        named = [*form.get("patternProperties", {}).values(), form.get("additionalProperties")]
        children.update(("NAME", each) for each in named if isinstance(each, dict))
        children |= {"N": form["items"]} if "items" in form else {}
    yield path, found
    for key, child in children.items():
        yield from _keys(document, child, f"{path}.{key}".removeprefix("top."))


def _fixture_keys(reference):
    """Fixtures have no JSON Schema, so this reads the reference's tables."""
    text = reference.partition("\n## Fixtures\n")[2].partition("\n## ")[0]
    found = {}
    for section in text.split("\n### ")[1:]:
        rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \| (.*?) \|", section)
        found[section.partition("\n")[0].strip("`")] = {
            "required": [key for key, _, default in rows if default == "required"],
            **{
                key: {
                    "any of": re.findall(r"`(.*?)`", value),
                    "default": default.strip("`") if default.startswith("`") else None,
                }
                for key, value, default in rows
            },
        }
    return found


def _routes(openapi):
    found = {}
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            inputs = {f"{p['in']} {p['name']}": p for p in operation.get("parameters", [])}
            found[f"{method.upper()} {path}"] = {
                "operation": operation["operationId"],
                "required": [name for name, p in inputs.items() if p.get("required")],
                **{name: _accepted(openapi, p["schema"]) for name, p in inputs.items()},
            }
    return found


def _as_text(description):
    """JSON with one entry on each line."""
    parts = [
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for part, entries in description.items()
    ]
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        RECORDED.write_text(_as_text(describe(Work(Path(folder)))))
