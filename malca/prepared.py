"""A cleaned cloud that remembers its encodings."""

import math
import warnings
from dataclasses import dataclass, field

import torch
from torch import Tensor

from malca.frame import Frame, drop_strays, normalize
from malca.geometry.pyramid import Pyramid, seen_from
from malca.geometry.scale import robust_center, shared_voxel_size
from malca.network import Network
from malca.rigid.scan import Scan
from malca.rigid.viewpoint import ViewpointFinder, ViewpointRule

_REMEMBERED = 12
_SIZES_PER_OCTAVE = 3
_MOST_POINTS = 2_000_000  # at half a voxel


@dataclass(eq=False)
class PreparedScan:
    """What `MaLCARegistrar.prepare` returns. Pass it to that registrar's ``register`` in place of the cloud."""

    points: Tensor = field(repr=False)
    viewpoint: Tensor | None
    own_size: float  # the voxel size that the cloud would choose alone
    pinned_size: float | None
    dropped: int
    _weights: object = field(default=None, repr=False)
    _scans: dict[tuple[float, ViewpointRule], Scan] = field(default_factory=dict, repr=False)

    def forget_unless(self, weights: object) -> None:
        """Encodings made by other weights, or before more training, would match badly and silently."""
        if weights != self._weights:
            self._scans, self._weights = {}, weights

    def scan(self, network: Network, finder: ViewpointFinder, voxel_size: float, rule: ViewpointRule) -> Scan:
        scans = self._scans
        if (voxel_size, rule) not in scans:
            recent = list(scans.items())[1 - _REMEMBERED :]
            twins = [scan for (size, _), scan in recent if size == voxel_size]
            # Replaced and never changed, so that threads need no lock.
            self._scans = scans = dict(
                [*recent, ((voxel_size, rule), self._encode(network, finder, voxel_size, rule, twins))]
            )
        return scans[voxel_size, rule]

    def _encode(
        self, network: Network, finder: ViewpointFinder, voxel_size: float, rule: ViewpointRule, twins: list[Scan]
    ) -> Scan:
        points, frame, pyramid = (
            (twins[0].points, twins[0].frame, twins[0].encoding.pyramid) if twins else self._build(network, voxel_size)
        )
        if self.viewpoint is not None and rule != "none":
            viewpoint, exact = frame.to_working(self.viewpoint), True
        else:
            viewpoint, exact = finder.choose(pyramid, frame.to_working(torch.zeros(3)), rule)
        for twin in twins:
            if (twin.viewpoint is None, twin.viewpoint_is_exact) == (viewpoint is None, exact):
                return twin
        (encoding,) = network.encode([seen_from(pyramid, viewpoint)])
        return Scan(frame, points, encoding, encoding.pyramid[network.level], viewpoint, exact)

    def _build(self, network: Network, voxel_size: float) -> tuple[Tensor, Frame, Pyramid]:
        points, frame = normalize(self.points, voxel_size, network.device)
        if len(points) > _MOST_POINTS:
            raise ValueError(
                f"a voxel size of {voxel_size:g} leaves {len(points):,} points to match; use a larger one, or none"
            )
        points = drop_strays(points)
        return points, frame, network.backbone.build_pyramid(points)


def warn_of_lost_precision(cloud: PreparedScan, name: str) -> None:
    step = float(robust_center(cloud.points).abs().max()) * torch.finfo(cloud.points.dtype).eps
    if step > cloud.own_size / 4:
        warnings.warn(
            f"{name} is {cloud.points.dtype} far from the origin, where its coordinates come in steps of about {step:.2g}: "
            "precision is already lost. Keep map coordinates in float64 from the file on.",
            stacklevel=4,
        )


def pair_voxel_size(anchor: PreparedScan, other: PreparedScan) -> float:
    """A size between the two clouds' own, on a ladder that starts at ``anchor``'s, so that its encodings recur."""
    if pinned := {cloud.pinned_size for cloud in (anchor, other) if cloud.pinned_size}:
        if len(pinned) > 1:
            raise ValueError(f"the scans were prepared with different voxel sizes, {min(pinned):g} and {max(pinned):g}")
        return pinned.pop()
    octaves = math.log2(shared_voxel_size([anchor.own_size, other.own_size]) / anchor.own_size)
    return anchor.own_size * 2 ** (round(octaves * _SIZES_PER_OCTAVE) / _SIZES_PER_OCTAVE)
