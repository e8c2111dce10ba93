"""Two prepared scans, and the voxel size that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from malca.config.search import ViewpointRule
from malca.geometry.scale import shared_voxel_size
from malca.ops.threads import side_by_side
from malca.scans.dense import DenseCloud
from malca.scans.encoded import EncodedScan
from malca.scans.encoder import Encoder
from malca.scans.matched import MatchedPair, fuse_scales, match_scans
from malca.scans.prepared import PreparedScan

_SIZES_PER_OCTAVE = 3


@dataclass(frozen=True)
class ScanPair:
    source: PreparedScan
    target: PreparedScan
    voxel_size: float
    encoder: Encoder
    up: tuple[Tensor, Tensor] | None = None  # unit vectors (3,), float32 on the CPU, in each cloud's frame
    fits_scale: bool = False  # whether the finish also fits a scale

    @property
    def scans(self) -> tuple[PreparedScan, PreparedScan]:
        return self.source, self.target

    @property
    def size_ratio(self) -> float:
        """The larger cloud's size over the smaller's."""
        return math.exp(abs(math.log(self.source.own_size / self.target.own_size)))

    @torch.no_grad()
    def match(self, scale: float, rule: ViewpointRule) -> MatchedPair:
        """Both clouds encoded at ``scale`` times the voxel size, and matched."""

        def encode(scan: PreparedScan) -> EncodedScan:
            return self.encoder.encode(scan, scale * self.voxel_size, rule)

        network = self.encoder.network
        scans = side_by_side(encode, *self.scans) if network.device.type == "cpu" else map(encode, self.scans)
        return match_scans(network, *scans)

    def dense(self, matched: MatchedPair) -> tuple[DenseCloud, DenseCloud]:
        """Both clouds at their own resolution, in the working frames of ``matched``."""

        def indexed(side: int) -> DenseCloud:
            dense = self.scans[side].dense(matched.scans[side])
            dense.thickness  # noqa: B018 (builds its tree on this thread)
            return dense

        return side_by_side(indexed, 0, 1)

    def match_fused(self, scales: Sequence[float], rule: ViewpointRule) -> MatchedPair:
        return fuse_scales([self.match(scale, rule) for scale in scales])


def pair_voxel_size(source: PreparedScan, target: PreparedScan) -> float:
    """A size between the clouds' own, on a ladder that starts at a reused scan's, so that its encodings recur."""
    if pinned := {scan.pinned_size for scan in (source, target) if scan.pinned_size}:
        if len(pinned) > 1:
            raise ValueError(f"the scans were prepared with different voxel sizes, {min(pinned):g} and {max(pinned):g}")
        return pinned.pop()
    start = (source if source.reused and not target.reused else target).own_size
    octaves = math.log2(shared_voxel_size([source.own_size, target.own_size]) / start)
    return start * 2 ** (round(octaves * _SIZES_PER_OCTAVE) / _SIZES_PER_OCTAVE)
