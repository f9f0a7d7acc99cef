"""Finds the fields that hold addresses, names, secrets and other personal details."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from tallystream.authoring.column import Column
from tallystream.authoring.people import PEOPLE, identifies_person
from tallystream.formats.field_names import terms
from tallystream.formats.guess import parse_object
from tallystream.project.model import Field
from tallystream.project.types import Type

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
_ABOUT_A_DETAIL = re.compile("(.* )?(has|is|accepts|use|via|by) .*")
"""A key such as `has_email`, which names a detail but does not hold it."""
_NAME_OF_A_THING = re.compile("(.* )?(repo|repository|product|file|place|org) full name")
_NAME = re.compile(f"(.* )?({_PERSONS}) (display )?name")
_HANDLE = re.compile("(.* )?(user|account|client) name")
_POSITION = re.compile("(.* )?(lat|latitude|lon|lng|long|longitude|zip|(zip|postal|post) ?code)")
_PLACES = re.compile("venue|store|shop|station|group|restaurant|airport|merchant|merch|seller")
_ADDRESS_OR_TRAITS = re.compile("address|traits")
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
    phrase = _phrase(column.name)
    if column.kind == "bool" or (column.kind == "int" and _is_flag(column)):
        return False
    if _is_named_private(column.name):
        return True
    if identifies_person(column):
        return False
    if column.has(_ADDRESS_OR_TRAITS):
        return _is_private_part(column)
    if _POSITION.fullmatch(phrase) or (phrase == "name" and has_people and _has_full_names(column)):
        return has_people and not column.has(_PLACES)
    if column.kind not in ("string", "int", "uint", "any", "object", "array"):
        return False
    return _holds_details(column) or any(map(_is_private_member, _members(column)))


def _is_private_member(member: Column) -> bool:
    if _is_flag(member):
        return False
    is_part = member.has(_ADDRESS_OR_TRAITS) and _is_private_part(member)
    return is_part or _is_named_private(member.name) or _holds_details(member)


def _is_flag(column: Column) -> bool:
    return column.counts.keys() <= {0, 1}


def _is_private_part(column: Column) -> bool:
    """For a part of an address, or one of a person's traits."""
    return "traits" in column.terms or not column.has(_REGIONS)


def _holds_details(column: Column) -> bool:
    return holds_addresses(column) or _holds_cards_or_phones(column)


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


def _phrase(name: str) -> str:
    return " ".join(term for term in terms(name) if not term.isdigit())


def _is_named_private(name: str) -> bool:
    phrase = _phrase(name)
    last_key = _phrase(name.rpartition(".")[2])
    if _ABOUT_A_DETAIL.fullmatch(last_key) or _NAME_OF_A_THING.fullmatch(phrase):
        return False
    # `user_name` is a login as a rule, while the `name` in a `user` stands beside one.
    is_handle = _HANDLE.fullmatch(phrase) and not name.endswith("user.name")
    return bool(_DETAILS.fullmatch(phrase) or (_NAME.fullmatch(phrase) and not is_handle))


def _has_full_names(column: Column) -> bool:
    """A bare `name` is as often an event's or a product's, but those repeat."""
    full = sum(bool(re.fullmatch(r"\w+\.?( [\w.'-]+){1,3}", str(it))) for it in column.counts)
    return full > 0.75 * column.counts.total() and column.counts.total() >= 10


def _members(column: Column) -> Iterator[Column]:
    """The single values inside a column's objects, lists and JSON texts, by their last two keys."""
    found: dict[str, list[Any]] = defaultdict(list)
    for value in islice(column.counts if column.kind == "string" else column.values, _SEARCHED):
        if isinstance(value, str) and value.startswith(("{", "[")):
            value = (parse_object(f'{{"": {value}}}'.encode(errors="replace")) or {}).get("")
        pending = [("", column.keys[-1], value)] if isinstance(value, dict | list) else []
        while pending:
            parent, key, node = pending.pop()
            if isinstance(node, dict):
                pending += [(key, inner, item) for inner, item in node.items()]
            elif isinstance(node, list):
                pending += [(parent, key, item) for item in node]
            elif node:
                found[f"{parent}.{key}"].append(node)
    field = Field(type=Type("any"))
    return (Column(name, field, values) for name, values in found.items())
