"""No sequence of edits, valid or not, leaves a store that a corrected file cannot bring back."""

import random
from collections import Counter
from contextlib import ExitStack, suppress
from functools import reduce
from operator import getitem

import pytest

from tests.migrate.interruptions import LONG, killed
from tests.migrate.sales import load, reordered, sale, start, values, write
from tests.migrate.shop import leftovers

REMOVE = object()
EDITS = [
    ("dimensions.shops.fields.citty", "string"),
    ("dimensions.shops.fields.name", "int"),
    ("dimensions.shops.key", "name"),
    ("dimensions.items.fields.name", REMOVE),
    ("dimensions.items.file", "missing.csv"),
    ("dimensions.items", REMOVE),
    ("streams.sales.fields.amuont", "int"),
    ("streams.sales.fields.amount", "decimal(2)"),
    ("streams.sales.fields.shop", "string"),
    ("streams.sales.fields.at", "moment"),
    ("streams.sales.checks.small", "amount < 20"),
    ("streams.sales.checks", REMOVE),
    ("facts.sales.lookups.items", REMOVE),
    ("facts.sales.lookups.shops", REMOVE),
    ("facts.sales.lookups.items", "amount"),
    ("facts.sales.key", ["item"]),
    ("facts.sales.by", ["shop"]),
    ("facts.sales.from.returns", REMOVE),
    ("facts.sales.from.sales.where", "shop = 1"),
    ("facts.plain.from.sales.columns.paid", "intDiv(amount, shop - 1)"),
    ("facts.plain.from.sales.columns.paid", "amuont"),
    ("facts.plain.time", "paid"),
    ("metrics.sold", REMOVE),
    ("metrics.revenue.measure", "unique(shop)"),
    ("timezone", "Asia/Kolkata"),
]
"""Some are valid, some are refused, and some fail only when messages come."""
ROUNDS = 5 if LONG else 3


def edit(work, project, draw):
    for path, value in draw.sample(EDITS, draw.randint(1, 2)):
        *parents, key = path.split(".")
        with suppress(KeyError):
            section = reduce(getitem, parents, project)
            section[key] = value
            if value is REMOVE:
                del section[key]
    if draw.random() < 0.3:
        # The column is renamed in the file and in the project, so the recorded one is unreadable.
        work.write("id,title\n1,tea\n2,jam\n", "items.csv")
        with suppress(KeyError):
            project["dimensions"]["items"]["fields"] = {"id": "int", "title": "string"}
    write(work, project)


@pytest.mark.parametrize("seed", range(1, 61 if LONG else 2))
def test_a_corrected_file_brings_back_any_store(work, hasty, seed):
    draw, files = random.Random(seed), {}
    with ExitStack() as keeps_the_engine_running:
        project = start(work)
        if draw.random() < 0.5:
            # The first command records a project without reading its dimensions.
            project["dimensions"]["shops"]["fields"]["citty"] = "string"
            write(work, project)
        keeps_the_engine_running.enter_context(work.open())
        for number in range(ROUNDS):
            files[f"file{number}"] = messages = [
                sale(number * 10 + n, draw.randint(1, 2), draw.randint(1, 2)) for n in range(1, 6)
            ]
            # A command may refuse. A traceback would fail the test.
            load(work, f"file{number}", *messages, check=False)
            project = start(work)
            edit(work, project, draw)
            if draw.random() < 0.3:
                with suppress(AssertionError):
                    killed(work, "after", "apply", "--allow-data-loss", skip=draw.randrange(30))
            command = draw.choice([["status"], ["apply"], *[["apply", "--allow-data-loss"]] * 3])
            work.cli(*command, check=False)

        corrected = start(work)
        work.cli("apply", "--allow-data-loss")
        write(work, reordered(corrected, lambda names: draw.sample(names, len(names))))
        work.cli("load", "sales", *(f"{name}.jsonl" for name in files))
        sent = [message for messages in files.values() for message in messages]
        totals = Counter()
        for message in sent:
            totals[("Oslo", "Rome")[message["shop"] - 1]] += message["amount"]
        assert dict(values(work, "revenue", "--by", "name")) == totals
        assert values(work, "sold") == [(len(sent),)]
        assert work.cli("audit").out.endswith("Passed.\n")
        with work.open() as db:
            assert not leftovers(db)
