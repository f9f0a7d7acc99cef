"""Checks a cohort and a funnel on a store that holds one of the real data sets."""

import json
from datetime import timedelta
from statistics import median

import tallystream
from tests.query import journeys


def check(work, fact, rows, actor, by, grain):
    """Adds a funnel of an actor's three events within two hours, and a cohort, and reads both.

    `rows` are the file's, in its order, each with its `time`.
    """
    file = work.folder / "tallystream.yaml"
    steps = [{"name": name, "fact": fact} for name in ("first", "second", "third")]
    funnels = {"thrice": {"actor": actor, "within": "2h", "steps": steps}}
    cohort = json.dumps({"actor": actor, "start": fact})
    text = file.read_text().replace("\ncohorts:\n", f"\ncohorts:\n  added: {cohort}\n")
    file.write_text(f"{text}\nfunnels: {json.dumps(funnels)}\n")
    rows = [{**row, "id": index} for index, row in enumerate(rows)]
    query = tallystream.Query("added", grain, (by,), top=5)
    with tallystream.connect(work.folder) as client:
        reply = client.run(query).to_json()
        timed = client.query("thrice", timing=True).to_pylist()
    expected = journeys.cohort(rows, actor, bool, bool, query, "UTC")
    assert (reply["rows"], reply["incomplete"]) == expected

    actors = [[row["time"] for row in own] for own in journeys.by_actor(rows, actor).values()]
    assert timed[0]["value"] == len(actors)
    for step in (1, 2):
        gaps = []
        for times in actors:
            chains = (times[first : first + step + 1] for first in range(len(times) - step))
            if chain := next((it for it in chains if it[-1] - it[0] <= timedelta(hours=2)), None):
                gaps.append((chain[-1] - chain[-2]) // timedelta(microseconds=1))
        assert (timed[step]["value"], timed[step]["median_seconds"]) == (
            len(gaps),
            median(gaps) / 10**6,
        )
