"""Where two scans touch under a pose: samples of each one's real points, paired with the other's surface."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.patches import Patches, dot, unit
from malca.geometry.transforms import rotate, transform
from malca.scans.dense import DenseCloud
from malca.scans.sensors import Sensors

Scans = tuple[DenseCloud, DenseCloud]
Samples = tuple[Tensor, Tensor]  # rows of the source's points and of the target's

# Among surfaces a line is a scanner's ring and a volume is a crease, so each counts only above this share.
_LINES_COUNT, _VOLUMES_COUNT = 0.6, 0.35
_LEAST_NOISE = 1e-4  # voxels, for float32
_LEAST_COSINE = 0.7
_ISOTROPIC, _THINNEST = 5.0, 0.08  # contacts' worth of belief in even noise; a share of the median variance
_ALIKE = 4.0  # the ratio of two thicknesses or extents up to which they count as the same


class Equations(NamedTuple):
    """One for each direction in which a contact holds: one for a plane, two for a line and three for a volume."""

    places: Tensor  # (E, 3), in the target's frame
    directions: Tensor  # (E, 3)
    disagreements: Tensor  # (E, 3): half of the target's direction less the source's
    residuals: Tensor  # (E,), from the source to the target
    spreads: Tensor  # (E,), their expected size by the patches' shapes, up to one factor for each kind
    kinds: Tensor  # (E,): 0 for a plane's normal, and 1 to 3 for the axes of lines and volumes


def target_share(scans: Scans) -> float:
    """How much the target's normals count. Like scans share alike; of unlike ones the smoother knows the surface."""
    own, other = (scan.thickness + _LEAST_NOISE**2 for scan in scans)
    if scans[0].exact != scans[1].exact:
        return float(scans[1].exact)
    return 0.5 if 1 / _ALIKE < own / other < _ALIKE else float(own > other)


