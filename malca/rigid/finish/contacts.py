"""Where two scans touch under a pose: samples of each one's real points, paired with the other's surface."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.geometry.patches import AXES, IS_LINE, IS_VOLUME, LIFT, VARIANCES, Patches, dot, unit
from malca.geometry.transforms import rotate
from malca.ops.jit import as_array, kernel
from malca.ops.vectors import direction, inner, placed, read, rows_of, turned, write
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
        heights, partner_heights: ``(K,)``, along those, and along the normal of the surface that a sample has met.
        distances: ``(K,)``, between the two ends.
        spreads: ``(K,)``, the heights' expected size.
        over: ``(K,)``, whether a sample is over the other's surface, and not past its rim.
    """

    def __init__(self, scans: Scans, samples: Samples, pose: Tensor, radius: float) -> None:
        self.scans, self.pose, self._target_share = scans, pose.float(), target_share(scans)
        forward = as_array(pose, torch.float64)
        own, there = _touch(scans[0], samples[0], scans[1], forward, radius)
        other, back = _touch(scans[1], samples[1], scans[0], np.linalg.inv(forward), radius)
        rows = np.concatenate([own, other + len(samples[0])])
        self.samples, self.from_source = torch.from_numpy(rows), torch.from_numpy(rows < len(samples[0]))
        source, target = np.concatenate([there[0], back[1]]), np.concatenate([there[1], back[0]])
        self.source, self.target = Patches(torch.from_numpy(source)), Patches(torch.from_numpy(target))
        self._guide = self.target if self._target_share else self.source
        # Where most patches are lines, as in a 2D scan, the direction that tells poses apart is the second axis.
        self._lines = self._guide.table.numpy()[:, IS_LINE] > 0
        self.of_lines = int(self._lines.sum()) > _LINES_COUNT * len(rows)
        thickness = source[:, VARIANCES + self.of_lines] + target[:, VARIANCES + self.of_lines]
        typical = float(torch.from_numpy(thickness).median()) if len(rows) else 0.0

        self._vectors, scalars, over = _measure(
            source, target, forward, len(own), self.of_lines, self._target_share, _ALIKE * typical
        )
        self.places, self.normals = map(torch.from_numpy, self._vectors[:2])
        self.heights, self.partner_heights, self.distances, self.cosines = map(torch.from_numpy, scalars[:4])
        self.over, (self._smooth_heights, growth, bend) = torch.from_numpy(over), scalars[4:]
        least = 0.2 * typical
        if self._target_share != 0.5:  # the smoother scan is thick only at its edges, where its normals are wrong
            noise = _by_direction(torch.from_numpy(thickness), self.normals, typical)
            thickness, least = (noise + 3 * self._guide.variances[:, 0]).numpy(), 0.0
        self.spreads = torch.from_numpy(np.sqrt(thickness * growth + bend + (least + _LEAST_NOISE**2)))

    def __len__(self) -> int:
        return len(self.samples)

    def equations(self, cameras: Sensors | None = None) -> Equations:
        over, guide = self.over.numpy(), self._guide
        line, volume = self._lines & over, (guide.table.numpy()[:, IS_VOLUME] > 0) & over
        rows = np.flatnonzero(over & ~line & ~volume & (self.cosines.numpy() > _LEAST_COSINE))
        places, normals, disagreements = self._vectors.take(rows, 1)
        if self.scans[0].exact or self.scans[1].exact:
            disagreements[:] = 0
        spreads = self.spreads if cameras is None else self.spreads * self._depth_noise(cameras)
        columns = places, normals, disagreements, self._smooth_heights[rows], spreads.numpy()[rows], 0 * rows
        planes = Equations(*map(torch.from_numpy, columns))
        line, volume = line & self.of_lines, volume & (volume.sum() > _VOLUMES_COUNT * over.sum())
        if not (line | volume).any():
            return planes
        axes = guide.axes if self._target_share else unit(rotate(self.pose, guide.axes))
        others = [self._across(axes, axis, holds) for axis, holds in enumerate([line | volume] * 2 + [volume])]
        return Equations(*map(torch.cat, zip(planes, *others, strict=True)))

    def _across(self, axes: Tensor, axis: int, holds: np.ndarray) -> Equations:
        rows = torch.from_numpy(np.flatnonzero(holds))
        directions, variances = axes[rows, axis], (self.source.variances + self.target.variances)[rows, axis]
        spreads = (variances + (variances.median() if len(rows) else 0) + _LEAST_NOISE**2).sqrt()
        residuals = dot(self.target.points[rows] - self.places[rows], directions)
        return Equations(self.places[rows], directions, 0 * directions, residuals, spreads, 0 * rows + axis + 1)

    def _depth_noise(self, cameras: Sensors) -> Tensor | float:
        """A camera triangulates, so its errors grow with the square of range; the patches show only the rough ones."""
        if not len(self):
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
    own: DenseCloud, rows: Tensor, other: DenseCloud, pose: np.ndarray, radius: float
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Which of the ``rows`` have a partner, and the patches' tables at both ends."""
    if not len(wanted := rows.numpy()):
        return wanted, (own.table(wanted), own.table(wanted))
    found, there = other.nearest(placed(pose[None], as_array(own.points).take(wanted, 0))[0], radius)
    return found, (own.table(wanted[found]), there)


