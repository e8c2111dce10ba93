"""The CPU's search tree for nearest neighbours: a k-d tree with eight branches to a node."""

from typing import Any

import numpy as np

from malca.ops.jit import kernel, subroutine
from malca.ops.lanes import LANES, flags, join, last, least, load, lowest, repeat, shift, store, where
from malca.ops.threads import run_split

_LEAF_SIZE = 32
_AT_ONCE = 3 * LANES
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


def search_tree(tree: tuple, queries: np.ndarray, k: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows ``(..., k)`` for C-ordered float32 ``queries`` ``(..., 3)``."""
    flat, shape = queries.reshape(-1, 3), (*queries.shape[:-1], k)
    distances, rows = np.empty((len(flat), k), np.float32), np.empty((len(flat), k), np.int64)
    for done in range(0, k, _AT_ONCE):
        run_split(_search, len(flat), *tree, flat, np.float32(radius), distances, rows, done, grain=4000 // k + 1)
    return distances.reshape(shape), rows.reshape(shape)


@kernel
def build_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """A node has up to eight cells, made by halving the fullest one's box along its longest side.

    A cell is (start, stop, its own node or -1, depth). A node's boxes ``(6, 8)`` lie side by side, for one test.
    """
    count = len(points)
    columns = np.empty((3, count + LANES), np.float32)
    rows = np.empty(count + LANES, np.int32)
    for i in range(count + LANES):
        rows[i] = i
        for axis in range(3):
            columns[axis, i] = points[i, axis] if i < count else np.inf
    most = count // (LANES - 1) + count // _LEAF_SIZE + 1
    cells, boxes = np.empty((most * LANES, 4), np.int32), np.empty((most, 6, LANES), np.float32)
    cells[0, 0], cells[0, 1], cells[0, 3] = 0, count, 0
    node, used = 0, 1
    while node < used:
        first = node * LANES
        _enclose(columns, cells, boxes, first)
        for cell in range(first + 1, first + LANES):
            fullest = first
            for other in range(first + 1, cell):
                if cells[other, 1] - cells[other, 0] > cells[fullest, 1] - cells[fullest, 0]:
                    fullest = other
            start, middle, stop = cells[fullest, 0], cells[fullest, 1], cells[fullest, 1]
            if stop - start > _LEAF_SIZE:
                middle = cells[fullest, 1] = _halve(columns, rows, start, stop, boxes[node], fullest - first)
                _enclose(columns, cells, boxes, fullest)
            cells[cell, 0], cells[cell, 1], cells[cell, 3] = middle, stop, cells[first, 3]
            _enclose(columns, cells, boxes, cell)
        for cell in range(first, first + LANES):
            cells[cell, 2] = -1
            if cells[cell, 1] - cells[cell, 0] > _LEAF_SIZE:
                cells[cell, 2], whole = used, used * LANES
                cells[whole, 0], cells[whole, 1], cells[whole, 3] = cells[cell, 0], cells[cell, 1], cells[cell, 3] + 1
                used += 1
        node += 1
    return columns, rows, cells[: used * LANES].copy(), boxes[:used].copy(), cells[(used - 1) * LANES, 3]


@subroutine
def _enclose(columns: np.ndarray, cells: np.ndarray, boxes: np.ndarray, cell: int) -> None:
    """An empty cell's box is infinitely far from everything."""
    start, stop = np.int64(cells[cell, 0]), np.int64(cells[cell, 1])
    for axis in range(3):
        low, high = np.float32(np.inf), np.float32(-np.inf)
        if stop - start >= LANES:
            lows = highs = load(columns, axis * columns.shape[1] + stop - LANES)
            for i in range(start, stop - LANES, LANES):
                values = load(columns, axis * columns.shape[1] + i)
                lows, highs = min(lows, values), max(highs, values)
            low, high = least(lows), -least(0 - highs)
        else:
            for i in range(start, stop):
                low, high = min(low, columns[axis, i]), max(high, columns[axis, i])
        boxes[cell // LANES, axis, cell % LANES], boxes[cell // LANES, axis + 3, cell % LANES] = low, high


@subroutine
def _halve(columns: np.ndarray, rows: np.ndarray, start: int, stop: int, boxes: np.ndarray, lane: int) -> int:
    widest, width = 0, np.float32(0)
    for axis in range(3):
        if boxes[axis + 3, lane] - boxes[axis, lane] > width:
            widest, width = axis, boxes[axis + 3, lane] - boxes[axis, lane]
    middle = _partition(columns, rows, start, stop, widest, boxes[widest, lane] + width / 2)
    return middle if start < middle < stop else (start + stop) // 2  # copies of one point


@subroutine
def _partition(columns: np.ndarray, rows: np.ndarray, start: int, stop: int, axis: int, split: float) -> np.int64:
    middle = np.uint64(start)
    for i in range(
        np.uint64(start), np.uint64(stop)
    ):  # swapping always is faster than a branch that cannot be predicted
        below = columns[axis, i] < split
        for a in range(3):
            columns[a, i], columns[a, middle] = columns[a, middle], columns[a, i]
        rows[i], rows[middle] = rows[middle], rows[i]
        middle += np.uint64(below)
    return np.int64(middle)


@subroutine
def _cells_by_gap(boxes: np.ndarray, node: int, lanes: Any, x: float, y: float, z: float) -> Any:
    """For each of a node's cells, the squared distance's bits above its number."""
    at = node * 6 * LANES
    dx = max(0, max(load(boxes, at) - x, x - load(boxes, at + 3 * LANES)))
    dy = max(0, max(load(boxes, at + LANES) - y, y - load(boxes, at + 4 * LANES)))
    dz = max(0, max(load(boxes, at + 2 * LANES) - z, z - load(boxes, at + 5 * LANES)))
    return join(dx * dx + dy * dy + dz * dz, lanes + node * LANES)


@subroutine
def _candidates(columns: np.ndarray, rows: np.ndarray, i: int, x: float, y: float, z: float) -> Any:
    """For eight points, the squared distance's bits above the row, so that one integer comparison orders both."""
    stride = columns.shape[1]
    dx, dy, dz = load(columns, i) - x, load(columns, stride + i) - y, load(columns, 2 * stride + i) - z
    return join(dx * dx + dy * dy + dz * dz, load(rows, i))


@subroutine
def _squared_distance(candidate: np.int64) -> np.float32:
    return np.int32(candidate >> 32).view(np.float32)


@kernel
def _search(
    start: int, stop: int, columns: np.ndarray, rows: np.ndarray, cells: np.ndarray, boxes: np.ndarray, depth: int,
    queries: np.ndarray, radius: float, distances: np.ndarray, found: np.ndarray, done: int,
) -> None:  # fmt: skip
    """Finds up to `_AT_ONCE` more neighbours, after the ``done`` nearest. They stay sorted in three registers."""
    k, single = min(distances.shape[1] - done, _AT_ONCE), distances.shape[1] == 1
    above, lanes = np.empty((depth + 1) * LANES, np.int64), load(_LANE_NUMBERS, 0)
    keys, blank, unused = np.empty(_AT_ONCE, np.int64), np.empty(_AT_ONCE, np.int64), repeat(np.int64(-1))
    empty = np.int64(np.float32(radius * radius).view(np.int32)) << 32
    slack = 4 * (done + k < distances.shape[1])  # the next round counts on every tie being settled by row
    for slot in range(_AT_ONCE):
        blank[slot] = -1 if slot < _AT_ONCE - k and not single else empty
    for query in range(start, stop):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        near, middle, far, worst = load(blank, 0), load(blank, LANES), load(blank, 2 * LANES), empty
        floor = found[query, done] if done else -1
        waiting, level = _cells_by_gap(boxes, 0, lanes, x, y, z), 0
        while True:
            nearest = least(waiting)
            if nearest >> 32 >= min((worst >> 32) + slack, empty >> 32):
                if not level:
                    break
                level -= 1
                waiting = load(above, level * LANES)
                continue
            cell, waiting = np.uint32(nearest), where(nearest < waiting, waiting, repeat(empty))
            if cells[cell, 2] >= 0:
                store(above, level * LANES, waiting)
                waiting, level = _cells_by_gap(boxes, np.int64(cells[cell, 2]), lanes, x, y, z), level + 1
                continue
            first, end = np.int64(cells[cell, 0]), np.int64(cells[cell, 1])
            if single:  # points past the leaf's end are as good as any
                for i in range(first, end, LANES):
                    far = min(far, _candidates(columns, rows, i, x, y, z))
                worst = least(far)
                continue
            for i in range(first, end, LANES):
                candidates = _candidates(columns, rows, i, x, y, z)
                store(keys, 0, candidates)
                inside = np.uint64((1 << min(int(end - i), LANES)) - 1)
                better = inside & flags(floor < candidates) & flags(candidates < worst)
                while better:
                    key = keys[lowest(better)]
                    better &= better - np.uint64(1)
                    far = min(far, max(shift(middle, far), key))
                    middle = min(middle, max(shift(near, middle), key))
                    near = min(near, max(shift(unused, near), key))
                worst = last(far)
        store(keys, 0, near)
        store(keys, LANES, middle)
        store(keys, 2 * LANES, far)
        keys[_AT_ONCE - 1] = worst
        for slot in range(k):
            key = keys[_AT_ONCE - k + slot]
            distances[query, done + slot] = np.sqrt(_squared_distance(key)) if key < empty else np.inf
            found[query, done + slot] = key & 0xFFFFFFFF if key < empty else -1
        if done + k < distances.shape[1]:
            found[query, done + k] = worst  # where the next round is to start
