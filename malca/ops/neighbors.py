"""Nearest neighbours in three dimensions."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.ops.accelerators import nearest_pykeops
from malca.ops.backends import backend_for
from malca.ops.distances import distances as all_distances
from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.lanes import LANES, flags, join, last, least, load, lowest, repeat, shift, store
from malca.ops.threads import run_split

_LEAF_SIZE = 32
_AT_ONCE = 3 * LANES
_TORCH_BLOCK = 1 << 24


class NeighborIndex:
    """Exact search among finite float32 ``points`` ``(N, 3)``: a k-d tree on the CPU, all distances elsewhere."""

    @untraced
    def __init__(self, points: Tensor) -> None:
        self.points = points.detach().float()
        self._backend = backend_for("neighbors", points.device).name
        self._tree = _build_tree(as_array(points)) if self._backend == "numba" else None

    @untraced
    def query(self, queries: Tensor, k: int = 1, radius: float = math.inf) -> tuple[Tensor, Tensor]:
        """Distances and rows ``(..., k)`` for ``queries`` ``(..., 3)``, nearest first.

        Where fewer than ``k`` points lie within ``radius``, the rest are infinity and -1.
        """
        shape = *queries.shape[:-1], k
        if self._tree is None:
            found = nearest_by_force(self.points, queries.detach().reshape(-1, 3).float(), k, radius, self._backend)
            return found[0].view(shape), found[1].view(shape)
        distances, rows = _descend(self._tree, as_array(queries), k, radius)
        return torch.from_numpy(distances), torch.from_numpy(rows)

    def query_array(self, queries: np.ndarray, k: int = 1, radius: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
        """`query` between two kernels, where making tensors would cost as much as a small search."""
        if self._tree is not None:
            return _descend(self._tree, np.ascontiguousarray(queries, np.float32), k, radius)
        distances, rows = self.query(torch.from_numpy(queries).to(self.points), k, radius)
        return as_array(distances), as_array(rows, torch.long)


def _descend(tree: tuple, queries: np.ndarray, k: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    flat, shape = queries.reshape(-1, 3), (*queries.shape[:-1], k)
    distances, rows = np.empty((len(flat), k), np.float32), np.empty((len(flat), k), np.int64)
    for done in range(0, k, _AT_ONCE):
        run_split(_search, len(flat), *tree, flat, np.float32(radius), distances, rows, done, grain=4000 // k + 1)
    return distances.reshape(shape), rows.reshape(shape)


def _nearest_torch(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    found = [
        all_distances(block, points).topk(k, largest=False)
        for block in queries.split(max(1, _TORCH_BLOCK // max(1, len(points))))
    ]
    return torch.cat([block.values for block in found]), torch.cat([block.indices for block in found])


def nearest_by_force(
    points: Tensor, queries: Tensor, k: int, radius: float, backend: str = "torch"
) -> tuple[Tensor, Tensor]:
    search = nearest_pykeops if backend == "pykeops" and len(points) and len(queries) else _nearest_torch
    distances, rows = search(points, queries, min(k, len(points)))
    missing = (0, max(0, k - len(points)))
    distances, rows = F.pad(distances, missing, value=math.inf), F.pad(rows, missing)
    beyond = ~(distances < radius)
    return distances.masked_fill(beyond, math.inf), rows.masked_fill(beyond, -1)


@kernel
def _build_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Halve each node's box along its longest side. A node is (start, stop, first child or -1, depth)."""
    count = len(points)
    columns = np.empty((3, count + LANES), np.float32)
    rows = np.empty(count + LANES, np.int32)
    for i in range(count + LANES):
        rows[i] = i
        for axis in range(3):
            columns[axis, i] = points[i, axis] if i < count else np.inf
    nodes = np.empty((2 * count + 1, 4), np.int32)
    boxes = np.empty((2 * count + 1, 6), np.float32)
    nodes[0, 0], nodes[0, 1], nodes[0, 3] = 0, count, 0
    node, used = 0, 1
    while node < used:
        start, stop = nodes[node, 0], nodes[node, 1]
        widest, width = 0, np.float32(0)
        for axis in range(3):
            low, high = np.float32(np.inf), np.float32(-np.inf)
            values = columns[axis, start:stop]
            for i in range(len(values)):
                low, high = min(low, values[i]), max(high, values[i])
            boxes[node, axis], boxes[node, axis + 3] = low, high
            if high - low > width:
                widest, width = axis, high - low
        nodes[node, 2] = -1
        if stop - start > _LEAF_SIZE:
            middle = _partition(columns, rows, start, stop, widest, boxes[node, widest] + width / 2)
            if middle in (start, stop):  # copies of one point
                middle = (start + stop) // 2
            nodes[node, 2] = used
            nodes[used, 0], nodes[used, 1], nodes[used + 1, 0], nodes[used + 1, 1] = start, middle, middle, stop
            nodes[used, 3] = nodes[used + 1, 3] = nodes[node, 3] + 1
            used += 2
        node += 1
    return columns, rows, nodes[:used].copy(), boxes[:used].copy(), nodes[used - 1, 3]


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
def _box_gap(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> np.floating:
    zero = np.float32(0)
    dx = max(max(boxes[node, 0] - x, x - boxes[node, 3]), zero)
    dy = max(max(boxes[node, 1] - y, y - boxes[node, 4]), zero)
    dz = max(max(boxes[node, 2] - z, z - boxes[node, 5]), zero)
    return dx * dx + dy * dy + dz * dz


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
    start: int, stop: int, columns: np.ndarray, rows: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, depth: int,
    queries: np.ndarray, radius: float, distances: np.ndarray, found: np.ndarray, done: int,
) -> None:  # fmt: skip
    """Finds up to `_AT_ONCE` more neighbours, after the ``done`` nearest. They stay sorted in three registers."""
    k, single = min(distances.shape[1] - done, _AT_ONCE), distances.shape[1] == 1
    pending, gaps = np.empty(depth + 2, np.uint32), np.empty(depth + 2, np.float32)
    keys, blank, unused = np.empty(_AT_ONCE, np.int64), np.empty(_AT_ONCE, np.int64), repeat(np.int64(-1))
    empty = np.int64(np.float32(radius * radius).view(np.int32)) << 32
    for slot in range(_AT_ONCE):
        blank[slot] = -1 if slot < _AT_ONCE - k and not single else empty
    for query in range(start, stop):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        near, middle, far, worst = load(blank, 0), load(blank, LANES), load(blank, 2 * LANES), empty
        floor = found[query, done] if done else -1
        pending[0], gaps[0], top = 0, _box_gap(boxes, np.uint32(0), x, y, z), 1
        while top:
            top -= 1
            node, gap, limit = pending[top], gaps[top], _squared_distance(worst)
            while gap < limit and nodes[node, 2] >= 0:
                left = np.uint32(nodes[node, 2])
                right = np.uint32(left + 1)
                left_gap, right_gap = _box_gap(boxes, left, x, y, z), _box_gap(boxes, right, x, y, z)
                node, pending[top] = (left, right) if left_gap < right_gap else (right, left)
                gap, gaps[top] = min(left_gap, right_gap), max(left_gap, right_gap)
                top += gaps[top] < limit
            if not gap < limit:
                continue
            first, end = np.int64(nodes[node, 0]), np.int64(nodes[node, 1])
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
