"""Reads Debezium's encodings of decimals, dates and times, as SQL that gives NULL for a bad one."""

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.plans import Encoding
from tallystream.compiler.values import FIRST_DAY, LAST_DAY, convert, from_text, matches, when
from tallystream.project.model import Field, Stream
from tallystream.project.types import Type

BASE64 = r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)"
_NUMBER = r"\+?\d+(?:[eE]\+?\d+)?"
"""The numbers that are also base64, if their length fits."""
_LEAST_MICROS = 10**14
"""March 1973. A smaller number is more likely to be in milliseconds."""


def default_encoding(field: Field, name: str, stream: Stream) -> Encoding | None:
    """For a change event that carries no schema."""
    kind = field.type.item or field.type
    if not stream.envelope or field.pattern or field.unit or not field.keys(name):
        return None
    if kind.kind == "decimal":
        return Encoding(stream.decimals or "base64_or_text", kind.places)
    return {"date": Encoding("days"), "timestamp": Encoding("assumed_us")}.get(kind.kind)


def remedy(encoding: Encoding | None) -> str:
    """What a reject adds to `expected TYPE`."""
    return {
        "base64_or_text": ". Digits that could also be base64 need `decimals` on the stream",
        "assumed_us": ". Without `unit`, a number must be epoch microseconds after March 1973",
    }.get(encoding.name if encoding else "", "")


def from_encoded(
    encoding: Encoding, text: str, quoted: str, kind: Type, timezone: str, plain: str
) -> str:
    """`quoted` tests whether the text was a JSON string. `plain` reads any other form."""
    if encoding.is_time:
        number = f"NOT {quoted} AND {matches(text, '-?[0-9]{1,19}')}"
        decoded = from_integer(encoding, f"toInt64OrNull({text})", kind, timezone)
        return plain if quoted == "true" else f"if({number}, {decoded}, {plain})"
    cases = []
    if encoding.name != "text" and quoted != "false":
        decoded = _decimal(text, encoding.scale, kind)
        if encoding.name == "base64_or_text":
            decoded = when(f"NOT {matches(text, _NUMBER)}", decoded)
        cases += [f"{quoted} AND {matches(text, BASE64)}", decoded]
    if quoted not in ("true", "false"):
        cases += [f"NOT {quoted} AND startsWith({text}, '{{')", _variable_scale(text, kind)]
    return f"multiIf({', '.join([*cases, plain])})" if cases else plain


def from_integer(encoding: Encoding, number: str, kind: Type, timezone: str) -> str:
    """A date or a time, from an Int64."""
    if encoding.name == "days":
        day = f"addDays(toDate32('1970-01-01'), toInt32({number}))"
        value = when(f"{number} BETWEEN {FIRST_DAY} AND {LAST_DAY}", day)
        return value if kind.kind == "date" else convert(value, Type("date"), kind, timezone)
    if kind.kind != "timestamp":
        return f"CAST(NULL, {literal(sql_type(kind.nullable))})"
    unit = encoding.name.removeprefix("assumed_")
    value = convert(number, Type("int"), kind, timezone, unit=unit)
    if encoding.name == "assumed_us":
        return when(f"{number} = 0 OR abs({number}) >= {_LEAST_MICROS}", value)
    return value


def _decimal(text: str, scale: int, kind: Type) -> str:
    if (kind.kind, kind.places) != ("decimal", scale):
        return _by_way_of_text(text, str(scale), kind)
    digits = f"reinterpretAsInt128({_little_endian(text, 16)})"
    fits = f"length(tryBase64Decode({text})) <= 16 AND abs({digits}) < toUInt128('{10**38}')"
    return when(fits, f"reinterpret({digits}, {literal(sql_type(kind.required))})")


def _variable_scale(text: str, kind: Type) -> str:
    """Debezium's VariableScaleDecimal: `{"scale": 2, "value": "CZw="}`."""
    value, scale = f"JSONExtractString({text}, 'value')", f"JSONExtractInt({text}, 'scale')"
    valid = f"{matches(value, BASE64)} AND JSONType({text}, 'scale') = 'Int64'"
    return when(valid, _by_way_of_text(value, scale, kind))


def _by_way_of_text(text: str, scale: str, kind: Type) -> str:
    digits = f"reinterpretAsInt256({_little_endian(text, 32)})"
    places = f"least(greatest({scale}, 0), 76)"
    spelled = (
        f"concat(if({digits} < 0, '-', ''), arrayMap(padded -> concat("
        f"toString(toUInt256(substring(padded, 1, 80 - {places}))), '.', "
        f"substring(padded, 81 - {places})), [leftPad(toString(abs({digits})), 80, '0')])[1])"
    )
    # The lambda names the text once, which `from_text` reads many times.
    value = f"arrayMap(spelled -> {from_text('spelled', kind, 'UTC')}, [{spelled}])[1]"
    return when(f"length(tryBase64Decode({text})) <= 32 AND {scale} BETWEEN 0 AND 76", value)


def _little_endian(text: str, size: int) -> str:
    """The bytes of a big-endian two's complement number, reversed and with its sign extended."""
    data = f"tryBase64Decode({text})"
    sign = rf"if(reinterpretAsInt8({data}) < 0, repeat('\xFF', {size}), '')"
    return f"concat(reverse({data}), {sign})"
