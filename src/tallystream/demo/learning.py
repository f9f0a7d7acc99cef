"""Traffic for examples/learning: students who read pages, finish cards and sometimes pay."""

import io
import itertools
import random
from collections.abc import Iterator
from decimal import Decimal

import fastavro
from fastavro.schema import load_schema

from tallystream.demo.traffic import EXAMPLES, Message, Row, Skewed, World

SEGMENTS = ("school", "family", "tutor")
PRICES = (Decimal("9.90"), Decimal("24.90"), Decimal("79.00"))
CORE_SUBJECTS = (1, 2, 3)


class Learning(World):
    visits = 30_000
    hours = (1, 1, 1, 1, 1, 1, 2, 4, 9, 13, 14, 12, 10, 11, 14, 18, 21, 22, 20, 16, 11, 6, 3, 2)
    weekdays = (12, 13, 13, 12, 10, 5, 7)

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        files = (EXAMPLES / "learning" / "schemas").glob("*.avsc")
        self._schemas = {file.stem: load_schema(str(file)) for file in files}
        grade, segment = Skewed(rng, (3, 2, 4, 1, 5, 6, 7, 8, 9), 0.6), Skewed(rng, SEGMENTS)
        students: list[Row] = [
            {"id": number, "grade": grade(), "segment": segment()} for number in range(1, 5001)
        ]
        # Subject 7 has no label, so it shows as `other`.
        subject = Skewed(rng, range(1, 8))
        self._cards = [{"id": number, "subject_id": subject()} for number in range(1, 601)]
        self._student = Skewed(rng, students, 0.4)
        self._ids = itertools.count(1)

    def tables(self) -> dict[str, list[Row]]:
        return {"students": self._student.values, "cards": self._cards}

    def visit(self, at: float, pace: float) -> Iterator[Message]:
        rng = self.rng
        student, card = self._student()["id"], rng.choice(self._cards)
        common = {"student_id": student, "subject_id": card["subject_id"]}
        for _ in range(1 + int(rng.expovariate(0.6))):
            page = {"id": next(self._ids), "path": f"/cards/{card['id']}", "viewed_at": _millis(at)}
            yield self._message(at, "page_views", common | page)
            began, at = at, at + rng.expovariate(1 / pace)
            if rng.random() < 0.7:
                yield self._completion(began, at, student, card)
        if rng.random() < 0.06:
            payment = {"id": next(self._ids), "amount": rng.choice(PRICES), "paid_at": _millis(at)}
            yield self._message(at, "payments", common | payment)

    def _completion(self, began: float, ended: float, student: int, card: Row) -> Message:
        time = None if self.rng.random() < 0.003 else _millis(ended)
        record = {
            "card_id": card["id"],
            "created_at": _millis(began),
            "right": self.rng.randint(4, 10),
            "total": 10,
            "spent": int(ended - began),
        }
        if card["subject_id"] in CORE_SUBJECTS:
            own = {"id": next(self._ids), "subject_id": card["subject_id"], "last_activity": time}
            return self._message(ended, "core_completions", record | own | {"student_id": student})
        own = {"student_id": str(student), "finished_at": time, "part_id": 1, "offset": 0}
        return self._message(ended, "modern_completions", record | own)

    def _message(self, at: float, stream: str, record: Row) -> Message:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self._schemas[stream], record)
        return Message(at, stream, body.getvalue(), str(record["student_id"]))


def _millis(at: float) -> int:
    return int(at * 1000)
