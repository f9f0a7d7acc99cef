"""Each kind of finding's advice is followed as printed, and the metrics must equal a recount.

Every case is a stream and a fact of one project, so that one `apply` serves them all.
"""

import json
import shlex
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from unittest import mock

import httpx
import pytest
from ruamel.yaml import YAML

from tallystream.rollups.settle import Settler
from tallystream.runtime import workspace
from tallystream.runtime.load_steps import release_parked
from tallystream.web.server import serving
from tests.formats.avro import MILLIS, record

AT = "2026-03-01T10:00:00Z"
FIELDS = {"id": "int", "at": "timestamp", "total": "decimal(2)"}


def sale(number, **changes):
    """A key whose value is `...` is left out."""
    message = {"id": number, "at": AT, "total": 1000 + number, **changes}
    return {key: value for key, value in message.items() if value is not ...}


def renamed(**names):
    return lambda message: {names.get(key, key): value for key, value in message.items()}


@dataclass
class Case:
    change: object
    """What the producer does to a message from now on."""
    kinds: list
    choose: str = ""
    """The condition that holds, where the finding leaves the choice to the reader."""
    fields: dict = field(default_factory=dict)
    stream: dict = field(default_factory=dict)
    fact: dict = field(default_factory=dict)
    before: dict = field(default_factory=dict)
    """What messages have had all along."""
    worth: object = lambda message: message["total"]
    """A changed message's true total, from the message as it would have been."""


def adding(**keys):
    return lambda message: message | keys


ROUTED = {"where": "id > 0", "fields": {"total": "decimal(2)"}}
CASES = {
    "measure": Case(renamed(total="amount"), ["renamed"]),
    "key": Case(renamed(id="order_id"), ["renamed"]),
    "time": Case(renamed(at="placed"), ["renamed"]),
    "optional": Case(renamed(total="amount"), ["renamed"], fields={"total": "decimal(2)?"}),
    "two": Case(renamed(id="order_id", total="amount"), ["renamed"] * 2),
    "closed": Case(renamed(total="amount"), ["renamed"], stream={"extra_keys": "reject"}),
    "routed": Case(renamed(total="amount"), ["renamed"], fields={"total": ...}, fact=ROUTED),
    "ignored": Case(renamed(total="amount"), ["renamed"], stream={"ignore_keys": ["amount"]}),
    "moved": Case(lambda m: sale(m["id"], total=..., pay={"total": m["total"]}), ["renamed"]),
    "ambiguous": Case(
        lambda m: renamed(total="amount")(m) | {"tip": 1},
        ["failing", "undeclared", "undeclared"],
        choose="If amount is the new name",
    ),
    "declared": Case(
        renamed(total="amount"),
        ["failing"],
        choose="If amount is the new name",
        fields={"amount": "decimal(2)?"},
    ),
    "dropped": Case(lambda m: sale(m["id"], total=...), ["failing"], worth=lambda _: 0),
    "finer": Case(adding(total=1.005), ["failing"], worth=lambda _: Decimal("1.005")),
    "text_key": Case(lambda m: m | {"id": f"k{m['id']}"}, ["failing"]),
    "epoch": Case(adding(at=1_772_359_200_000), ["failing"]),
    "new_key": Case(adding(coupon="x"), ["undeclared"]),
    "new_closed": Case(adding(coupon="x"), ["undeclared"], stream={"extra_keys": "reject"}),
    "unrelated": Case(
        renamed(total="weight"),
        ["renamed"],
        choose="To leave it undeclared",
        fields={"total": "decimal(2)?"},
        worth=lambda _: 0,
    ),
    "unwanted": Case(adding(trace="x"), ["undeclared"], choose="To leave it undeclared"),
}
# No advice may be the main one here: each would lose or misread the total.
UNSURE = {
    "cents": Case(renamed(total="total_cents"), ["failing", "undeclared"]),
    "nested": Case(lambda m: sale(m["id"], total=..., pay={"sum": 5}), ["failing", "undeclared"]),
    "both_sent": Case(renamed(total="amount"), ["failing", "undeclared"], before={"amount": 5}),
    "private": Case(
        renamed(total="amount"),
        ["failing", "undeclared"],
        fields={"mail": {"type": "string?", "private": True}},
    ),
    "words": Case(adding(total="free"), ["failing"]),
    "no_key": Case(lambda m: sale(1, id=...), ["failing"]),
}
OLD, NEW = range(1, 11), range(11, 13)


def project(cases):
    document = {"streams": {}, "facts": {}, "metrics": {}}
    for name, case in cases.items():
        fields = {key: it for key, it in (FIELDS | case.fields).items() if it is not ...}
        document["streams"][name] = {"fields": fields, **case.stream}
        route = json.loads(json.dumps(case.fact))
        fact = {"time": "at", "key": "id", "fixed_time": True, "from": {name: route}}
        document["facts"][name] = fact
        document["metrics"][name] = {"fact": name, "measure": "sum(total)"}
        document["metrics"][f"{name}_rows"] = {"fact": name}
    return document


def write(work, document):
    work.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in document.items()))


@contextmanager
def opened_once(work):
    """Spares each command the reading, compiling and settling of every case."""
    with (
        work.open() as db,
        mock.patch.object(workspace, "load_project", return_value=db.project),
        mock.patch.object(workspace, "attach", return_value=db),
        mock.patch.object(Settler, "settle"),
    ):
        yield db


