"""Counting the matches that could be right together."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.lanes import lowest, ones
from malca.ops.threads import run_split


@untraced
def second_order_counts(
    source: Tensor,
    target: Tensor,
    seeds: Tensor,
    voters: int,
    tolerance: float,
    normal_tolerance: float = 1.0,
    signed: bool = False,
) -> Tensor:
    """For each seed and each voter that it agrees with, how many voters agree with both: ``(len(seeds), voters)``.

    Row i of ``source`` and ``target`` ``(K, 6)`` is a match, as position and normal; the first ``voters`` rows vote.
    Two matches agree when their distance is the same in both clouds within ``tolerance``, and so are four products of
    their normals and their direction within ``normal_tolerance``, under the best signs unless ``signed``.
    Normals of zero always agree.
    """
    if not source.is_cpu:
        return second_order_counts_torch(source, target, seeds, voters, tolerance, normal_tolerance, signed)
    ends = as_array(torch.cat([source, target], 1).T)
    bits = np.empty((len(source), -(-voters // 64) * 8), np.uint8)
    limits = np.float32(tolerance), np.float32(normal_tolerance**2)
    run_split(_agreement, len(source), ends, voters, *limits, signed, bits, grain=200_000 // voters + 1)
    _mirror(bits.view(np.uint64), voters)
    counts = torch.zeros(len(seeds), voters, dtype=torch.float32)
    run_split(_count, len(seeds), as_array(seeds, torch.long), bits.view(np.uint64), counts.numpy(), grain=200)
    return counts


def second_order_counts_torch(
    source: Tensor, target: Tensor, seeds: Tensor, voters: int, tolerance: float, normal_tolerance: float, signed: bool
) -> Tensor:
    def describe(ends: Tensor) -> tuple[Tensor, Tensor]:
        offsets, n, m = ends[:voters, :3] - ends[:, None, :3], ends[:, None, 3:], ends[None, :voters, 3:]
        lengths = offsets.norm(dim=-1)
        d = offsets / (lengths[..., None] + 1e-6)
        return lengths, torch.stack(
            [(a * b).sum(-1) for a, b in ((n, d), (m, d), (n, m), (torch.linalg.cross(n, m), d))]
        )

    (source_lengths, p), (target_lengths, q) = describe(source), describe(target)
    a, b, c, x = p * q
    shared = a + b + c + x if signed else torch.maximum((a + b).abs() + c + x, (a - b).abs() - c - x)
    mismatch = (p.square() + q.square()).sum(0) - 2 * shared
    agree = (((source_lengths - target_lengths).abs() < tolerance) & (mismatch < normal_tolerance**2)).float()
    return (agree[seeds] @ agree[:voters]) * agree[seeds]


@subroutine
def _describe(ends: np.ndarray, at: int, i: int, j: int) -> tuple[float, float, float, float, float]:
    dx, dy, dz = ends[at, j] - ends[at, i], ends[at + 1, j] - ends[at + 1, i], ends[at + 2, j] - ends[at + 2, i]
    nx, ny, nz = ends[at + 3, i], ends[at + 4, i], ends[at + 5, i]
    mx, my, mz = ends[at + 3, j], ends[at + 4, j], ends[at + 5, j]
    length = np.sqrt(dx * dx + dy * dy + dz * dz)
    scale = np.float32(1) / (length + np.float32(1e-6))
    twist = (ny * mz - nz * my) * dx + (nz * mx - nx * mz) * dy + (nx * my - ny * mx) * dz
    along_n, along_m = nx * dx + ny * dy + nz * dz, mx * dx + my * dy + mz * dz
    return length, along_n * scale, along_m * scale, nx * mx + ny * my + nz * mz, twist * scale


@kernel
def _agreement(
    start: int, stop: int, ends: np.ndarray, voters: int, tolerance: float, limit: float, signed: bool, bits: np.ndarray
) -> None:
    """A voter's row is filled only up to the diagonal's word. Short and long rows take turns, to even the threads."""
    flags = np.empty(8 * bits.shape[1], np.uint8)
    words = flags.view(np.uint64)
    for turn in range(start, stop):
        row = len(bits) - 1 - turn // 2 if turn % 2 else turn // 2
        i, flags[:] = np.uint64(row), 0
        for j in range(np.uint64(min(row // 64 * 64 + 64, voters))):
            p, p1, p2, p3, p4 = _describe(ends, 0, i, j)
            q, q1, q2, q3, q4 = _describe(ends, 6, i, j)
            a, b, c = p1 * q1, p2 * q2, p3 * q3 + p4 * q4
            shared = a + b + c if signed else max(abs(a + b) + c, abs(a - b) - c)
            norms = p1 * p1 + p2 * p2 + p3 * p3 + p4 * p4 + q1 * q1 + q2 * q2 + q3 * q3 + q4 * q4
            flags[j] = (abs(p - q) < tolerance) & (norms - shared - shared < limit)
        for byte in range(len(words)):  # the product gathers eight flags in the top byte
            bits[i, byte] = (words[byte] * np.uint64(0x0102040810204080)) >> np.uint64(56)


@kernel
def _mirror(bits: np.ndarray, voters: int) -> None:
    for i in range(voters):
        for word in range(i // 64):
            left = bits[i, word]
            while left:
                bits[np.uint64(64 * word) + lowest(left), i // 64] |= np.uint64(1) << np.uint64(i % 64)
                left &= left - np.uint64(1)


@kernel
def _count(start: int, stop: int, seeds: np.ndarray, bits: np.ndarray, counts: np.ndarray) -> None:
    one = np.uint64(1)
    for row in range(start, stop):
        own = bits[seeds[row]]
        for word in range(len(own)):
            left = own[word]
            while left:
                voter = np.uint64(64 * word) + lowest(left)
                left &= left - one
                shared = np.uint64(0)
                for w in range(len(own)):
                    shared += ones(own[w] & bits[voter, w])
                counts[row, voter] = shared
