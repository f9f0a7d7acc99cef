"""Random changes, with kills, end where a fresh project with the same messages does."""

import json
from dataclasses import replace

import pytest

from tallystream.rollups.settle import Settler
from tallystream.storage import parked, rejects
from tests.migrate.interruptions import LONG, killed
from tests.migrate.shop import Shop, Spec, leftovers, outcomes, series

CHOICES = {
    "timezone": ["UTC", "Europe/Berlin", "Asia/Kolkata"],
    "amount": ["int", "decimal(1)"],
    "time": ["at", "sent"],
    "key": [(), ("id",), ("id", "kind"), ("id", "at")],
    "town": [None, "keep", "park"],
    **{
        switch: [False, True]
        for switch in "positive versioned where doubled tag by returns views shops".split()  # noqa: SIM905
    },
}
CHANGES = 4


def changed(spec, draw):
    for switch in draw.sample(sorted(CHOICES), draw.randint(1, 4)):
        others = [value for value in CHOICES[switch] if value != getattr(spec, switch)]
        spec = replace(spec, **{switch: draw.choice(others)})
    return spec


def everything(db, spec):
    Settler(db).settle(everything=True)
    groups = ["kind", *["tag"] * spec.tag, *["town"] * bool(spec.town)]
    metrics = {name: series(db, name, grain="hour") for name in db.project.metrics}
    streams = list(db.project.streams)
    return {
        **metrics,
        "groups": sorted(series(db, "total", by=groups), key=repr),
        "outcomes": [outcomes(db, stream) for stream in streams],
        "rejects": sorted(
            (row["stream"], row["offset"], row["class"])
            for row in rejects.list_rejects(db, streams)
        ),
        "parked": {
            (row["stream"], row["key"]): row["messages"]
            for row in parked.parked_groups(db.store, streams)
        },
    }


@pytest.mark.parametrize("seed", range(60 if LONG else 3))
@pytest.mark.long
def test_random_changes_with_kills_end_as_a_fresh_project_does(work, hasty, seed):
    shop = Shop(work, seed=seed)
    draw = shop.random
    shop.write(changed(changed(Spec(), draw), draw))
    with work.open() as keeps_the_engine_running:
        shop.stock(keeps_the_engine_running)
        for _ in range(CHANGES):
            with work.open() as db:
                shop.send(db, "orders", shop.messages(30))
                shop.send(db, "returns", shop.messages(10))
            for _ in range(draw.randrange(3)):
                # The file may change again before the change that was cut short is run again.
                shop.write(changed(shop.spec, draw))
                moment = draw.choice(["after", "after INSERT INTO _applied"])
                skip = draw.randrange(40 if moment == "after" else 2)
                killed(work, moment, "apply", "--allow-data-loss", skip=skip)
            shop.write(changed(shop.spec, draw))
            work.cli("apply", "--allow-data-loss")
        with work.open() as db:
            shop.check(db)
            assert not leftovers(db)
            found = everything(db, shop.spec)

        store = {**(work.store or {}), "database": f"{db.store.database}_fresh"}
        work.write(f"{shop.spec.text()}store: {json.dumps(store)}\n")
        sent, shop.sent = shop.sent, {stream: [] for stream in shop.sent}
        with work.open() as db:
            for stream in ("shops", "orders", "returns"):
                shop.send(db, stream, sent[stream])
            assert everything(db, shop.spec) == found
