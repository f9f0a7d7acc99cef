"""The parts of a parsed change event, and what its schema says about its columns."""

from typing import Any

from tallystream.compiler.plans import Encoding

ROW_OPERATIONS = ("c", "r", "u", "d")
DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
ZONED_TIME = "io.debezium.time.ZonedTimestamp"
TIMES = {
    "io.debezium.time.Date": Encoding("days"),
    "org.apache.kafka.connect.data.Date": Encoding("days"),
    "io.debezium.time.Timestamp": Encoding("ms"),
    "org.apache.kafka.connect.data.Timestamp": Encoding("ms"),
    "io.debezium.time.MicroTimestamp": Encoding("us"),
    "io.debezium.time.NanoTimestamp": Encoding("ns"),
}
"""By the name of a column's type in Kafka Connect."""


def payload_of(message: dict[str, Any]) -> dict[str, Any]:
    """A key or a value without the `schema` and `payload` wrapper, if it has one."""
    if message.keys() - {"schema"} != {"payload"}:
        return message
    return message["payload"] if isinstance(message["payload"], dict) else {}


def is_change(message: dict[str, Any]) -> bool:
    event = payload_of(message)
    row = event.get("before" if event.get("op") == "d" else "after")
    return event.get("op") in ROW_OPERATIONS and isinstance(row, dict)


def new_row(message: dict[str, Any]) -> dict[str, Any] | None:
    """The row that a create, a read or an update leaves."""
    event = payload_of(message)
    return event["after"] if is_change(message) and event["op"] != "d" else None


def column_schemas(schema: Any) -> dict[str, dict[str, Any]]:
    """From the wrapper's schema, that of each column of the table."""
    return _fields(_fields(schema).get("after"))


def encoding_of(column: dict[str, Any]) -> Encoding | None:
    """Of a column's values, or of its items. None where they are written plainly."""
    if isinstance(column.get("items"), dict):
        column = column["items"]
    name, parameters = str(column.get("name")), column.get("parameters")
    scale = str(parameters.get("scale")) if isinstance(parameters, dict) else ""
    if name == DECIMAL and scale.removeprefix("-").isdecimal() and len(scale) < 6:
        return Encoding("base64", int(scale))
    return Encoding("text") if name == VARIABLE_DECIMAL else TIMES.get(name)


def _fields(struct: Any) -> dict[str, dict[str, Any]]:
    fields = struct.get("fields") if isinstance(struct, dict) else None
    listed = fields if isinstance(fields, list) else []
    return {str(field.get("field")): field for field in listed if isinstance(field, dict)}