def findings_of(work, cases):
    """As the page gets them, after old messages and then changed ones."""
    write(work, project(cases))
    with opened_once(work) as db, serving(lambda: db) as url:
        for name, case in cases.items():
            changed = [case.change(sale(number)) for number in NEW]
            work.feed(db, name, [*(sale(number, **case.before) for number in OLD), *changed])
        found = httpx.get(f"{url}/api/v1/health/rejects", timeout=120).json()["drift"]
        printed = work.cli("status").out
    for advice in (each for it in found for each in (it, *it["alternatives"])):
        assert all(line in printed for line in advice["lines"].splitlines() + advice["commands"])
    by_case = {name: [it for it in found if it["stream"] == name] for name in cases}
    kinds = {name: [it["kind"] for it in own] for name, own in by_case.items()}
    assert kinds == {name: case.kinds for name, case in cases.items()}
    return by_case


def follow(document, advice):
    section = document
    for key in advice["section"].split("."):
        section = section[key]
    section.update(YAML(typ="safe").load(advice["lines"]))
    return advice["commands"]


@pytest.mark.long
def test_following_the_advice_gives_a_recount(work):
    document, commands = project(CASES), []
    found = findings_of(work, CASES)
    for name, case in CASES.items():
        for finding in found[name][: 1 if case.choose else None]:
            offered = [finding, *finding["alternatives"]] if case.choose else [finding]
            advice = next(it for it in offered if it["condition"].startswith(case.choose))
            assert advice["lines"], name
            commands += follow(document, advice)
    assert found["ambiguous"][0]["lines"] == found["declared"][0]["lines"] == ""

    write(work, document)
    first, *others = (shlex.split(command)[1:] for command in dict.fromkeys(commands))
    work.cli(*first)
    with opened_once(work):
        for command in others:
            work.cli(*command)
        for name, case in CASES.items():
            total = sum(sale(n)["total"] for n in OLD) + sum(case.worth(sale(n)) for n in NEW)
            [row] = work.rows("query", name, f"{name}_rows")
            assert (Decimal(row[name]), row[f"{name}_rows"]) == (total, 12), name
        status = work.cli("status", "--format", "json").json["streams"]
    assert Counter(each["accepted"] for each in status.values()) == {12: len(CASES)}
    left = {name: [it["field"] for it in each["drift"]] for name, each in status.items()}
    assert {name: own for name, own in left.items() if own} == {"ambiguous": ["tip"]}


def test_no_advice_is_urged_that_could_lose_or_misread_a_value(work):
    found = findings_of(work, UNSURE)
    assert {name: own[0]["lines"] for name, own in found.items()} == dict.fromkeys(UNSURE, "")
    assert "same unit" in found["cents"][0]["alternatives"][0]["condition"]
    assert "aliases: [amount]" in found["both_sent"][0]["alternatives"][0]["lines"]
    assert all("`aliases`" in found[name][0]["summary"] for name in ("nested", "private"))
    assert all("fix the producer" in found[name][0]["summary"] for name in ("words", "no_key"))
    assert "amount" not in json.dumps(found["private"])


def test_the_advice_on_dimensions_and_on_a_schema_s_fields_gives_a_recount(work):
    """The page says that a parked message needs only its row, and a gap also a replay."""
    schema = record("Sale", id="long", at=MILLIS, total="long")
    work.write(json.dumps(schema), "sale.avsc")
    work.write("id\n1\n", "items.csv")
    source = {"key": "id", "fields": {"id": "int"}, "file": "items.csv"}
    document = project(dict.fromkeys(("parked", "gap", "schema"), Case(None, [])))
    document["streams"]["schema"] = {"format": "avro", "schema": "sale.avsc"}
    document["dimensions"] = {
        "parked": source,
        "gap": source | {"parking": {"attempts": 1, "wait": "1ms"}},
    }
    for name in document["dimensions"]:
        document["facts"][name]["lookups"] = {name: "id"}
    write(work, document)
    with opened_once(work) as db:
        work.feed(db, "schema", [sale(1), renamed(total="amount")(sale(2))])
        for name in document["dimensions"]:
            work.feed(db, name, [sale(1), sale(2)])
        release_parked(db)
        status = work.cli("status", "--format", "json").json["streams"]
        assert (status["parked"]["parked"], status["gap"]["rejects"]) == (1, {"dimension_gap": 1})
        work.write("id\n1\n2\n", "items.csv")
        release_parked(db)
        work.cli("replay", "gap")
    [finding] = status["schema"]["drift"]
    document["streams"]["schema"]["fields"] = {}
    commands = follow(document, finding)
    write(work, document)
    for command in commands:
        work.cli(*shlex.split(command)[1:])
    [totals] = work.rows("query", "parked", "gap", "schema")
    assert set(map(Decimal, totals.values())) == {sale(1)["total"] + sale(2)["total"]}


def test_the_advice_reaches_messages_that_only_kafka_still_holds(work, real_kafka):
    cases = {name: CASES[name] for name in ("measure", "optional")}
    document = project(cases) | {"kafka": {"bootstrap.servers": real_kafka.address}}
    for name, case in cases.items():
        topic = real_kafka.topic()
        document["streams"][name] |= {"topic": topic, "retention": {"raw": "1ms"}}
        real_kafka.produce(topic, [*map(sale, OLD), *(case.change(sale(n)) for n in NEW)])
    write(work, document)
    with opened_once(work) as db:
        work.cli("run", "--drain")
        db.store.delete("_raw", "1")
        status = work.cli("status", "--format", "json").json["streams"]
    commands = [it for name in cases for it in follow(document, *status[name]["drift"])]
    write(work, document)
    for command in dict.fromkeys(commands):
        work.cli(*shlex.split(command)[1:])
    [totals] = work.rows("query", *cases)
    assert set(map(Decimal, totals.values())) == {sum(sale(n)["total"] for n in (*OLD, *NEW))}
