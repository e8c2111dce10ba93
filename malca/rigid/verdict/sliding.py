"""The motion that the overlap resists least: whether anything holds it, and where else along it the scans fit."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.motions import plane_jacobian, principal_motions, screw, speeds
from malca.geometry.patches import dot
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import rotate, transform
from malca.ops.neighbors import NeighborIndex
from malca.rigid.finish import Fit
from malca.rigid.finish.contacts import Samples, Scans
from malca.rigid.verdict.agreement import Agreement
from malca.scans.dense import DenseCloud

_TRIAL = 3.0  # voxels, where the surface faces the motion
_FACING = 0.3  # the slope from which it does
_SEARCHED, _LANDMARKS, _VOTERS, _LEAST_FACING = 12_000, 500, 80, 12  # points
_STEP, _MOST_STEPS = 0.4, 200  # voxels, and steps each way


class WeakestMotion:
    """``motion`` ``(6,)`` is in the target's frame, and ``slope`` the overlap's root mean square slope to it."""

    def __init__(self, scans: Scans, fit: Fit) -> None:
        self.scans, self.fit = scans, fit
        self.motion, self.slope = torch.eye(6, dtype=torch.float64)[3], 0.0
        if fit.adjustment:
            places, directions = fit.adjustment.equations[:2]
            slopes, motions, _ = principal_motions(places, plane_jacobian(places, directions).double())
            self.motion, self.slope = motions[:, 0], math.sqrt(max(0.0, float(slopes[0])))

    def holding_points(self) -> int:
        """How many samples fit now, and leave the noise when the pose is moved either way.

        The trial is needed since noise and a scanner's rings give normals a slope that the surface does not have.
        """
        here = Agreement(self.scans, self.fit.samples, self.fit.pose)
        contacts, noise = here.contacts, here.noise_factor
        slopes = (plane_jacobian(contacts.places, contacts.normals).double() @ self.motion).abs()
        speed = speeds(contacts.places, self.motion[:, None])[:, 0] + 1e-9
        facing = here.agreeing(noise) * (slopes / speed) ** 4
        amount = _TRIAL * float(facing.sum() / (facing @ speed + 1e-30))
        real = contacts.source.is_sheet | contacts.target.is_sheet | contacts.of_lines
        lost = here.by_probe(here.agreeing(noise) & real & (slopes * amount > 1.5 * here.tolerances(noise)))
        for moved in screw(self.motion, torch.tensor([-amount, amount])) @ self.fit.pose:
            there = Agreement(self.scans, self.fit.samples, moved)
            lost &= ~there.by_probe(there.close(noise) & (there.contacts.cosines > 0.5))
        return int(lost.sum())

    @cached_property
    def facing(self) -> Samples | None:
        """The flat patches of each scan that face the motion most, if there are enough to judge by."""
        rows = self._facing(self.scans[0], self.fit.pose.float()), self._facing(self.scans[1], torch.eye(4).float())
        return rows if min(map(len, rows)) >= _LEAST_FACING else None

    def other_poses(self, count: int) -> Tensor:
        """The best ``(H, 4, 4)`` along the motion, judged by the `facing` patches alone."""
        pose = self.fit.pose
        if self.facing is None:
            return pose.new_empty(0, 4, 4)
        own, other = self.scans[0].patches(sample_rows(self.facing[0], _VOTERS)), self.scans[1].patches(self.facing[1])
        points, normals = transform(pose.float(), own.points), rotate(pose.float(), own.normals)
        speed = float(speeds(points, self.motion[:, None]).median()) + 1e-9
        extent = float((other.points - points.mean(0)).norm(dim=1).max())
        farthest = min(max(extent, 1.0) / speed, math.pi / max(float(self.motion[:3].norm()), 1e-9))
        steps = min(_MOST_STEPS, math.ceil(farthest * speed / _STEP))
        moves = screw(self.motion, torch.linspace(-1, 1, 2 * steps + 1) * min(farthest, 2 * _STEP * steps / speed))
        places = transform(moves.float(), points)  # (steps, voters, 3)
        rows = NeighborIndex(other.points).query(places, 1, 1.5)[1][..., 0]
        partners, across = (gather(part, rows.clamp(min=0)) for part in (other.points, other.normals))
        alike = (rows >= 0) & (dot(rotate(moves.float(), normals), across).abs() > 0.85)
        votes = (alike * (-(dot(partners - places, across) / 0.3).square()).exp()).sum(1)
        peaks = votes * (votes == F.max_pool1d(votes[None], 5, 1, 2)[0])
        best = peaks.topk(min(count, len(peaks))).indices
        return moves[best[peaks[best] >= max(3.0, 0.5 * float(peaks.max()))]] @ pose

    def _facing(self, scan: DenseCloud, pose: Tensor) -> Tensor:
        def slopes(points: Tensor, normals: Tensor) -> Tensor:
            points, normals = transform(pose, points), rotate(pose, normals)
            speed = speeds(points, self.motion[:, None])[:, 0] + 1e-9
            return (plane_jacobian(points, normals).double() @ self.motion).abs() / speed

        # The voxels say where to look, and are not misled by noise; the patches decide.
        steep = slopes(scan.coarse.points, scan.coarse.normals) > _FACING / 2
        rows = sample_rows(torch.arange(len(scan.points)), _SEARCHED)
        rows = sample_rows(rows[steep[scan.coarse.tree.query(gather(scan.points, rows))[1][:, 0]]], 4 * _LANDMARKS)
        patches = scan.patches(rows)
        facing = (slopes(patches.points, patches.normals) > _FACING) & patches.is_sheet
        return sample_rows(rows[facing], _LANDMARKS)
