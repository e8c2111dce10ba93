"""Sparse least squares, for unknowns that come in blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import as_array, kernel, untraced

BLOCK = 6


class BlockRows(NamedTuple):
    """K groups of R equations, each of which involves A blocks of unknowns."""

    blocks: Tensor  # (K, A, R, BLOCK)
    columns: Tensor  # (K, A)
    values: Tensor  # (K, R)


@untraced
def solve_least_squares(equations: Sequence[BlockRows], count: int, damping: float) -> Tensor:
    """The unknowns ``(count, BLOCK)`` that minimise the squared errors, with ``damping``.

    A CPU keeps only a band of the normal matrix, so it is fastest when each group's columns are close together.
    """
    like = equations[0].values
    if not like.is_cpu:
        return solve_least_squares_torch(equations, count, damping)
    columns, reach = [as_array(part.columns, torch.long) for part in equations], np.ones(count, np.int64)
    for own in columns:
        _extend_reach(own, reach)
    band, unknowns = np.zeros((count, BLOCK, BLOCK * reach.max())), np.zeros(count * BLOCK)
    band[:, :, :BLOCK] = damping * np.eye(BLOCK)
    for (blocks, _, values), own in zip(equations, columns, strict=True):
        _accumulate(as_array(blocks, torch.float64), own, as_array(values, torch.float64), band, unknowns)
    # LAPACK's banded solver would wake SciPy's BLAS threads, which then spin against torch's and slow all that follows.
    _factor(band, reach)
    _substitute(band, reach, unknowns)
    return torch.from_numpy(unknowns).view(count, BLOCK).to(like)


def solve_least_squares_torch(equations: Sequence[BlockRows], count: int, damping: float) -> Tensor:
    like = equations[0].values
    normal, moment = (like.new_zeros(count**n, *[BLOCK] * n, dtype=torch.float64) for n in (2, 1))
    for blocks, columns, values in equations:
        blocks, cells = blocks.double(), columns[:, :, None] * count + columns[:, None]
        normal.index_put_((cells,), torch.einsum("karu,kbrv->kabuv", blocks, blocks), accumulate=True)
        moment.index_put_((columns,), torch.einsum("karu,kr->kau", blocks, values.double()), accumulate=True)
    normal = normal.view(count, count, BLOCK, BLOCK).transpose(1, 2).reshape(count * BLOCK, -1)
    normal.diagonal().add_(damping)
    return torch.cholesky_solve(moment.view(-1, 1), torch.linalg.cholesky(normal)).view(count, BLOCK).to(like)


@kernel
def _extend_reach(columns: np.ndarray, reach: np.ndarray) -> None:
    """``reach[g]`` counts the blocks from g on that g is coupled with, in the normal matrix or in its factor."""
    for k in range(len(columns)):
        for a in range(columns.shape[1]):
            for b in range(columns.shape[1]):
                reach[columns[k, a]] = max(reach[columns[k, a]], columns[k, b] - columns[k, a] + 1)
    for g in range(1, len(reach)):
        reach[g] = max(reach[g], reach[g - 1] - 1)


@kernel
def _accumulate(
    blocks: np.ndarray, columns: np.ndarray, values: np.ndarray, band: np.ndarray, moment: np.ndarray
) -> None:
    """``band[g, u, i]`` is the normal matrix's entry in row ``BLOCK * g + u`` and column ``BLOCK * g + i``."""
    groups, width, height, _ = blocks.shape
    for k in range(groups):
        for a in range(width):
            g = np.uint64(columns[k, a])
            for r in range(height):
                for u in range(BLOCK):
                    moment[BLOCK * columns[k, a] + u] += blocks[k, a, r, u] * values[k, r]
            for b in range(width):
                if columns[k, b] >= columns[k, a]:
                    start = np.uint64(BLOCK * (columns[k, b] - columns[k, a]))
                    for r in range(height):
                        o = blocks[k, b, r]
                        other = o[0], o[1], o[2], o[3], o[4], o[5]
                        for u in range(BLOCK):
                            own = blocks[k, a, r, u]
                            for v in range(BLOCK):
                                band[g, u, start + np.uint64(v)] += own * other[v]


@kernel
def _factor(band: np.ndarray, reach: np.ndarray) -> None:
    """Cholesky's upper factor, in place. The six rows of a block update each later row in one pass."""
    for g in range(len(band)):
        rows, stop = band[g], BLOCK * reach[g]
        for u in range(BLOCK):
            row = rows[u, :stop]
            for v in range(u):
                above, share = rows[v, :stop], rows[v, u]
                for i in range(stop):
                    row[i] -= share * above[i]
            scale = 1 / np.sqrt(row[u])
            for i in range(stop):
                row[i] *= scale
        for later in range(1, reach[g]):
            at = BLOCK * later
            r0, r1, r2, r3, r4, r5 = rows[0, at:], rows[1, at:], rows[2, at:], rows[3, at:], rows[4, at:], rows[5, at:]
            for u in range(BLOCK):
                row, s0, s1, s2, s3, s4, s5 = band[g + later, u], r0[u], r1[u], r2[u], r3[u], r4[u], r5[u]
                for i in range(stop - at):
                    row[i] -= s0 * r0[i] + s1 * r1[i] + s2 * r2[i] + s3 * r3[i] + s4 * r4[i] + s5 * r5[i]


@kernel
def _substitute(band: np.ndarray, reach: np.ndarray, x: np.ndarray) -> None:
    for j in range(len(x)):
        g, u = divmod(j, BLOCK)
        row, rest = band[g, u, u : BLOCK * reach[g]], x[j:]
        rest[0] = solved = rest[0] / row[0]
        for i in range(1, len(row)):
            rest[i] -= solved * row[i]
    for j in range(len(x) - 1, -1, -1):
        g, u = divmod(j, BLOCK)
        row, rest, known = band[g, u, u : BLOCK * reach[g]], x[j:], 0.0
        for i in range(1, len(row)):
            known += row[i] * rest[i]
        rest[0] = (rest[0] - known) / row[0]
