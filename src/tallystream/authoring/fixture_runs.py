"""Runs a fixture through the real batch path, and says where the results differ."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any

from tallystream.authoring.fixtures import Expectation, Fixture, Message
from tallystream.authoring.scratch import scratch_database, scratch_folder
from tallystream.batch.model import CSV, JSON, PROTOBUF, Batch
from tallystream.batch.outcomes import OUTCOMES
from tallystream.clickhouse.base import Row
from tallystream.errors import Unavailable, UsageError
from tallystream.formats.json_values import to_json
from tallystream.formats.schemas import RECORD_NAME
from tallystream.ingest.pipeline import Pipeline
from tallystream.project.document import Fraction
from tallystream.project.model import Csv, Project
from tallystream.query.model import Query, Scope
from tallystream.query.operator_sql import run_sql
from tallystream.query.run import run_query
from tallystream.rendering import as_text, plain
from tallystream.storage.database import Database
from tallystream.storage.rejects import list_rejects

_SOURCE = 1


def run_fixture(project: Project, fixture: Fixture) -> list[str]:
    """The differences, each of one or more lines. A test with none has passed."""
    with (
        scratch_folder() as folder,
        scratch_database(_with_rows(project, fixture, folder)) as db,
    ):
        try:
            batches = _send(db, fixture.case.messages)
        except Unavailable as error:
            message = str(error).replace(f"{folder}/", "")
            raise fixture.error(("dimensions",), message) from None
        differences = list(_wrong_outcomes(db, fixture, batches))
        for index, expectation in enumerate(fixture.case.expect):
            try:
                lines = _wrong_rows(expectation, _read(db, expectation))
            except UsageError as error:
                raise fixture.error(("expect", index), str(error)) from None
            if lines:
                differences.append(f"{fixture.place('expect', index)}: {lines}")
    return differences


def _with_rows(project: Project, fixture: Fixture, folder: Path) -> Project:
    """The fixture's rows become a file, which stands in for a dimension's own source."""
    dimensions = dict(project.dimensions)
    for name, dimension in dimensions.items():
        if dimension.postgres or name in fixture.case.dimensions:
            file = folder / f"{name}.jsonl"
            file.write_bytes(b"\n".join(map(_as_json, fixture.case.dimensions.get(name, []))))
            fields = {c: f.model_copy(update={"path": [c]}) for c, f in dimension.fields.items()}
            source = {"file": str(file), "postgres": None, "csv": Csv(), "fields": fields}
            dimensions[name] = dimension.model_copy(update=source)
    return project.model_copy(update={"dimensions": dimensions})


def _as_json(value: object) -> bytes:
    return to_json(_exact(value))


def _exact(value: object) -> Any:
    match value:
        case Fraction() if math.isfinite(value):
            return Decimal(value.text)
        case dict():
            return {key: _exact(item) for key, item in value.items()}
        case list():
            return [_exact(item) for item in value]
    return value


def _send(db: Database, messages: Sequence[Message]) -> list[Batch]:
    """A message's offset is its index in the fixture."""
    only, batches = next(iter(db.plans)), []
    with ExitStack() as held:
        used = {message.stream or only for message in messages}
        pipelines = {stream: held.enter_context(Pipeline(db, stream)) for stream in used}
        for stream, run in groupby(enumerate(messages), lambda each: each[1].stream or only):
            batches.append(_batch(db, stream, dict(run)))
            pipelines[stream].process(batches[-1])
            for pipeline in pipelines.values():
                pipeline.release()
    return batches


def _batch(db: Database, stream: str, messages: Mapping[int, Message]) -> Batch:
    now, rows = datetime.now(UTC), list(messages.values())
    as_written = CSV if db.project.streams[stream].format == CSV else JSON
    fill_defaults = _default_filler(db, stream)
    return Batch.of(
        stream,
        source=_SOURCE,
        offset=list(messages),
        sent_at=[message.sent_at or now for message in rows],
        arrived_at=now,
        encoding=[JSON if message.text is None else as_written for message in rows],
        value=[m.text if m.value is None else _as_json(fill_defaults(m.value)) for m in rows],
        key=[message.key for message in rows],
        headers=[list(message.headers.items()) for message in rows],
    )


