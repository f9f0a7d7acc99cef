"""examples/learning on Kafka, a registry and Postgres, against a plain recount."""

import csv
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

import tallystream
from tests.examples.support import EXAMPLES, Example
from tests.support import eventually

ZONE = ZoneInfo("Europe/Moscow")
START = datetime(2026, 3, 22, tzinfo=UTC)
BOOKS = {book: (book % 4 + 1, ("school", "family")[book % 2]) for book in range(8)}
STUDENTS = {student: student % 8 for student in range(100)}
CARDS = {card: card % 8 for card in range(30)}
with (EXAMPLES / "learning" / "subjects.csv").open() as file:
    SUBJECTS = {int(row["id"]): row["label"] for row in csv.DictReader(file)}


def fill(postgres):
    postgres.execute("""
        CREATE TABLE class_books (id int, parallel int, segment text);
        CREATE TABLE students (id bigint, class_book_id int);
        CREATE TABLE cards (id bigint, subject_id int)""")
    books = [(book, *columns) for book, columns in BOOKS.items()]
    tables = {"class_books": books, "students": STUDENTS.items(), "cards": CARDS.items()}
    for table, rows in tables.items():
        postgres.execute(f"INSERT INTO {table} VALUES {', '.join(map(str, rows))}")


class School:
    """Makes records, and keeps the rows that they should come to."""

    def __init__(self):
        self.draw = random.Random(3)
        self.rows = defaultdict(dict)
        self.untimed = 0

    def records(self, numbers, students):
        made = defaultdict(list)
        for number in numbers:
            for stream, record in self._visit(number, self.draw.choice(students)):
                made[stream] += [record] * self.draw.choice([1, 1, 1, 2])
        self.untimed += sum(r["last_activity"] is None for r in made["core_completions"])
        return made

    def _visit(self, number, student):
        draw = self.draw
        late = timedelta(weeks=3) * (draw.random() < 0.1)
        at = START + timedelta(seconds=draw.randrange(2 * 86400)) - late
        card, subject = draw.randrange(33), draw.choice([None, *range(1, 9)])
        work = {"card_id": card, "created_at": at, "right": 1, "total": 2, "spent": number}
        own = {"id": number, "student_id": student, "subject_id": subject}
        amount, timed = Decimal(draw.randrange(10_000)) / 100, draw.random() < 0.95
        yield "core_completions", work | own | {"last_activity": at if timed else None}
        modern = {"student_id": str(student), "finished_at": at, "part_id": 1, "offset": 0}
        yield "modern_completions", work | modern
        yield "payments", own | {"amount": amount, "paid_at": at}
        yield "page_views", own | {"path": "/", "viewed_at": at}

        grade, segment = BOOKS.get(STUDENTS.get(student), (None, None))
        row = {"at": at.astimezone(ZONE), "student": student, "grade": grade, "segment": segment}
        row |= {"amount": amount, "subject": SUBJECTS.get(subject, "other")}
        self.rows["payments"][number] = self.rows["active_users"][number] = row
        self.rows["sessions"][-1 - number] = row | {
            "subject": SUBJECTS.get(CARDS.get(card), "other")
        }
        if timed:
            self.rows["sessions"][number] = row

    def recount(self, metric, grain, cumulative=False, **where):
        measure = {
            "sessions": len,
            "payments": lambda rows: sum(row["amount"] for row in rows),
            "active_users": lambda rows: len({row["student"] for row in rows}),
        }[metric]
        rows = [row for row in self.rows[metric].values() if where.items() <= row.items()]

        def value(bucket):
            first = bucket.replace(hour=0) if cumulative else bucket
            end = bucket + timedelta(**{f"{grain}s": 1})
            return measure([row for row in rows if first <= row["at"] < end])

        return value


@pytest.mark.long
def test_every_metric_equals_a_recount_across_a_restart_of_postgres(
    real_kafka, registry, postgres, tmp_path
):
    fill(postgres)
    services = {"SCHEMA_REGISTRY": registry.url, "POSTGRES_URL": postgres.url}
    site, school, sent = Example("learning", tmp_path, real_kafka, 2, **services), School(), []

    def send(records):
        for stream, own in records.items():
            schema = (tmp_path / site.streams[stream].avro_schema).read_text()
            write = AvroSerializer(SchemaRegistryClient(registry.settings), schema)
            context = SerializationContext(site.streams[stream].topic, MessageField.VALUE)
            site.send(stream, [write(record, context) for record in own])
            sent.extend(own)

    def caught_up():
        streams = site.cli("status", "--format", "json").json["streams"]
        return sum(stream["arrived"] for stream in streams.values()) == len(sent)

    try:
        send(school.records(range(300), range(50)))
        site.spawn("run", "--port", 0)
        eventually(lambda: "Serving on" in site.log() and caught_up(), 120)
        postgres.stop()
        # These students are not cached, and the last five have no row.
        send(school.records(range(300, 600), range(50, 105)))
        eventually(lambda: "Postgres is unreachable" in site.log())
        postgres.start()
        eventually(caught_up, 120)

        assert site.status("core_completions")["rejects"] == {"field_invalid": school.untimed}
        filters = [{}, {"grade": 2, "segment": "family"}, {"subject": "other"}, {"grade": None}]
        shapes = [("hour", False), ("hour", True), ("day", False)]
        with tallystream.connect(tmp_path) as client:
            for metric in school.rows:
                for where, (grain, cumulative) in ((w, s) for w in filters for s in shapes):
                    table = client.query(metric, grain=grain, cumulative=cumulative, where=where)
                    expected = school.recount(metric, grain, cumulative, **where)
                    values = table["value"].to_pylist()
                    assert values == list(map(expected, table["bucket"].to_pylist()))
                    assert any(values)
            assert client.query("sessions")["value"][0].as_py() == len(school.rows["sessions"])
    finally:
        site.close()
