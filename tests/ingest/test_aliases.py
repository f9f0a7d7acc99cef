"""A renamed field, in each format and through a change to the project."""

import json
from decimal import Decimal

from tallystream.batch.model import AVRO
from tallystream.monitoring.drift import drift
from tests.formats.avro import AT, MILLIS, bare, container, field, framed, record

PROJECT = """
    registry: {registry}
    streams:
      carts:
        topic: carts
        fields:
          id: {{type: int, aliases: {id}}}
          at: timestamp
          user: {{type: "string?", aliases: {user}}}
          total: {{type: "decimal(2)?", aliases: {total}}}
      people:
        fields:
          id: {{type: int, aliases: [uid]}}
          mail: {{type: string, private: true, aliases: [contact.mail]}}
          contact: object?
          name: {{type: string, aliases: [title]}}
      teams:
        fields:
          id: {{type: int, aliases: [team]}}
          name: {{type: string, aliases: [title]}}
    dimensions:
      people: {{stream: people, key: id}}
      teams: {{stream: teams, key: id}}
    facts:
      carts: {{from: carts, time: at, key: id, person: user}}
    """
NOON = "2026-03-01T12:00:00Z"


def totals(work, columns="id, total", table="carts"):
    rows = work.rows("sql", f"SELECT {columns} FROM {table} ORDER BY id")
    return [tuple(row.values()) for row in rows]


def test_an_alias_makes_the_stored_and_the_later_rows_whole(work, registry):
    settings = json.dumps(registry.settings)
    work.write(PROJECT.format(registry=settings, id=[], user=[], total=[]))
    messages = [
        {"id": 1, "at": NOON, "user": "ann", "total": "1.00"},
        {"id": 2, "at": NOON, "buyer": "bob", "amount": "2.00"},
        {"cart": 3, "at": NOON, "user": "cy", "amount": "3.00"},
    ]
    with work.open() as db:
        assert work.feed(db, "carts", messages).rejected == 1
        assert {it.field for it in drift(db, "carts")} == {"id", "user", "total"}

    work.write(PROJECT.format(registry=settings, id=["cart"], user=["buyer"], total=["amount"]))
    assert "Read field total of stream carts also as amount." in work.cli("plan").out
    work.cli("apply")
    expected = [(number, Decimal(number)) for number in range(1, 9)]
    assert [(id, Decimal(total)) for id, total in totals(work)] == expected[:3]

    work.cli("load", "carts", work.write(f'Cart;at;Amount\n4;{NOON};"4,00"\n', "old.csv"))
    both = f"id,at,user,buyer,total,amount\n5,{NOON},,bob,,5\n"
    work.cli("load", "carts", work.write(both, "both.csv"))
    old = record("Cart", cart="long", at=MILLIS, amount="string")
    new = record("Cart", id=field("long", default=0), at=MILLIS, total=field("string", default="0"))
    ids = [registry.register("carts-value", schema) for schema in (old, new)]
    path = work.folder / "old.avro"
    path.write_bytes(container(old, [bare(old, {"cart": 6, "at": AT, "amount": "6"})]))
    work.cli("load", "carts", path)
    records = [
        framed(ids[0], bare(old, {"cart": 7, "at": AT, "amount": "7"})),
        framed(ids[1], bare(new, {"id": 8, "at": AT, "total": "8"})),
    ]
    with work.open() as db:
        assert work.feed(db, "carts", records, first=3, encoding=AVRO).accepted == 2
        assert drift(db, "carts") == []
        work.feed(db, "people", [{"uid": 1, "contact": {"mail": "a@b.example"}, "title": "Ann"}])
        teams = [{"team": 1, "title": "Red"}, {"id": 2, "name": "Blue"}, None]
        work.feed(db, "teams", teams, key=[None, None, b'{"team": 2}'])
    assert [(id, Decimal(total)) for id, total in totals(work)] == expected
    assert totals(work, "*", "dimension_people") == [(1, "Ann")]
    assert totals(work, "*", "dimension_teams") == [(1, "Red")]

    work.cli("erase", "bob")
    assert [id for id, _ in totals(work)] == [1, 3, 4, 6, 7, 8]
    assert work.rows("sql", "SELECT value FROM _raw WHERE value LIKE '%bob%'") == []