class Contacts:
    """``pose`` ``(4, 4)`` takes the source's working frame to the target's; it may scale or mirror.

    Attributes:
        source, target: the patches ``(K,)`` at both ends, each in its own frame.
        samples: ``(K,)``, which sample each contact is from, counting the source's first.
        normals: ``(K, 3)``. Along the mean of both ends', a curved surface sampled at different places has no height.
        over: ``(K,)``, whether a sample is over the other's surface, and not past its rim.
    """

    def __init__(self, scans: Scans, samples: Samples, pose: Tensor, radius: float) -> None:
        self.scans, self.pose, self.target_share = scans, pose.float(), target_share(scans)
        forward = _touch(scans[0], samples[0], scans[1], self.pose, radius)
        backward = _touch(scans[1], samples[1], scans[0], torch.linalg.inv(pose).float(), radius)
        self.samples = torch.cat([forward[0], backward[0] + len(samples[0])])
        self.from_source = self.samples < len(samples[0])
        self.source = Patches(torch.cat([forward[1].table, backward[2].table]))
        self.target = Patches(torch.cat([forward[2].table, backward[1].table]))

        self._guide = self.target if self.target_share else self.source
        # Where most patches are lines, as in a 2D scan, the direction that tells poses apart is the second axis.
        self.of_lines = int(self._guide.is_line.sum()) > _LINES_COUNT * len(self)
        axis = int(self.of_lines)
        normals = unit(rotate(self.pose, self.source.axes[:, axis]))
        self._target_normals = self.target.axes[:, axis].contiguous()
        cosines = dot(normals, self._target_normals)
        self._signs, self.cosines = torch.ones_like(cosines).copysign(cosines), cosines.abs()
        self._source_normals = normals * self._signs[:, None]
        self.normals = unit(torch.lerp(self._source_normals, self._target_normals, self.target_share))
        self.places = transform(self.pose, self.source.points)
        self._offsets = self.target.points - self.places
        self.heights = dot(self._offsets, self.normals)
        self._sideways = (dot(self._offsets, self._offsets) - self.heights.square()).clamp(min=0)
        self._extents = self.source.extents, self.target.extents
        self.over = self._sideways < torch.where(self.from_source, self._extents[1], self._extents[0])
        if self.of_lines:
            self.over &= self._guide.is_line
        self.thickness = self.source.variances[:, axis] + self.target.variances[:, axis]

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def distances(self) -> Tensor:
        """``(K,)``, between the two ends."""
        return dot(self._offsets, self._offsets).sqrt()

    @property
    def partner_heights(self) -> Tensor:
        """``(K,)``: along the normal of the surface that a sample has met."""
        return dot(self._offsets, torch.where(self.from_source[:, None], self._target_normals, self._source_normals))

    @cached_property
    def _typical_thickness(self) -> float:
        return float(self.thickness.median()) if len(self) else 0.0

    @cached_property
    def spreads(self) -> Tensor:
        """``(K,)``: the heights' expected size. It grows with the distance to the partner, as normals are not exact."""
        thickness, least = self.thickness, 0.2 * self._typical_thickness
        if self.target_share != 0.5:  # the smoother scan is thick only at its edges, where its normals are wrong
            noise = _by_direction(thickness, self.normals, self._typical_thickness)
            thickness, least = noise + 3 * self._guide.variances[:, 0], 0.0
        growth = 1 + 3 * self._sideways / (self._extents[0] + self._extents[1] + 1e-12)
        bend = 0.2 * self._sideways * (1 - self.cosines).clamp(min=0)
        return (thickness * growth + bend + (least + _LEAST_NOISE**2)).sqrt()

    @cached_property
    def smooth_heights(self) -> Tensor:
        """``(K,)``: between the patches' planes where these are alike, so that curvature cancels.

        The points' own heights would draw two rounded or gridded scans to where their grids coincide.
        """
        if self.target_share != 0.5:  # the smoother scan's patch tells how it curves away from its point
            bend = self._guide.lifts * (self._sideways / (self._guide.extents + 1e-12)).clamp(max=1)
            return self.heights + (bend if self.target_share else -bend * self._signs)
        alike = (self._extents[0] < _ALIKE * self._extents[1]) & (self._extents[1] < _ALIKE * self._extents[0])
        smooth = dot(self.target.smoothed - transform(self.pose, self.source.smoothed), self.normals)
        return torch.where(alike & (self.thickness < _ALIKE * self._typical_thickness), smooth, self.heights)

    def equations(self, cameras: Sensors | None = None) -> Equations:
        guide = self._guide
        line, volume = guide.is_line & self.over, guide.is_volume & self.over
        rows = (self.over & ~line & ~volume & (self.cosines > _LEAST_COSINE)).nonzero()[:, 0]
        disagreements = (self._target_normals - self._source_normals) * (
            0 if self.scans[0].exact or self.scans[1].exact else 0.5
        )
        columns = (
            self.places,
            self.normals,
            disagreements,
            self.smooth_heights,
            self.spreads * self._depth_noise(cameras),
        )
        parts = [Equations(*(gather(column, rows) for column in columns), torch.zeros_like(rows))]  # type: ignore[call-arg]
        count = int(self.over.sum())
        line, volume = line & self.of_lines, volume & (volume.sum() > _VOLUMES_COUNT * count)
        if line.any() or volume.any():
            axes = guide.axes if self.target_share else unit(rotate(self.pose, guide.axes))
            parts += [self._across(axes, axis, holds) for axis, holds in enumerate([line | volume] * 2 + [volume])]
        return Equations(*map(torch.cat, zip(*parts, strict=True)))

    def _across(self, axes: Tensor, axis: int, holds: Tensor) -> Equations:
        rows = holds.nonzero()[:, 0]
        directions, variances = axes[rows, axis], (self.source.variances + self.target.variances)[rows, axis]
        spreads = (variances + (variances.median() if len(rows) else 0) + _LEAST_NOISE**2).sqrt()
        residuals = dot(self._offsets[rows], directions)
        return Equations(self.places[rows], directions, 0 * directions, residuals, spreads, 0 * rows + axis + 1)

    def _depth_noise(self, cameras: Sensors | None) -> Tensor | float:
        """A camera triangulates, so its errors grow with the square of range; the patches show only the rough ones."""
        if cameras is None or not len(self):
            return 1.0
        rays = self.source.points - cameras[0], self.target.points - cameras[1]
        variances = dot(rays[0], rays[0]).square() + dot(rays[1], rays[1]).square()
        return (variances / variances.median()).clamp(min=0.1).sqrt()


def _by_direction(variances: Tensor, normals: Tensor, median: float) -> Tensor:
    """``(K,)``: the variance to expect along each normal. A sensor errs along its rays, so a face that it saw at a
    slant is thinner."""
    products = (normals[:, :, None] * normals[:, None]).flatten(1).double()
    usual = products.T * (variances < _ALIKE * median)
    prior = _ISOTROPIC * torch.eye(9, dtype=torch.float64)
    noise = torch.linalg.solve(usual @ products + prior, usual @ (variances - median).double())
    return (median + (products @ noise).float()).clamp(min=_THINNEST * median)


def _touch(
    own: DenseCloud, rows: Tensor, other: DenseCloud, pose: Tensor, radius: float
) -> tuple[Tensor, Patches, Patches]:
    """Which of the ``rows`` have a partner, and the patches at both ends."""
    if not len(rows):
        return rows, own.patches(rows), own.patches(rows)
    found, there = other.nearest(transform(pose, gather(own.points, rows)), radius)
    return found, own.patches(gather(rows, found)), there
