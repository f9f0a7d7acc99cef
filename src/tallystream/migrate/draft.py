"""New tables in the making, beside the old ones. Nothing reads them until the swap."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import one_of
from tallystream.ingest.classifier import Classifier
from tallystream.migrate.create import drop_tables
from tallystream.migrate.holdings import Block, block_messages, block_states
from tallystream.migrate.redo import AHEAD, Redo
from tallystream.migrate.renewal import MERGING, Renewal
from tallystream.migrate.ruling import Tally
from tallystream.migrate.work import Work
from tallystream.storage.ledger import BLOCK_BITS

Progress = Callable[[str], None]
_NO_BITS = np.array([], np.uint8)


@dataclass(frozen=True)
class Rows:
    """What becomes of the rows of an old table."""

    old: int = 0
    redone: int = 0
    dropped: int = 0
    """Their messages now give no row."""
    carried: int = 0
    """They cannot be redone, and are copied. For a rebuild, those within its range."""
    unheld: int = 0
    """They cannot be redone, whether or not they are copied."""
    unfit: int = 0
    """They can be neither redone nor copied."""
    unrouted: int = 0
    """Their route is gone."""
    merged: int = 0
    """They are copied, and the new key makes them lose to another row."""
    blanked: dict[str, int] = field(default_factory=dict)
    """Copied rows whose value the new type cannot hold, by column."""


class Draft:
    def __init__(self, work: Work, progress: Progress) -> None:
        self.work = work
        self.renewals = [Renewal(work, target) for target in work.renewed]
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        """By stream."""
        self.claimed = self.swapped = False
        self._progress = progress
        self._store = work.after.store
        self._facts = [renewal for renewal in self.renewals if renewal.fact]
        self._dimensions = [renewal for renewal in self.renewals if not renewal.fact]
        self._feeds: dict[str, Tally] = defaultdict(Tally)
        self._states: dict[str, dict[Block, int]] = defaultdict(dict)
        self._done: dict[tuple[str, Block], np.ndarray] = {}

    @property
    def tables(self) -> list[Table]:
        own = [table for it in self.renewals for table in (it.table, it.redone)]
        return [*own, *self.work.staged.values()] if self.work.streams else []

    def begin(self) -> None:
        for table in self.tables:
            self._store.create(table)
        self.catch_up()

    def catch_up(self) -> set[Block]:
        """Redoes what the ledger has gained since the last call, and returns those blocks."""
        states = {stream: block_states(self.work.after, stream) for stream in self.work.streams}
        news = {
            stream: [block for block in own if own[block] != self._states[stream].get(block)]
            for stream, own in states.items()
        }
        for dimension in self._dimensions:
            [stream] = self.work.renewed[dimension.target].values()
            if news[stream]:
                self._fill_dimension(dimension, stream, list(states[stream]))
        for stream, blocks in news.items():
            self._redo(stream, blocks, self._facts, self.tallies[stream], outcomes=True)
        self._states.update(states)
        return {block for blocks in news.values() for block in blocks}

    def _fill_dimension(self, renewal: Renewal, stream: str, blocks: list[Block]) -> None:
        """A dimension is made whole at once, since the facts look it up."""
        if self._states[stream]:
            drop_tables(self._store, [renewal.table.name, renewal.redone.name])
            self._store.create(renewal.table)
            self._store.create(renewal.redone)
        self._feeds[renewal.target] = tally = Tally()
        self._redo(stream, blocks, [renewal], tally, outcomes=False)
        if renewal.old:
            self._store.execute(renewal.merge(), MERGING)

    def _redo(
        self,
        stream: str,
        blocks: list[Block],
        renewals: list[Renewal],
        tally: Tally,
        *,
        outcomes: bool,
    ) -> None:
        if not blocks:
            return
        db, done = self.work.after, self._done if outcomes else {}
        # A tombstone has to find the row that it deletes, so sources go in the order of their rank.
        sources = db.sources(stream)
        ranked = sorted(sources, key=lambda source: sources[source]["kind"] == "topic")
        order = {source: index for index, source in enumerate(ranked)}

        def advance() -> None:
            self._progress(f"Judging {stream} anew: {tally.judged:,} messages")

        with Classifier(db, stream) as classifier:
            redo = Redo(self.work, classifier, renewals, tally, outcomes=outcomes)
            for block in sorted(blocks, key=lambda block: (order.get(block[0], -1), block)):
                first = block[2] << BLOCK_BITS
                before = np.flatnonzero(np.unpackbits(done.get((stream, block), _NO_BITS))) + first
                bits = np.bincount(redo.block(block, before, advance) - first).astype(bool)
                done[stream, block] = np.packbits(bits)

    def merge(self, blocks: set[Block] | None = None) -> None:
        """Fills the facts' new tables. With `blocks`, it adds to an earlier merge."""
        places = f"(_source, _partition, bitShiftRight(_offset, {BLOCK_BITS}))"
        only = None if blocks is None else f"{places} IN {one_of(blocks)}"
        for renewal in self._facts if blocks is None or blocks else ():
            self._progress(f"Filling {renewal.name}")
            for statement in (renewal.merge(only), *renewal.marks(only)):
                self._store.execute(statement, MERGING)

    def rows(self, renewal: Renewal) -> Rows:
        if not renewal.old:
            return Rows()
        self._progress(f"Counting the rows of {renewal.name}")
        [counts] = self._store.rows(renewal.counts(), MERGING)
        counts["blanked"] = {it["name"]: it["rows"] for it in counts["blanked"] if it["rows"]}
        if counts["carried"] and (merged := renewal.merged()):
            counts |= self._store.rows(merged, MERGING)[0]
        return Rows(**counts)

    def had(self, renewal: Renewal) -> int:
        """The messages that had given the target a row and have been judged anew or withdrawn."""
        routes = self.work.renewed[renewal.target]
        if not renewal.fact:
            return self._feeds[renewal.target].had[renewal.target]
        return sum(self.tallies[stream].had[route] for route, stream in routes.items())

    def strike_unfit(self, renewals: list[Renewal]) -> None:
        """Has the ledger say that the rows which cannot be copied are gone."""
        lost: dict[tuple[str, Block], dict[str, list[int]]] = defaultdict(dict)
        for renewal in renewals:
            rows = self._store.query(renewal.unfit(), MERGING)
            rows = rows.append_column("block", pc.shift_right(rows["_offset"], BLOCK_BITS))
            groups = rows.group_by(["_source", "_partition", "block", "_route"])
            streams = self.work.renewed[renewal.target]
            ids = {route.partition(".")[2]: route for route in streams}
            for group in groups.aggregate([("_offset", "list")]).to_pylist():
                block = group["_source"], group["_partition"], group["block"]
                route = ids[group["_route"]]
                lost[streams[route], block][route] = group["_offset_list"]
        for (stream, block), routes in lost.items():
            messages = block_messages(self.work.after, stream, block)
            masks = {r: np.isin(messages["offset"].to_numpy(), own) for r, own in routes.items()}
            with Classifier(self.work.after, stream) as classifier:
                Redo(self.work, classifier, [], Tally(), outcomes=True).strike(
                    messages, masks, AHEAD + 1
                )

    def discard(self) -> None:
        if not self.swapped:
            drop_tables(self._store, [table.name for table in self.tables])
