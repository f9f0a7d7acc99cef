"""Builds a change's new tables beside the old ones. Nothing reads them until the swap."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import one_of
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.rank import LIVE_SOURCES
from tallystream.ingest.classifier import Classifier
from tallystream.migrate.affected import AffectedMessages, Offsets, unrecorded_messages
from tallystream.migrate.change import Change
from tallystream.migrate.create import drop_tables
from tallystream.migrate.outcome_changes import MessageCounts
from tallystream.migrate.reprocess import REVISION_STEP, Reprocessor
from tallystream.migrate.table_patch import TablePatch
from tallystream.migrate.table_rebuild import TableRebuild
from tallystream.sources.retained import Block, block_messages
from tallystream.storage import key_index
from tallystream.storage.ledger import BLOCK_BITS
from tallystream.storage.positions import index_in
from tallystream.storage.retraction import Retraction

Progress = Callable[[str], None]
Choice = Mapping[Block, np.ndarray | None]
"""The offsets to reprocess in each block, or None for all."""
_NO_BITS = np.array([], np.uint8)


@dataclass(frozen=True)
class RowCounts:
    """What becomes of the rows of an old table."""

    old: int = 0
    redone: int = 0
    dropped: int = 0
    """Their messages now give no row."""
    copied: int = 0
    """They cannot be redone, and are copied. For a rebuild, those within its range."""
    not_retained: int = 0
    """They cannot be redone, whether or not they are copied."""
    uncopyable: int = 0
    """They can be neither redone nor copied."""
    route_removed: int = 0
    """Their route is gone."""
    merged: int = 0
    """They are copied, and the new key makes them lose to another row."""
    deletes: int = 0
    """The old deletes, which are not among the rows above."""
    deletes_dropped: int = 0
    deletes_not_retained: int = 0
    """They cannot be redone, and are copied."""
    deletes_forgotten: int = 0
    """They cannot be redone, and name a key that the fact no longer has."""
    emptied: dict[str, int] = field(default_factory=dict)
    """Copied rows whose value the new type cannot hold, by column."""


class NewTables:
    def __init__(self, change: Change, progress: Progress) -> None:
        self.change = change
        self.rebuilds = [
            TablePatch(change, target)
            if change.partial and target.startswith("facts.")
            else TableRebuild(change, target)
            for target in change.rebuilt
        ]
        self.counts: dict[str, MessageCounts] = defaultdict(MessageCounts)
        """By stream."""
        self.claimed = self.swapped = False
        self._progress = progress
        self._store = change.after.store
        self._facts = [rebuild for rebuild in self.rebuilds if rebuild.fact]
        self._dimensions = [rebuild for rebuild in self.rebuilds if not rebuild.fact]
        self._dimension_counts: dict[str, MessageCounts] = defaultdict(MessageCounts)
        self._states: dict[str, dict[Block, int]] = defaultdict(dict)
        self._done: dict[tuple[str, Block], np.ndarray] = {}
        self.affected = {s: AffectedMessages(change, s, self._facts) for s in change.streams}
        self._chosen: dict[str, Offsets] = defaultdict(dict)
        self.unrecorded: dict[str, pa.Table] = {}
        """By stream, the messages of the load to take back that the ledger does not have."""

    @property
    def _tables(self) -> list[Table]:
        own = [table for it in self.rebuilds for table in it.all_tables]
        return [*own, *self.change.staged.values()] if self.change.streams else []

    def create(self) -> None:
        for table in self._tables:
            self._store.create(table)
        self.catch_up()

    def catch_up(self) -> set[Block]:
        """Reprocesses what the ledger has gained since the last call, and returns those blocks."""
        ledger = self.change.after.ledger
        states = {stream: ledger.block_states(stream) for stream in self.change.streams}
        news = {
            stream: [block for block in own if own[block] != self._states[stream].get(block)]
            for stream, own in states.items()
        }
        unrecorded = {stream: self._more_unrecorded(stream) for stream in states}
        for stream, messages in unrecorded.items():
            news[stream] += [block for block in _blocks(messages) if block not in news[stream]]
        for dimension in self._dimensions:
            [stream] = self.change.rebuilt[dimension.target].values()
            if news[stream]:
                self._fill_dimension(dimension, stream, list(states[stream]))
        for stream, blocks in news.items():
            chosen: Choice = dict.fromkeys(blocks)
            # A message of one stream can displace the row of another's.
            if self.change.partial and any(news.values()):
                chosen = self._choose(stream, blocks)
            counts = self.counts[stream]
            self._reprocess(stream, chosen, unrecorded[stream], self._facts, counts, outcomes=True)
        self._states.update(states)
        return {block for blocks in news.values() for block in blocks}

    def _choose(self, stream: str, changed: list[Block]) -> Choice:
        """The affected messages of the blocks that have changed, and the new ones of the others."""
        before, now = self._chosen[stream], self.affected[stream].offsets()
        self._chosen[stream], new = now, dict(now)
        for block in (before.keys() & now.keys()) - set(changed):
            new[block] = np.setdiff1d(now[block], before[block])
        return {block: offsets for block, offsets in new.items() if len(offsets)}

    def _more_unrecorded(self, stream: str) -> pa.Table | None:
        if self.change.load_id is None or stream not in self.change.loaded:
            return None
        found = unrecorded_messages(self.change.before, stream, self.change.load_id)
        known = self.unrecorded.get(stream, found.slice(0, 0))
        found = found.filter(index_in(found, known) < 0)
        self.unrecorded[stream] = pa.concat_tables([known, found])
        return found

    def _fill_dimension(self, rebuild: TableRebuild, stream: str, blocks: list[Block]) -> None:
        """A dimension is filled completely before the facts, since they look it up."""
        if rebuild.target in self._dimension_counts:
            drop_tables(self._store, [rebuild.table.name, rebuild.redone.name])
            self._store.create(rebuild.table)
            self._store.create(rebuild.redone)
        self._dimension_counts[rebuild.target] = counts = MessageCounts()
        unrecorded = self.unrecorded.get(stream)
        self._reprocess(
            stream, dict.fromkeys(blocks), unrecorded, [rebuild], counts, outcomes=False
        )
        if rebuild.old:
            self._store.execute(rebuild.merge(), UNLIMITED)

    def _reprocess(
        self,
        stream: str,
        chosen: Choice,
        unrecorded: pa.Table | None,
        rebuilds: list[TableRebuild],
        counts: MessageCounts,
        *,
        outcomes: bool,
    ) -> None:
        if not (chosen or unrecorded):
            return
        db, done = self.change.after, self._done if outcomes else {}
        # A tombstone has to find the row that it deletes, so sources go in the order of their rank.
        sources = db.sources(stream)
        ranked = sorted(sources, key=lambda source: sources[source]["kind"] in LIVE_SOURCES)
        order = {source: index for index, source in enumerate(ranked)}

        def advance() -> None:
            self._progress(f"Reprocessing {stream}: {counts.reprocessed:,} messages")

        with Classifier(db, stream) as classifier:
            reprocessor = Reprocessor(self.change, classifier, rebuilds, counts, outcomes=outcomes)
            if unrecorded:
                reprocessor.withdraw_unrecorded(unrecorded)
            for block in sorted(chosen, key=lambda block: (order.get(block[0], -1), block)):
                first = block[2] << BLOCK_BITS
                before = np.flatnonzero(np.unpackbits(done.get((stream, block), _NO_BITS))) + first
                final = reprocessor.block(block, chosen[block], before, advance)
                done[stream, block] = np.packbits(np.bincount(final - first).astype(bool))

    def fill(self, rebuild: TableRebuild, blocks: set[Block] | None = None) -> None:
        """Fills a fact's new table. With `blocks`, it adds those to a table that is filled."""
        places = f"(_source, _partition, bitShiftRight(_offset, {BLOCK_BITS}))"
        only = None if blocks is None else f"{places} IN {one_of(blocks)}"
        self._progress(f"Filling {rebuild.name}")
        self._store.execute(rebuild.merge(only), UNLIMITED)
        if rebuild.fact and rebuild.indexed:
            self._fill_from_index(rebuild.fact, rebuild.tables[0].name, only)
        if isinstance(rebuild, TablePatch):
            rebuild.link_the_rest()
        else:
            self._store.execute(rebuild.marks(only), UNLIMITED)

    def _fill_from_index(self, fact: FactLayout, table: str, only: str | None) -> None:
        if only is None:
            for share in key_index.hash_ranges(self._store, key_index.index_name(table)):
                for statement in key_index.fill_statements(fact, table, share):
                    self._store.execute(statement, UNLIMITED)
        else:
            hashes = key_index.key_hashes(self._store, table, only)
            Retraction(self.change.after, fact.name).show_winners(hashes, ranks_fell=False)

    def rows(self, rebuild: TableRebuild) -> RowCounts:
        self._progress(f"Counting the rows of {rebuild.name}")
        if isinstance(rebuild, TablePatch):
            rebuild.find_keys()
        [counts] = self._store.rows(rebuild.counts(), UNLIMITED)
        counts["emptied"] = {it["name"]: it["rows"] for it in counts["emptied"] if it["rows"]}
        if counts["copied"] and (merged := rebuild.merged()):
            counts |= self._store.rows(merged, UNLIMITED)[0]
        if forgotten := rebuild.forgotten_deletes():
            counts |= self._store.rows(forgotten, UNLIMITED)[0]
        if isinstance(rebuild, TablePatch):
            # Whatever is not touched is not redone.
            rows, deletes = rebuild.totals()
            counts["not_retained"] += rows - counts["old"]
            counts["deletes_not_retained"] += deletes - counts["deletes"]
            counts |= {"old": rows, "deletes": deletes}
        return RowCounts(**counts)

    def messages_with_row(self, rebuild: TableRebuild) -> int:
        """The messages that had given the target a row and have been reprocessed or unloaded."""
        routes = self.change.rebuilt[rebuild.target]
        if not rebuild.fact:
            return self._dimension_counts[rebuild.target].had[rebuild.target]
        return sum(self.counts[stream].had[route] for route, stream in routes.items())

    def record_lost_rows(self, rebuilds: list[TableRebuild]) -> None:
        """Stages ledger entries which say that the rows that cannot be copied are gone."""
        lost: dict[tuple[str, Block], dict[str, list[int]]] = defaultdict(dict)
        for rebuild in rebuilds:
            rows = self._store.query(rebuild.uncopyable(), UNLIMITED)
            rows = rows.append_column("block", pc.shift_right(rows["_offset"], BLOCK_BITS))
            groups = rows.group_by(["_source", "_partition", "block", "_route"])
            streams = self.change.rebuilt[rebuild.target]
            ids = {route.partition(".")[2]: route for route in streams}
            for group in groups.aggregate([("_offset", "list")]).to_pylist():
                block = group["_source"], group["_partition"], group["block"]
                route = ids[group["_route"]]
                lost[streams[route], block][route] = group["_offset_list"]
        for (stream, block), routes in lost.items():
            messages = block_messages(self.change.after, stream, block)
            masks = {r: np.isin(messages["offset"].to_numpy(), own) for r, own in routes.items()}
            with Classifier(self.change.after, stream) as classifier:
                writer = Reprocessor(self.change, classifier, [], MessageCounts(), outcomes=True)
                writer.remove_routes(messages, masks, REVISION_STEP + 1)

    def discard(self) -> None:
        if not self.swapped:
            drop_tables(self._store, [table.name for table in self._tables])


def _blocks(messages: pa.Table | None) -> set[Block]:
    if not messages:
        return set()
    blocks = pc.shift_right(messages["offset"], BLOCK_BITS)
    columns = (column.to_pylist() for column in (messages["source"], messages["partition"], blocks))
    return set(zip(*columns, strict=True))
