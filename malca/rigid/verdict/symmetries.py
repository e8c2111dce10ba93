"""Rival poses from a built scene's own symmetries: its repeats, half turns and mirror images.

Along each of three square axes, the offsets of one scan's planes are correlated with the other's, both ways round.
"""

from itertools import permutations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.transforms import to_matrix

_BIN, _BINS, _BLUR = 0.25, 2048, 1.2  # voxels; bins; bins
_PARALLEL, _SQUARE = 0.96, 0.15  # cosines
_LEAST_SHARE = 0.12  # of the points, on planes along the first axis
_PEAKS, _REPEATS = 4, 3
_REPEATING = 0.5  # a peak's height over the highest
_ORDERS = list(permutations(range(3)))


def symmetric_motions(source: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor], count: int) -> Tensor:
    """Motions ``(H, 4, 4)`` that put the source's planes on the target's: the best ``count`` of any kind, and shifts.

    Each scan is points and unit normals ``(N, 3)`` in one frame. The identity is among the motions if it fits.
    """
    if (axes := _square_axes(target[1])) is None:
        return target[0].new_empty(0, 4, 4)
    own, other = (_spectra(*scan, axes) for scan in (source, target))
    # (target axis, source axis, sign and shift)
    matches = torch.fft.irfft(other[:, None, None] * torch.stack([own.conj(), own], 1), _BINS).flatten(2)
    peaks = (matches >= matches.roll(1, 2)) & (matches > matches.roll(-1, 2))
    heights, places = (matches * peaks / matches.amax((1, 2), keepdim=True).clamp(min=1e-9)).topk(_PEAKS)
    orders, rows = torch.tensor(_ORDERS), torch.arange(3)
    x, y, z = heights[rows, orders].unbind(1)  # each (orders, peaks)
    merits = x[:, :, None, None] * y[:, None, :, None] * z[:, None, None]
    # Torch's own unravel_index would import SymPy, which takes longer than the whole registration.
    order, *peak = map(torch.from_numpy, np.unravel_index(merits.flatten().topk(count).indices.numpy(), merits.shape))
    chosen = places[rows, orders[order], torch.stack(peak, 1)]  # (H, 3)
    # Plain shifts must not be crowded out by the mirror images of a symmetric scene.
    repeats = torch.cartesian_prod(*map(_steps, (matches * peaks)[rows, rows, :_BINS]))
    chosen, order = torch.cat([chosen, repeats]), F.pad(order, (0, len(repeats)))
    shifts = ((chosen + _BINS // 2) % _BINS - _BINS // 2).to(axes) * _BIN
    turns = axes[orders[order]] * (1 - 2 * (chosen // _BINS))[..., None]
    return to_matrix(axes.T @ turns, shifts @ axes)


def _steps(peaks: Tensor) -> Tensor:
    """The bins of one axis's likely shifts. Repeats go both ways, so that a tread meets the rise that goes with it."""
    heights, bins = peaks.topk(_REPEATS)
    backwards = -bins[heights > _REPEATING * heights[0]] % _BINS
    return torch.cat([bins, backwards[~torch.isin(backwards, bins)]])


def _square_axes(normals: Tensor) -> Tensor | None:
    """Rows ``(3, 3)``: the commonest normal, the commonest one square to it, and the third."""
    cosines = normals[::3] @ normals.T
    members = cosines.sign() * (cosines.abs() > _PARALLEL)
    votes, means = members.abs().sum(1), F.normalize(members @ normals, dim=1)
    if not len(votes) or votes.max() < _LEAST_SHARE * len(normals):
        return None
    first = means[votes.argmax()]
    if not (votes := votes * ((means @ first).abs() < _SQUARE)).any():
        return None
    third = F.normalize(torch.linalg.cross(first, means[votes.argmax()]), dim=0)
    return torch.stack([first, torch.linalg.cross(third, first), third])


def _spectra(points: Tensor, normals: Tensor, axes: Tensor) -> Tensor:
    """``(3, F)``, of each axis's histogram of offsets. Its root lets small planes count; the middle stands for none."""
    offsets = torch.cat([points, points.mean(0, keepdim=True)]) @ axes.T
    weights = F.pad(((normals @ axes.T).abs() > _PARALLEL).to(points), (0, 0, 0, 1), value=0.5)
    counts = points.new_zeros(3, _BINS).scatter_add_(1, (offsets.T / _BIN).round().long() % _BINS, weights.T)
    blur = (-2 * (torch.pi * _BLUR * torch.fft.rfftfreq(_BINS, dtype=points.dtype)) ** 2).exp()
    return torch.fft.rfft(counts.sqrt()) * blur
