"""Finds the fields that hold addresses, names, secrets and other personal details."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from tallystream.authoring.column import Column
from tallystream.authoring.people import PEOPLE, identifies_person
from tallystream.formats.field_names import terms
from tallystream.formats.guess import parse_object

_PERSONS = f"{PEOPLE.pattern}|contact|billing|shipping|recipient|sender|holder|cardholder|owner"
_DETAILS = re.compile(
    r"(.* )?("
    r"e?mail|emails|(tele)?phone|mobile number|(tele)?phone (number|no)|msisdn|fax|"
    r"ip|ips|ip v|ipv|ip str|ipaddr|addr|address|address line|street|street (name|address)|"
    r"(first|last|full|given|family|middle|maiden|real) name|surname|forename|fname|lname|"
    r"birth|birthday|birth (date|day)|dob|born|"
    r"ssn|passport( number| no)?|social security( number)?|(national|tax) id|licen[cs]e plate|"
    r"iban|(card|cc) (number|num|no)|credit card|cvv|cvc|"
    r"password|passwd|password hash|secret|token|cookie|cookies|authorization|"
    r"(api|secret|private|write|access) key( id)?|forwarded for|"
    r"idfa|idfv|ifa|gaid|adid|advertising id|imei|"
    r"traits|(user|person) properties"
    r")"
)
_NO_DETAIL = re.compile(
    "(.* )?(has|is|accepts|use|via|by) .*|(.* )?(repo|repository|product|file|place|org) full name"
)
_NAME = re.compile(f"(.* )?({_PERSONS}) (display )?name")
_HANDLE = re.compile("(.* )?(user|account|client) name")
_POSITION = re.compile("(.* )?(lat|latitude|lon|lng|long|longitude|zip|(zip|postal|post) ?code)")
_PLACES = re.compile("venue|store|shop|station|group|restaurant|airport|merchant|merch|seller")
_WITHIN = re.compile("address|traits")
_REGIONS = re.compile("city|country|state|province|region|type|count")
_EMAIL = re.compile(r"[^@\s/:]{1,64}@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}")
_BYTE = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_IP = re.compile(
    rf"({_BYTE}\.){{3}}{_BYTE}|(?=.*::|(.*:){{7}})[0-9a-f]{{0,4}}(:[0-9a-f]{{0,4}}){{2,7}}"
)
_PHONE = re.compile(r"\+[1-9](?:[ ()-]{0,2}\d){8,14}", re.ASCII)
_CARD = re.compile(r"\d(?:[ -]?\d){11,18}", re.ASCII)
_SEARCHED = 2_000
"""The values of a field that are looked at."""


def mark_private(columns: Sequence[Column], kept: Collection[str] = ()) -> list[Column]:
    """`kept` are the names of fields that must be stored, such as a key."""
    has_people = any(
        identifies_person(column) or _is_named_private(column.name) for column in columns
    )
    return [
        as_private(column)
        if column.name not in kept and _is_private(column, has_people)
        else column
        for column in columns
    ]


def as_private(column: Column) -> Column:
    return replace(column, field=column.field.model_copy(update={"private": True}))


def holds_addresses(column: Column) -> bool:
    """Whether any value is an email address, or most are IP addresses."""
    texts = [value for value in islice(column.counts, _SEARCHED) if isinstance(value, str)]
    if any("@" in text and _EMAIL.fullmatch(text) for text in texts):
        return True
    ips = sum(bool(_IP.fullmatch(text)) for text in texts if len(text) < 40)
    return ips * 2 > len(texts) and not {"version", "build", "release"} & set(column.terms)


def _is_private(column: Column, has_people: bool) -> bool:
    said = _said(column.name)
    if column.kind == "bool" or (column.kind == "int" and set(column.counts) <= {0, 1}):
        return False
    if _is_named_private(column.name):
        return True
    if identifies_person(column):
        return False
    if any(map(_WITHIN.fullmatch, column.terms)):
        return "traits" in column.terms or not column.has(_REGIONS)
    if _POSITION.fullmatch(said) or (said == "name" and has_people and _has_full_names(column)):
        return has_people and not column.has(_PLACES)
    if column.kind not in ("string", "int", "uint", "any", "object", "array"):
        return False
    values = islice(column.counts if column.kind == "string" else column.values, _SEARCHED)
    inner = (is_personal for value in values for is_personal in _private_members(value))
    return holds_addresses(column) or _holds_cards_or_phones(column) or any(inner)


def _holds_cards_or_phones(column: Column) -> bool:
    """One in ten other numbers has a card's check digit, so it takes several to tell."""
    texts = [str(value) for value in islice(column.counts, 100) if value != ""]
    found = sum(bool(_PHONE.fullmatch(text)) or _is_card_number(text) for text in texts)
    return found >= 5 and found > 0.9 * len(texts)


def _is_card_number(text: str) -> bool:
    if not _CARD.fullmatch(text):
        return False
    digits = [int(digit) for digit in reversed(text) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * it, 10)) for it in digits[1::2])) % 10 == 0


def _said(name: str) -> str:
    return " ".join(term for term in terms(name) if not term.isdigit())


def _is_named_private(name: str) -> bool:
    said = _said(name)
    if _NO_DETAIL.fullmatch(said):
        return False
    # `user_name` is a login as a rule, while the `name` in a `user` stands beside one.
    is_handle = _HANDLE.fullmatch(said) and not name.endswith("user.name")
    return bool(_DETAILS.fullmatch(said) or (_NAME.fullmatch(said) and not is_handle))


def _has_full_names(column: Column) -> bool:
    """A bare `name` is as often an event's or a product's, but those repeat."""
    full = sum(bool(re.fullmatch(r"\w+\.?( [\w.'-]+){1,3}", str(it))) for it in column.counts)
    return full > 0.75 * column.counts.total() and column.counts.total() >= 10


def _private_members(value: Any, at: str = "") -> Iterator[bool]:
    """Whether each text is personal, in an object, a list, or a CSV cell that holds JSON."""
    if not at and isinstance(value, str) and value.startswith(("{", "[")):
        value = parse_object(f'{{"": {value}}}'.encode(errors="replace"))
    pending = [(at, value)] if isinstance(value, dict | list) else []
    while pending:
        name, node = pending.pop()
        if isinstance(node, dict):
            pending += node.items()
        elif isinstance(node, list):
            pending += [(name, item) for item in node]
        elif isinstance(node, str) and node:
            yield _is_named_private(name) or bool("@" in node and _EMAIL.fullmatch(node))
