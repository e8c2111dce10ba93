"""Sparse least squares, for unknowns that come in blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import solveh_banded
from torch import Tensor

from malca.ops.jit import as_array, kernel

BLOCK = 6


class BlockRows(NamedTuple):
    """K groups of R equations, each of which involves A blocks of unknowns."""

    blocks: Tensor  # (K, A, R, BLOCK)
    columns: Tensor  # (K, A)
    values: Tensor  # (K, R)


def solve_least_squares(equations: Sequence[BlockRows], count: int, damping: float) -> Tensor:
    """The unknowns ``(count, BLOCK)`` that minimise the squared errors, with ``damping``.

    A CPU keeps only a band of the normal matrix, so it is fastest when each group's columns are close together.
    """
    like = equations[0].values
    if not like.is_cpu:
        return solve_least_squares_torch(equations, count, damping)
    columns = [as_array(part.columns, torch.long) for part in equations]
    band, moment = np.zeros((count * BLOCK, BLOCK * (1 + max(map(_reach, columns))))), np.zeros(count * BLOCK)
    band[:, 0] = damping
    for (blocks, _, values), own in zip(equations, columns, strict=True):
        _accumulate(as_array(blocks), own, as_array(values), band, moment)
    solution = solveh_banded(band.T, moment, overwrite_ab=True, lower=True, check_finite=False)
    return torch.from_numpy(solution).view(count, BLOCK).to(like)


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
def _reach(columns: np.ndarray) -> int:
    reach = 0
    for k in range(len(columns)):
        for a in range(columns.shape[1]):
            for b in range(a):
                reach = max(reach, abs(columns[k, a] - columns[k, b]))
    return reach


@kernel
def _accumulate(
    blocks: np.ndarray, columns: np.ndarray, values: np.ndarray, band: np.ndarray, moment: np.ndarray
) -> None:
    """``band[j, d]`` is the normal matrix's entry ``(j + d, j)``."""
    groups, width, height, _ = blocks.shape
    for k in range(groups):
        for a in range(width):
            for u in range(BLOCK):
                j = BLOCK * columns[k, a] + u
                for r in range(height):
                    own = np.float64(blocks[k, a, r, u])
                    if own == 0:
                        continue
                    moment[np.uint64(j)] += own * values[k, r]
                    for b in range(width):
                        offset = BLOCK * columns[k, b] - j
                        if offset >= 0:
                            for v in range(BLOCK):
                                band[np.uint64(j), np.uint64(offset + v)] += own * blocks[k, b, r, v]
                        else:
                            for v in range(-offset, BLOCK):
                                band[np.uint64(j), np.uint64(offset + v)] += own * blocks[k, b, r, v]