@kernel
def _measure(
    source: np.ndarray, target: np.ndarray, matrix: np.ndarray, from_source: int, of_lines: bool, share: float,
    thickest: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Places, normals and disagreements ``(3, K, 3)``; the numbers ``(7, K)`` named at the end; and which are over."""
    count, pose, axis = len(source), rows_of(matrix), int(of_lines)
    vectors, scalars = np.empty((3, count, 3), np.float32), np.empty((7, count), np.float32)
    over = np.empty(count, np.bool_)
    places, normals, disagreements, guide = vectors[0], vectors[1], vectors[2], target if share > 0 else source
    for i in range(count):
        own, other = direction(turned(pose, read(source, i, AXES + 3 * axis))), read(target, i, AXES + 3 * axis)
        cosine, sign = abs(inner(own, other)), math.copysign(1.0, inner(own, other))
        own = sign * own
        place, normal = turned(pose, read(source, i, 0)) + pose[3], direction(own + share * (other - own))
        offset = read(target, i, 0) - place
        height, squared = inner(offset, normal), inner(offset, offset)
        sideways = max(squared - height * height, 0.0)
        own_extent = source[i, VARIANCES + 1] + source[i, VARIANCES + 2]
        other_extent = target[i, VARIANCES + 1] + target[i, VARIANCES + 2]
        within_rim = sideways < (other_extent if i < from_source else own_extent)
        over[i] = within_rim and (guide[i, IS_LINE] > 0 or not of_lines)
        # The points' own heights would draw two rounded or gridded scans to where their grids coincide.
        smooth, thickness = height, source[i, VARIANCES + axis] + target[i, VARIANCES + axis]
        if share != 0.5:  # the smoother scan's patch tells how it curves away from its point
            curve = guide[i, LIFT] * min(sideways / ((other_extent if share > 0 else own_extent) + 1e-12), 1.0)
            smooth += curve if share > 0 else -curve * sign
        elif own_extent < _ALIKE * other_extent and other_extent < _ALIKE * own_extent and thickness < thickest:
            # Between the patches' planes, where curvature cancels.
            lifts = target[i, LIFT] * read(target, i, AXES) - source[i, LIFT] * turned(pose, read(source, i, AXES))
            smooth += inner(lifts, normal)
        # A height's spread grows with the distance to the partner, as normals are not exact.
        growth, bend = 1 + 3 * sideways / (own_extent + other_extent + 1e-12), 0.2 * sideways * max(1 - cosine, 0.0)
        partner_height = inner(offset, other if i < from_source else own)
        write(places, i, 0, place)
        write(normals, i, 0, normal)
        write(disagreements, i, 0, (other - own) / 2)
        for row, value in enumerate((height, partner_height, math.sqrt(squared), cosine, smooth, growth, bend)):
            scalars[row, i] = value
    return vectors, scalars, over
