"""Other rigid poses that could explain a pair, and how each fares against the leader on the real points."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.patches import Patches
from malca.geometry.scale import spread_rows
from malca.geometry.transforms import rotate, transform
from malca.matching.hypotheses import distinct_poses, pose_distances
from malca.rigid.finish import Finish, Fit
from malca.rigid.finish.contacts import Samples
from malca.rigid.finish.sampling import sample_by_leverage, sample_overlap
from malca.rigid.verdict.agreement import SUSPECT_CONFLICTS, Agreement, Tally, compare
from malca.rigid.verdict.screening import coarse_fits
from malca.rigid.verdict.sliding import WeakestMotion
from malca.rigid.verdict.symmetries import symmetric_motions

_SYMMETRIES, _ALONG = 32, 3  # poses proposed
_SAMPLE = 250  # points of each scan, to settle a rival
_SPARSE = 4.0  # the ratio of two scans' spacings
_UPRIGHT = 0.9  # a cosine, which leaves room for a scale
_NO_TURN = 0.998  # the cosine of about 3.6 degrees


@dataclass(frozen=True)
class Leader:
    """The pose that is believed so far, and what the real points say of it."""

    finish: Finish
    fit: Fit
    probes: Samples  # of the whole scans, so that a plane counts no more than what stands on it
    config: VerdictConfig
    up: tuple[Tensor, Tensor] | None  # which a rival must keep
    inherited_facing: Samples | None = None

    @classmethod
    def of(cls, finish: Finish, fit: Fit, config: VerdictConfig, up: tuple[Tensor, Tensor] | None) -> "Leader":
        own, other = (sample_by_leverage(scan, scan.coarse.normals[:, 0] < 2, config.probes) for scan in finish.scans)
        return cls(finish, fit, (own, other), config, up)

    @cached_property
    def agreement(self) -> Agreement:
        return self.test(self.fit.pose)

    @cached_property
    def weakest(self) -> WeakestMotion:
        return WeakestMotion(self.finish.scans, self.fit)

    @property
    def is_weak(self) -> bool:
        return self.weakest.slope < self.finish.config.weak_slope

    @property
    def overlaps_widely(self) -> bool:
        """Then geometry alone can judge. In a small overlap any corner fits any other."""
        share, tally = self.agreement.share, self.agreement.tally()
        # A pose that has slid along a weak motion, or has many conflicts, may touch widely and agree little.
        suspect = self.is_weak or tally.conflict_rate > SUSPECT_CONFLICTS
        return share * (1 + suspect * min(1, tally.conflict_rate)) >= self.config.wide_overlap

    @cached_property
    def symmetric_poses(self) -> Tensor:
        """``(H, 4, 4)``; some mirror the source."""
        if self.agreement.share < self.config.least_overlap_for_rivals:
            return self.fit.pose.new_empty(0, 4, 4)
        (own, other), pose = self._patches(self.probes), self.fit.pose.float()
        moved = transform(pose, own.points), rotate(pose, own.normals)
        return symmetric_motions(moved, (other.points, other.normals), _SYMMETRIES).double() @ self.fit.pose

    def slides(self) -> bool:
        """A small overlap has few holding points at best, so there the features are believed unless it is very weak."""
        wide = self.overlaps_widely
        weak = self.is_weak if wide else self.weakest.slope < self.config.sliding_slope
        return weak and self.fit.adjustment is not None and not self.weakest.is_held(self.config.least_holding, wide)

    def test(self, pose: Tensor) -> Agreement:
        return Agreement(self.finish.scans, self._tested, pose)

    @cached_property
    def _tested(self) -> Samples:
        """A sparse scan's points are as exact as a dense one's, but they show no surface to test against."""
        (source, target), (own, other) = self.finish.scans, self.probes
        if source.exact or target.exact or 1 / _SPARSE < (source.spacing / target.spacing) < _SPARSE:
            return own, other
        sparse = max(source, target, key=lambda scan: scan.spacing)
        rows = spread_rows(len(sparse.points), 2 * self.config.probes)
        return (rows, other[:0]) if sparse is source else (own[:0], rows)

    def settle(self, pose: Tensor, steps: int, scaled: bool = False) -> Tensor:
        """A rival's own best pose. The leader's matches have no say in it."""
        finish = replace(self.finish, matches=None, scaled=scaled or self.finish.scaled)
        return finish.converge(sample_overlap(finish.scans, pose, _SAMPLE, finish.config.reach), pose, steps).pose

    def relative_fits(self, poses: Tensor, probes: Samples | None = None) -> Tensor:
        """``(H,)``: how much of the scans each pose brings together, over what the leader does."""
        fits = coarse_fits(
            self.finish.scans, self._patches(probes or self.probes), torch.cat([self.fit.pose[None], poses])
        )
        return fits[1:] / fits[0].clamp(min=0.02)

    @cached_property
    def telling_points(self) -> Tensor:
        """``(N, 3)`` of the source, on which poses are told apart."""
        source = self.finish.scans[0]
        return source.points[self._facing[0]] if self._facing else source.coarse.points

    def rivals(self, known: Tensor) -> Tensor:
        """The strongest ``(H, 4, 4)`` among the ``known`` poses, the scene's symmetries, and its weakest motion."""
        along = self.weakest.other_poses(_ALONG) if self._facing else known[:0]
        tried = torch.cat([along, known, self.symmetric_poses[torch.linalg.det(self.symmetric_poses) > 0]])
        fits = self.relative_fits(tried, self._facing)
        fits[: len(along)] = 9 - torch.arange(len(along)) / 2  # the voxels cannot judge them
        if self.up:
            fits *= tried[:, :3, :3].float() @ self.up[0] @ self.up[1] > _UPRIGHT
        distances = pose_distances(tried.float(), self.fit.pose[None].float(), self.telling_points)[:, 0]
        if not (kept := (fits >= self.config.rival_fit) & (distances > self.config.same_fit)).any():
            return tried[:0]
        tried, fits, distances = tried[kept], fits[kept], distances[kept]
        # The best shift and the shortest are always tried, since a repeat's step is among them.
        shifts = self._shifted(tried)
        if shifts.any():
            fits[[int((fits * shifts).argmax()), int(distances.masked_fill(~shifts, torch.inf).argmin())]] += 1
        return tried[distinct_poses(tried.float(), fits, self.telling_points, self.config.rivals, self.config.same_fit)]

    def parts_of_step(self, rival: Tensor) -> list[Tensor]:
        """A shift that fits as well may be two or three of a repeat's steps."""
        pose = self.fit.pose
        return [
            torch.cat([pose[:, :3], pose[:, 3:].lerp(rival[:, 3:], 1 / parts)], 1)
            for parts in (2, 3)
            if self._shifted(rival)
        ]

    def _shifted(self, poses: Tensor) -> Tensor:
        return (poses[..., :3, :3] * self.fit.pose[:3, :3]).sum((-1, -2)) > 1 + 2 * _NO_TURN

    def standing(self, rival: Tensor) -> int:
        """1 if the real points favour the ``rival``, -1 if they favour the leader, and 0 if they cannot tell."""
        if self._facing:
            own, other = (self._tally_facing(self._facing, pose) for pose in (self.fit.pose, rival))
            if standing := _outdoes(other, own) - _outdoes(own, other):
                return standing
        return self.by_conflicts(*compare(self.agreement, self.test(rival)))

    def _tally_facing(self, facing: Samples, pose: Tensor) -> Tally:
        """A thing that is put where the other scan has none touches nothing, so free space counts here."""
        agreement, factor = Agreement(self.finish.scans, facing, pose), self.agreement.noise_factor
        agreeing, conflicting = agreement.tally(factor)
        return Tally(agreeing, conflicting + agreement.seen_through(factor))

    def succeeded_by(self, fit: Fit) -> "Leader":
        """The motion that was weak stays the one by which rivals are judged."""
        return replace(self, fit=fit, inherited_facing=self._facing)

    def by_conflicts(self, own: Tally, other: Tally) -> int:
        """More overlap is no argument: the scans of a repeating scene overlap most at the wrong step."""
        ratio, margin = self.config.conflict_ratio, self.config.conflict_margin
        if other.agreeing < 0.6 * own.agreeing or other.conflict_rate > ratio * own.conflict_rate + margin:
            return -1
        return int(other.agreeing > 0.8 * own.agreeing and own.conflict_rate > ratio * other.conflict_rate + margin)

    @property
    def _facing(self) -> Samples | None:
        """Where the overlap is weak, only the surfaces that face its weakest motion can tell poses apart."""
        return self.weakest.facing if self.is_weak and self.overlaps_widely else self.inherited_facing

    def _patches(self, probes: Samples) -> tuple[Patches, Patches]:
        return self.finish.scans[0].patches(probes[0]), self.finish.scans[1].patches(probes[1])


def _outdoes(one: Tally, other: Tally) -> bool:
    """On surfaces that face a weak motion: by far more agreeing, or as many with far fewer conflicts."""
    if one.agreeing > 3 * other.agreeing + 10:
        return True
    return one.agreeing > max(10, 0.7 * other.agreeing) and other.conflict_rate > 2 * one.conflict_rate + 0.15
