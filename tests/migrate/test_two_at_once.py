"""A second `apply` runs from start to end while the first is stalled."""

from tests.migrate.interruptions import at, watching
from tests.migrate.test_commands import PROJECT, load, sale, values

RECORD = "INSERT INTO _applied"
MOMENTS = {
    "after its claim": (f"after {RECORD}", 0),
    "before its swap": (f"before {RECORD}", 1),
}


def test_two_applies_at_once_both_succeed_and_count_each_row_once(work, hasty):
    work.write(PROJECT)
    work.write("id,city\n1,Oslo\n", "shops.csv")
    with work.open():  # Keeps the engine running between commands.
        load(work, "first", sale(1, 10), sale(2, 20))
        for number, (when, (moment, skip)) in enumerate(MOMENTS.items()):
            zone, day = ("UTC", 1) if number % 2 else ("Asia/Tokyo", 2)
            work.write(PROJECT.replace("UTC", zone))
            second = at(moment, lambda: work.cli("apply"), skip)
            with watching(second):
                work.cli("apply")
            assert second.fired, when
            days = [(time[:10], sum) for time, sum in values(work, "revenue", "--grain", "day")]
            assert days == [(f"2026-03-0{day}", 10), (f"2026-03-0{day + 1}", 20)], when
        assert work.cli("audit").out.endswith("Passed.\n")