def _default_filler(db: Database, stream: str) -> Callable[[Any], Any]:
    """In Protobuf, a field that is left out has its default value. Only a schema file tells it."""
    settings = db.project.streams[stream]
    if settings.format != PROTOBUF or not settings.avro_schema:
        return lambda value: value
    from tallystream.formats.protobuf.readers import SchemaFile
    from tallystream.formats.protobuf.records import with_defaults
    from tallystream.formats.protobuf.resolution import resolve, wanted_by

    file = SchemaFile(db.project, stream)
    wanted = wanted_by(db.project, stream, db.plans[stream].contract)

    def fill_defaults(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kind = file.schema.find(str(value.get(RECORD_NAME))) or file.only_type()
        return with_defaults(resolve(kind, [], wanted).record, value)

    return fill_defaults


def _wrong_outcomes(db: Database, fixture: Fixture, batches: list[Batch]) -> Iterator[str]:
    rejects = {row["offset"]: row for row in list_rejects(db, db.streams(None))}
    for batch in batches:
        outcomes = db.ledger.states(batch.stream, batch.rows).outcomes
        for index, code in zip(batch.rows["offset"].to_pylist(), outcomes, strict=True):
            message, got = fixture.case.messages[index], OUTCOMES[code]
            reject = rejects[index] if got == "rejected" else {}
            as_expected = message.outcome in (got, reject.get("class"))
            if not as_expected or message.field not in (None, reject.get("field")):
                why = ": ".join(filter(None, [reject.get("field"), reject.get("reason")]))
                got = f"{reject.get('class', got)} ({why})".removesuffix(" ()")
                wanted = f"{message.outcome} ({message.field or ''})".removesuffix(" ()")
                yield f"{fixture.place('messages', index)}: expected {wanted}, got {got}"


def _read(db: Database, expectation: Expectation) -> list[Row]:
    if expectation.sql:
        rows: list[Row] = run_sql(db, expectation.sql).to_pylist()
        if expectation.rows is None:
            return [{"value": next(iter(row.values()))} for row in rows]
        return rows
    options = expectation.model_dump(by_alias=False, exclude={"query", "sql", "value", "rows"})
    return run_query(db, Query.parse(expectation.query or "", **options), Scope.operator()).rows


def _wrong_rows(expectation: Expectation, found: list[Row]) -> str:
    wanted = [{"value": expectation.value}] if expectation.rows is None else expectation.rows
    columns = list(dict.fromkeys(column for row in wanted for column in row))
    missing = [_exact(row) for row in wanted]
    lines = []
    for row in found:
        for other in missing:
            if all(c in row and _same(other.get(c), row[c]) for c in columns):
                missing.remove(other)
                lines.append(f"    {_shown(row)}")
                break
        else:
            lines.append(f"  + {_shown(row)}")
    if not missing and len(found) == len(wanted):
        return ""
    asked = expectation.query or "sql"
    subject = asked if isinstance(asked, str) else ", ".join(asked)
    if expectation.rows is None and len(found) == 1:
        expected, got = (_text(row[0].get("value")) for row in (missing, found))
        return f"{subject}: expected {expected}, got {got}"
    lines += [f"  - {_shown(row)}" for row in missing]
    return "\n".join([f"{subject}: the rows differ (- expected, + got)", *lines])


def _same(expected: object, got: object) -> bool:
    if expected is None or got is None:
        return expected is got
    try:
        match got:
            case bool():
                return expected == got
            case float():
                return math.isclose(float(str(expected)), got, rel_tol=1e-9)
            case int() | Decimal():
                return Decimal(str(int(expected) if expected in (0, 1) else expected)) == got
            case datetime():
                moment = datetime.fromisoformat(str(expected))
                return (
                    moment.replace(tzinfo=moment.tzinfo or got.tzinfo).timestamp()
                    == got.timestamp()
                )
            case date():
                return date.fromisoformat(str(expected)) == got
            case list() if isinstance(expected, list):
                return len(expected) == len(got) and all(map(_same, expected, got))
    except (ValueError, ArithmeticError):
        return False
    return as_text(expected) == as_text(got)


def _text(value: object) -> str:
    if isinstance(value, Decimal | date):
        return as_text(value)
    return json.dumps(plain(value), ensure_ascii=False)


def _shown(row: Row) -> str:
    return f"{{{', '.join(f'{column}: {_text(value)}' for column, value in row.items())}}}"
