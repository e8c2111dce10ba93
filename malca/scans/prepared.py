"""A cleaned cloud that remembers its encodings."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from malca.geometry.pyramid import Pyramid, seen_from
from malca.geometry.scale import robust_center, shared_voxel_size, voxel_size_for
from malca.model.network import Network
from malca.ops.threads import side_by_side
from malca.scans.encoded import Scan
from malca.scans.frame import Frame, drop_strays, normalize
from malca.scans.inputs import as_length, as_position, clean_cloud
from malca.scans.viewpoint import ViewpointFinder, ViewpointRule

_REMEMBERED = 12
_SIZES_PER_OCTAVE = 3
_FINEST, _COARSEST = 16, 40  # how far a given voxel size may be from the cloud's own


@dataclass(eq=False)
class PreparedScan:
    """What `MaLCARegistrar.prepare` returns. Pass it to that registrar's ``register`` in place of the cloud."""

    points: Tensor = field(repr=False)
    center: Tensor = field(repr=False)
    viewpoint: Tensor | None
    own_size: float  # the voxel size that the cloud would choose alone
    pinned_size: float | None
    dropped: int
    _weights: object = field(default=None, repr=False)
    _scans: dict[tuple[float, ViewpointRule], Scan] = field(default_factory=dict, repr=False)

    @torch.no_grad()
    def scan(self, network: Network, finder: ViewpointFinder, voxel_size: float, rule: ViewpointRule) -> Scan:
        # Encodings made by other weights, or before more training, would match badly and silently.
        if (weights := network.fingerprint()) != self._weights:
            self._scans, self._weights = {}, weights
        scans = self._scans
        if (voxel_size, rule) not in scans:
            recent = list(scans.items())[1 - _REMEMBERED :]
            twins = [scan for (size, _), scan in recent if size == voxel_size]
            with torch.autocast(network.device.type, enabled=False):  # half precision is too coarse for geometry
                encoded = self._encode(network, finder, voxel_size, rule, twins)
            # Replaced and never changed, so that threads need no lock.
            self._scans = scans = dict([*recent, ((voxel_size, rule), encoded)])
        return scans[voxel_size, rule]

    def _encode(
        self, network: Network, finder: ViewpointFinder, voxel_size: float, rule: ViewpointRule, twins: list[Scan]
    ) -> Scan:
        points, frame, pyramid = (
            (twins[0].points, twins[0].frame, twins[0].encoding.pyramid) if twins else self._build(network, voxel_size)
        )
        viewpoint: Tensor | None
        if self.viewpoint is not None and rule != "none":
            viewpoint, exact = frame.to_working(self.viewpoint), True
        else:
            viewpoint, exact = finder.choose(pyramid, frame.to_working(torch.zeros(3)), rule)
        for twin in twins:
            if (twin.viewpoint is None, twin.viewpoint_is_exact) == (viewpoint is None, exact):
                return twin
        (encoding,) = network.encode([seen_from(pyramid, viewpoint)])
        level = encoding.pyramid[network.level]
        return Scan(frame, points, encoding, level, viewpoint, exact, None if rule == "best" else finder)

    def _build(self, network: Network, voxel_size: float) -> tuple[Tensor, Frame, Pyramid]:
        points, frame = normalize(self.points, voxel_size, network.device, self.center)
        points = drop_strays(points)
        return points, frame, network.backbone.build_pyramid(points)


def prepare_cloud(cloud: Any, name: str, budget: int, voxel_size: float | None, viewpoint: Any = None) -> PreparedScan:
    if not isinstance(cloud, PreparedScan):
        points, stated, dropped = clean_cloud(cloud, name)
        viewpoint = stated if viewpoint is None else viewpoint
        position = None if viewpoint is None else as_position(viewpoint, f"the viewpoint of {name}")
        center = robust_center(points)
        cloud = PreparedScan(points, center, position, voxel_size_for(points, budget, center), voxel_size, dropped)
        _warn_of_lost_precision(cloud, name)
    elif viewpoint is not None:
        raise ValueError(f"{name} is already prepared; give its viewpoint to prepare()")
    if voxel_size and not cloud.own_size / _FINEST < voxel_size < cloud.own_size * _COARSEST:
        raise ValueError(
            f"a voxel size of {voxel_size:g} is far from the {cloud.own_size:.2g} that suits {name}; "
            "it must be in the cloud's units, or left out"
        )
    return cloud


def prepare_pair(
    source: Any,
    target: Any,
    budget: int,
    voxel_size: float | None,
    source_viewpoint: Any = None,
    target_viewpoint: Any = None,
) -> tuple[PreparedScan, PreparedScan, float]:
    """Both clouds, and the voxel size that they share."""
    voxel_size = as_length(voxel_size, "voxel_size")
    anchor_on_source = isinstance(source, PreparedScan) and not isinstance(target, PreparedScan)
    source, target = side_by_side(
        lambda arguments: prepare_cloud(*arguments),
        (source, "source", budget, voxel_size, source_viewpoint),
        (target, "target", budget, voxel_size, target_viewpoint),
    )
    return source, target, voxel_size or _pair_voxel_size(*((source, target) if anchor_on_source else (target, source)))


def _warn_of_lost_precision(cloud: PreparedScan, name: str) -> None:
    step = float(cloud.center.abs().max()) * torch.finfo(cloud.points.dtype).eps
    if step > cloud.own_size / 4:
        warnings.warn(
            f"{name} is {cloud.points.dtype} far from the origin, where its values come in steps of about {step:.2g}: "
            "precision is already lost. Keep map coordinates in float64 from the file on.",
            stacklevel=2,
        )


def _pair_voxel_size(anchor: PreparedScan, other: PreparedScan) -> float:
    """A size between the two clouds' own, on a ladder that starts at ``anchor``'s, so that its encodings recur."""
    if pinned := {cloud.pinned_size for cloud in (anchor, other) if cloud.pinned_size}:
        if len(pinned) > 1:
            raise ValueError(f"the scans were prepared with different voxel sizes, {min(pinned):g} and {max(pinned):g}")
        return pinned.pop()
    octaves = math.log2(shared_voxel_size([anchor.own_size, other.own_size]) / anchor.own_size)
    return anchor.own_size * 2 ** (round(octaves * _SIZES_PER_OCTAVE) / _SIZES_PER_OCTAVE)
