"""Nearest neighbours in three dimensions."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.ops.accelerators import nearest_pykeops
from malca.ops.backends import backend_for
from malca.ops.distances import distances as all_distances
from malca.ops.jit import as_array, kernel, untraced
from malca.ops.threads import run_split

_LEAF_SIZE = 24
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
        flat = as_array(queries).reshape(-1, 3)
        distances, rows = np.empty((len(flat), k), np.float32), np.empty((len(flat), k), np.int64)
        run_split(_search, len(flat), *self._tree, flat, np.float32(radius), distances, rows, grain=4000 // k + 1)
        return torch.from_numpy(distances.reshape(shape)), torch.from_numpy(rows.reshape(shape))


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
    columns = np.empty((3, count), np.float32)
    rows = np.empty(count, np.int32)
    for i in range(count):
        rows[i] = i
        for axis in range(3):
            columns[axis, i] = points[i, axis]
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


@kernel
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


@kernel
def _box_gap(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> np.floating:
    zero = np.float32(0)
    dx = max(max(boxes[node, 0] - x, x - boxes[node, 3]), zero)
    dy = max(max(boxes[node, 1] - y, y - boxes[node, 4]), zero)
    dz = max(max(boxes[node, 2] - z, z - boxes[node, 5]), zero)
    return dx * dx + dy * dy + dz * dz


@kernel
def _candidate(columns: np.ndarray, rows: np.ndarray, i: int, x: float, y: float, z: float) -> np.int64:
    """The squared distance's bits above the row, so that one integer comparison orders both. NaN sorts last."""
    dx, dy, dz = columns[0, i] - x, columns[1, i] - y, columns[2, i] - z
    squared = np.float32(dx * dx + dy * dy + dz * dz)
    return (np.int64(squared.view(np.int32)) & 0x7FFFFFFF) << 32 | rows[i]


@kernel
def _squared_distance(candidate: np.int64) -> np.float32:
    return np.int32(candidate >> 32).view(np.float32)


@kernel
def _search(
    start: int, stop: int, columns: np.ndarray, rows: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, depth: int,
    queries: np.ndarray, radius: float, distances: np.ndarray, found: np.ndarray,
) -> None:  # fmt: skip
    k = distances.shape[1]
    pending, gaps = np.empty(depth + 2, np.uint32), np.empty(depth + 2, np.float32)
    # A sorted insertion is a branch-free pass of min and max.
    best, merged = np.empty(k + 1, np.int64), np.empty(k + 1, np.int64)
    best[0] = merged[0] = -1
    for query in range(start, stop):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        limit = np.float32(radius * radius)
        empty = np.int64(limit.view(np.int32)) << 32
        for slot in range(k):
            best[slot + 1] = empty
        pending[0], gaps[0], top = 0, _box_gap(boxes, np.uint32(0), x, y, z), 1
        while top:
            top -= 1
            node, gap = pending[top], gaps[top]
            while gap < limit and nodes[node, 2] >= 0:
                left = np.uint32(nodes[node, 2])
                right = np.uint32(left + 1)
                left_gap, right_gap = _box_gap(boxes, left, x, y, z), _box_gap(boxes, right, x, y, z)
                node, pending[top] = (left, right) if left_gap < right_gap else (right, left)
                gap, gaps[top] = min(left_gap, right_gap), max(left_gap, right_gap)
                top += gaps[top] < limit
            if not gap < limit:
                continue
            first, last = np.uint64(nodes[node, 0]), np.uint64(nodes[node, 1])
            if k == 1:
                nearest = best[1]
                for i in range(first, last):
                    nearest = min(nearest, _candidate(columns, rows, i, x, y, z))
                best[1] = nearest
            else:
                for i in range(first, last):
                    key = _candidate(columns, rows, i, x, y, z)
                    if key < best[k]:
                        for slot in range(k):
                            merged[slot + 1] = min(best[slot + 1], max(best[slot], key))
                        for slot in range(k):
                            best[slot + 1] = merged[slot + 1]
            limit = _squared_distance(best[k])
        for slot in range(k):
            key = best[slot + 1]
            distances[query, slot] = np.sqrt(_squared_distance(key)) if key < empty else np.inf
            found[query, slot] = key & 0xFFFFFFFF if key < empty else -1
