"""From a prepared scan to its pyramid, viewpoint and features at one voxel size."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from malca.config.search import ViewpointRule
from malca.geometry.outside import turned_outward
from malca.geometry.pyramid import Pyramid, seen_from
from malca.model.network import Network
from malca.scans.encoded import EncodedScan
from malca.scans.frame import Frame, drop_strays, normalize
from malca.scans.prepared import PreparedScan
from malca.scans.viewpoint import ViewpointFinder

_REMEMBERED = 12


@dataclass(frozen=True)
class Encoder:
    """Made anew for each call, during which the weights must not change."""

    network: Network
    finder: ViewpointFinder

    @cached_property
    def fingerprint(self) -> Hashable:
        """Encodings made by other weights, or before more training, would match badly and silently."""
        modules = self.network.backbone, self.network.context_head, self.finder
        weights = torch.cat([part.flatten() for each in modules for part in (*each.parameters(), *each.buffers())])
        return self.network.device, self.network.backbone.config, zlib.crc32(weights.numpy(force=True).data)

    @torch.no_grad()
    def encode(self, scan: PreparedScan, voxel_size: float, rule: ViewpointRule) -> EncodedScan:
        known, grid = scan.encodings, (self.fingerprint if scan.reused else None, voxel_size)
        if (grid, rule) not in known:
            recent = list(known.items())[1 - _REMEMBERED :]
            twins = [encoded for (other, _), encoded in recent if other == grid]
            # Replaced and never changed, so that threads need no lock.
            scan.encodings = known = dict([*recent, ((grid, rule), self._encode(scan, voxel_size, rule, twins))])
        return known[grid, rule]

    def pyramid(self, scan: PreparedScan, voxel_size: float, rule: ViewpointRule) -> Pyramid:
        """The backbone's input."""
        _, frame, pyramid = self._pool(scan, voxel_size)
        return _oriented(scan, frame, pyramid, self._viewpoint(scan, frame, pyramid, rule)[0])

    def _encode(
        self, scan: PreparedScan, voxel_size: float, rule: ViewpointRule, twins: list[EncodedScan]
    ) -> EncodedScan:
        """``twins`` are the scan's encodings on the same grid, under other rules."""
        points, frame, pyramid = (
            (twins[0].points, twins[0].frame, twins[0].encoding.pyramid) if twins else self._pool(scan, voxel_size)
        )
        viewpoint, exact = self._viewpoint(scan, frame, pyramid, rule)
        for twin in twins:
            if (twin.viewpoint is None, twin.viewpoint_is_exact) == (viewpoint is None, exact):
                return twin
        (encoding,) = self.network.encode([_oriented(scan, frame, pyramid, viewpoint)])
        level = encoding.pyramid[self.network.level]
        return EncodedScan(frame, points, encoding, level, viewpoint, exact, None if rule == "best" else self.finder)

    def _pool(self, scan: PreparedScan, voxel_size: float) -> tuple[Tensor, Frame, Pyramid]:
        points, frame = normalize(scan.points, voxel_size, self.network.device, scan.center)
        points = drop_strays(points)
        return points, frame, self.network.backbone.build_pyramid(points)

    def _viewpoint(
        self, scan: PreparedScan, frame: Frame, pyramid: Pyramid, rule: ViewpointRule
    ) -> tuple[Tensor | None, bool]:
        if scan.outside:
            return None, False
        if scan.viewpoint is not None and rule != "none":
            return frame.to_working(scan.viewpoint), True
        stated = None if scan.stated_viewpoint is None else frame.to_working(scan.stated_viewpoint)
        return self.finder.choose(pyramid, frame.to_working(torch.zeros(3)), rule, stated)


def _oriented(scan: PreparedScan, frame: Frame, pyramid: Pyramid, viewpoint: Tensor | None) -> Pyramid:
    if scan.outside:
        return turned_outward(pyramid, frame.to_working(scan.outside.points), scan.outside.normals)
    return seen_from(pyramid, viewpoint)
