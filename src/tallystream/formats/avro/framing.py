"""Proves that each of many bodies is exactly one record, without decoding it.

The engine fails a whole query on one truncated record, and trailing bytes corrupt their neighbours.
So it gets only what this walk has passed. The walk steps through the schema once, and moves every
message's cursor at each step.
"""

import numpy as np
import pyarrow as pa

from tallystream.formats.avro.schemas import Node

WHOLE, CORRUPT, UNPROVED = range(3)
STEPS = 5_000
"""Bounds the walk for long arrays. What is left then is UNPROVED."""
DEPTH = 50
_WIDTHS = {"null": 0, "float": 4, "double": 8}
_PADDING = 16


def frame(root: Node, bodies: pa.LargeBinaryArray) -> np.ndarray:
    """WHOLE, CORRUPT or UNPROVED for each body."""
    _, offsets, data = bodies.buffers()
    bounds = np.frombuffer(offsets, np.int64)[bodies.offset : bodies.offset + len(bodies) + 1]
    walk = _Walk(np.frombuffer(data or b"", np.uint8)[: bounds[-1]], len(bodies))
    cursors = walk.over(root, np.stack([np.arange(len(bodies)), bounds[:-1], bounds[1:]]), 0)
    walk.states[cursors[0, cursors[1] == cursors[2]]] = WHOLE
    return walk.states


class _Walk:
    """Cursors are three rows: each message's number, its position and its end."""

    def __init__(self, data: np.ndarray, size: int) -> None:
        self._data = np.concatenate([data, np.zeros(_PADDING, np.uint8)])
        self._steps = 0
        self.states = np.full(size, CORRUPT, np.int8)

    def over(self, node: Node, cursors: np.ndarray, depth: int) -> np.ndarray:
        """Moves past one value, and drops the messages that hold none."""
        self._steps += 1
        if not cursors.size:
            return cursors
        if self._steps > STEPS or depth > DEPTH:
            return self._give_up(cursors, np.ones(cursors.shape[1], bool))
        match node.kind:
            case "record":
                for child in node.fields.values():
                    cursors = self.over(child, cursors, depth + 1)
                return cursors
            case "union":
                cursors, branch = self._number(cursors, len(node.inner))
                parts = [
                    self.over(child, _only(cursors, branch == index), depth + 1)
                    for index, child in enumerate(node.inner)
                ]
                return _together(cursors, parts)
            case "array" | "map":
                return self._blocks(node, cursors, depth)
            case "enum":
                return self._number(cursors, len(node.spec["symbols"]))[0]
            case "int" | "long":
                return self._varint(cursors, 32 if node.kind == "int" else 64, wanted=False)[0]
            case "boolean":
                return _advanced(_only(cursors, self._data[cursors[1]] < 2), 1)
            case "string" | "bytes":
                cursors, length = self._number(cursors, 2**31)
                cursors[1] += length
                if node.logical == "decimal":
                    cursors = self._give_up(cursors, (length == 0) | (length > 16))
                return _advanced(cursors, 0)
        return _advanced(cursors, node.spec["size"] if node.kind == "fixed" else _WIDTHS[node.kind])

    def _give_up(self, cursors: np.ndarray, these: np.ndarray) -> np.ndarray:
        self.states[cursors[0, these]] = UNPROVED
        return _only(cursors, ~these)

    def _varint(
        self, cursors: np.ndarray, bits: int, *, wanted: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values are still in zigzag form."""
        positions = cursors[1]
        byte = self._data[positions]
        values, more = (byte & 127).astype(np.int64) if wanted else byte, byte > 127
        lengths, fits = np.ones(len(byte), np.int8), np.ones(len(byte), bool)
        for shift in range(7, bits, 7):
            if not more.any():
                break
            byte = self._data[shift // 7 :][positions]
            if wanted:
                values |= ((byte & 127) * more).astype(np.int64) << shift
            if shift + 7 > bits:
                fits = ~more | (byte < 1 << (bits - shift))
            lengths += more
            more &= byte > 127
        positions += lengths
        fits &= positions <= cursors[2]
        return _only(cursors, fits), _only(values, fits)

    def _number(self, cursors: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Reads a length or an index, from 0 to below the limit."""
        cursors, zigzag = self._varint(cursors, 32)
        fits = (zigzag & 1 == 0) & (zigzag < 2 * limit)
        return _only(cursors, fits), _only(zigzag, fits) >> 1

    def _blocks(self, node: Node, cursors: np.ndarray, depth: int) -> np.ndarray:
        ended, left = [], np.zeros(len(self.states), np.int64)
        while cursors.size:
            between = left[cursors[0]] == 0
            inside = _only(cursors, ~between)
            starting, zigzag = self._varint(_only(cursors, between), 32)
            left[starting[0]] = zigzag >> 1
            ended.append(_only(starting, zigzag == 0))
            # A negative count brings the block's size, which few writers give.
            starting = self._give_up(_only(starting, zigzag != 0), zigzag[zigzag != 0] & 1 == 1)
            cursors = np.concatenate([inside, starting], axis=1)
            cursors = _only(cursors, left[cursors[0]] <= cursors[2] - cursors[1] + STEPS)
            if node.kind == "map":
                cursors = self.over(Node("string"), cursors, depth + 1)
            cursors = self.over(node.inner[0], cursors, depth + 1)
            left[cursors[0]] -= 1
        return _together(cursors, ended)


def _only(columns: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return columns if kept.all() else columns.compress(kept, axis=-1)


def _together(cursors: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    parts = [part for part in parts if part.size]
    return parts[0] if len(parts) == 1 else np.concatenate([cursors[:, :0], *parts], axis=1)


def _advanced(cursors: np.ndarray, width: int) -> np.ndarray:
    if width:
        cursors[1] += width
    return _only(cursors, cursors[1] <= cursors[2])
