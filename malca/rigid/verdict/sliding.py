"""The motion that the overlap resists least: whether anything holds it, and where else along it the scans fit."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.motions import plane_jacobian, principal_motions, screw, speeds
from malca.geometry.patches import dot
from malca.geometry.scale import sample_rows, spread_rows
from malca.geometry.transforms import rotate, transform
from malca.ops.neighbors import NeighborIndex
from malca.rigid.finish import Fit
from malca.rigid.finish.contacts import Samples, Scans
from malca.rigid.verdict.agreement import Agreement
from malca.scans.dense import DenseCloud

_TRIAL = 3.0  # voxels, where the surface faces the motion
_FINEST = 0.02  # voxels
_FACING = 0.3  # the slope from which it does, if any of it is that steep
_SEARCHED, _LANDMARKS, _VOTERS, _LEAST_FACING = 12_000, 500, 80, 12  # points
_IN_A_VOXEL = 6
_STEP, _MOST_STEPS = 0.4, 200  # voxels, and steps each way


class WeakestMotion:
    """``motion`` ``(6,)`` is in the target's frame, and ``slope`` the overlap's root mean square slope to it.

    ``on_voxels`` asks it of the surface without its detail. A fine repeat, such as stairs, runs along that motion.
    With ``shift``, no turn is considered.
    """

    def __init__(self, scans: Scans, fit: Fit, on_voxels: bool = False, shift: bool = False) -> None:
        self.scans, self.fit = scans, fit
        self.motion, self.slope = torch.eye(6, dtype=torch.float64)[3], 0.0
        if fit.adjustment:
            places, directions = fit.adjustment.equations[:2]
            if on_voxels:
                directions = gather(scans[1].coarse.normals, scans[1].coarse.tree.query(places)[1][:, 0])
            jacobian = plane_jacobian(places, directions)
            slopes, motions, _ = principal_motions(places, jacobian)
            if shift:
                slopes, axes = torch.linalg.eigh(jacobian[:, 3:].T @ jacobian[:, 3:] / len(jacobian))
                motions = F.pad(axes, (0, 0, 3, 0))
            self.motion, self.slope = motions[:, 0], math.sqrt(max(0.0, float(slopes[0])))
            self._places, self._jacobian = places, jacobian

    @cached_property
    def exact_motion(self) -> Tensor:
        """Without the edges' false normals, which tilt it by more than an exact scan's noise allows."""
        motion = self.motion
        for _ in range(3):
            slopes = (self._jacobian @ motion).abs()
            weights = 1 / (1 + (slopes / (3 * slopes.median() + 1e-5)).square())
            motion = principal_motions(self._places, self._jacobian * weights[:, None])[1][:, 0]
        return motion

    def is_held(self, least: int, wide: bool) -> bool:
        """A ``wide`` overlap has more points that notice a move by chance."""
        if self.holding_points(self.fit.samples) >= (2 * least if wide else least // 2):
            return True
        return self.facing is not None and self.holding_points(self.facing) >= least

    def holding_points(self, samples: Samples) -> int:
        """How many samples fit now, and leave the noise when the pose is moved either way.

        The trial is needed since noise and a scanner's rings give normals a slope that the surface does not have.
        """
        here = Agreement(self.scans, samples, self.fit.pose)
        contacts, noise = here.contacts, here.noise_factor
        slopes = (plane_jacobian(contacts.places, contacts.normals) @ self.exact_motion).abs()
        speed = speeds(contacts.places, self.exact_motion[:, None])[:, 0] + 1e-9
        facing = here.agreeing(noise) * (slopes / speed) ** 4
        amount = _TRIAL * float(facing.sum() / (facing @ speed + 1e-30))
        real = contacts.source.is_sheet | contacts.target.is_sheet | contacts.of_lines
        tolerances = here.tolerances(noise).clamp(min=_FINEST)
        lost = here.by_probe(here.agreeing(noise) & real & (slopes * amount > 1.5 * tolerances))
        for moved in screw(self.exact_motion, torch.tensor([-amount, amount])) @ self.fit.pose:
            there = Agreement(self.scans, samples, moved)
            lost &= ~there.by_probe(
                there.contacts.partner_heights.abs() < here.by_probe(tolerances)[there.contacts.samples]
            )
        return int(lost.sum())

    @cached_property
    def facing(self) -> Samples | None:
        """The flat patches of each scan that face the motion most, if there are enough to judge by."""
        poses = self.fit.pose.float(), torch.eye(4).float()
        for slope in (_FACING, max(self.slope, 0.02)) if self.fit.adjustment else ():
            own, other = (self._facing(scan, pose, slope) for scan, pose in zip(self.scans, poses, strict=True))
            if min(len(own), len(other)) >= _LEAST_FACING:
                return own, other
        return None

    def other_poses(self, count: int) -> Tensor:
        """The best ``(H, 4, 4)`` along the motion, judged by the `facing` patches alone."""
        pose = self.fit.pose
        if self.facing is None:
            return pose.new_empty(0, 4, 4)
        own, other = self.scans[0].patches(sample_rows(self.facing[0], _VOTERS)), self.scans[1].patches(self.facing[1])
        points, normals = transform(pose.float(), own.points), rotate(pose.float(), own.normals)
        speed = float(speeds(points, self.exact_motion[:, None]).median()) + 1e-9
        extent = float((other.points - points.mean(0)).norm(dim=1).max())
        farthest = min(max(extent, 1.0) / speed, math.pi / max(float(self.exact_motion[:3].norm()), 1e-9))
        steps = min(_MOST_STEPS, math.ceil(farthest * speed / _STEP))
        moves = screw(
            self.exact_motion, torch.linspace(-1, 1, 2 * steps + 1) * min(farthest, 2 * _STEP * steps / speed)
        )
        places = transform(moves.float(), points)  # (steps, voters, 3)
        rows = NeighborIndex(other.points).query(places, 1, 1.5)[1][..., 0]
        partners, across = (gather(part, rows.clamp(min=0)) for part in (other.points, other.normals))
        alike = (rows >= 0) & (dot(rotate(moves.float(), normals), across).abs() > 0.85)
        slopes = (plane_jacobian(points, normals) @ self.exact_motion).abs().float() / speed
        votes = (alike * (-(dot(partners - places, across) / (0.75 * _STEP * slopes + _FINEST)).square()).exp()).sum(1)
        peaks = votes * (votes == F.max_pool1d(votes[None], 5, 1, 2)[0])
        best = peaks.topk(min(count, len(peaks))).indices
        return moves[best[peaks[best] >= max(3.0, 0.5 * float(peaks.max()))]] @ pose

    def _facing(self, scan: DenseCloud, pose: Tensor, least: float) -> Tensor:
        def slopes(points: Tensor, normals: Tensor) -> Tensor:
            points, normals = transform(pose, points), rotate(pose, normals)
            speed = speeds(points, self.exact_motion[:, None])[:, 0] + 1e-9
            return (plane_jacobian(points, normals) @ self.exact_motion).abs() / speed

        # The voxels say where to look, and are not misled by noise; the patches decide.
        steep = slopes(scan.coarse.points, scan.coarse.normals) > least / 2
        rows = spread_rows(len(scan.points), _SEARCHED)
        voxels = scan.coarse.tree.query(gather(scan.points, rows))[1][:, 0]
        # A few from each voxel, so that the nearest thing does not stand for all.
        strides = voxels.bincount()[voxels] // _IN_A_VOXEL + 1
        rows = sample_rows(rows[steep[voxels] & (torch.arange(len(rows)) % strides == 0)], 3 * _LANDMARKS)
        patches = scan.patches(rows)
        facing = (slopes(patches.points, patches.normals) > least) & patches.is_sheet
        return sample_rows(rows[facing], _LANDMARKS)
