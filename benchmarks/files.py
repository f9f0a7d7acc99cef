"""Loads the same order lines as one file, as daily files and as Parquet, and prints the CPU time.

uv run python -m benchmarks.files
uv run python -m benchmarks.files --rounds 1 --only one daily
"""

import argparse
import json
import os
import random
import subprocess
import sys
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

PROJECT = """
streams:
  sales:
    fields:
      invoice: string
      product: string
      quantity: int
      at: timestamp
      price: decimal(2)
      customer: int
      country: string
facts:
  sales: {time: at, from: sales, by: [country]}
metrics:
  revenue: {fact: sales, measure: sum(quantity * price)}
"""
CASES = {"one": "all.csv", "daily": "day-*.csv", "parquet": "all.parquet"}


def order_lines(day, count, chance):
    start = datetime(2025, 1, 1, 8) + timedelta(days=day)
    return [
        {
            "invoice": f"{day}-{line // 20}",
            "product": f"Product {chance.randrange(4000)}",
            "quantity": chance.randrange(1, 25),
            "at": start + timedelta(minutes=600 * (line // 20 * 20) // count),
            "price": Decimal(chance.randrange(1, 2000)).scaleb(-2),
            "customer": chance.randrange(4400),
            "country": f"Country {chance.randrange(38)}",
        }
        for line in range(count)
    ]


def write_files(folder, days, lines):
    """Returns the revenue."""
    chance, revenue, tables = random.Random(1), 0, []
    with (folder / "all.csv").open("w") as whole:
        for day in range(days):
            rows = order_lines(day, lines // days + (day < lines % days), chance)
            header = ",".join(rows[0]) + "\n"
            text = "".join(",".join(map(str, row.values())) + "\n" for row in rows)
            (folder / f"day-{day:04}.csv").write_text(header + text)
            whole.write(text if day else header + text)
            tables.append(pa.Table.from_pylist(rows, tables[0].schema if tables else None))
            revenue += sum(row["quantity"] * row["price"] for row in rows)
    pq.write_table(pa.concat_tables(tables), folder / "all.parquet")
    return revenue


def command(project, *arguments):
    """Its rows, and its CPU seconds."""
    before = sum(os.times()[2:4])
    line = [sys.executable, "-m", "tallystream", *arguments, "--format", "json"]
    done = subprocess.run(line, cwd=project, check=True, capture_output=True)
    return json.loads(done.stdout)["rows"], sum(os.times()[2:4]) - before


def measure(files, lines, revenue):
    with TemporaryDirectory() as project:
        Path(project, "tallystream.yaml").write_text(PROJECT)
        _, first = command(project, "load", "sales", *files)
        rows, again = command(project, "load", "sales", *files)
        [total], _ = command(project, "query", "revenue")
    if (sum(row["known"] for row in rows), Decimal(total["value"])) != (lines, revenue):
        sys.exit(f"Wrong result: {total}")
    return first, again


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=285)
    parser.add_argument("--lines", type=int, default=499_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    seconds = {case: [] for case in options.only}
    with TemporaryDirectory() as folder:
        revenue = write_files(Path(folder), options.days, options.lines)
        for _ in range(options.rounds):
            for case, rounds in seconds.items():
                files = sorted(Path(folder).glob(CASES[case]))
                rounds.append(measure(files, options.lines, revenue))
    for case, rounds in seconds.items():
        first, again = map(median, zip(*rounds, strict=True))
        print(f"{case}: {first:.1f} CPU seconds, and {again:.1f} to load it again")


if __name__ == "__main__":
    main()
