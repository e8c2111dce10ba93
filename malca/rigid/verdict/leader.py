"""The pose that is believed so far, and what the real points say of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.patches import Patches
from malca.geometry.scale import spread_rows
from malca.geometry.transforms import rotate, transform
from malca.rigid.finish import Finish, Fit
from malca.rigid.finish.contacts import Samples
from malca.rigid.finish.sampling import sample_by_leverage, sample_overlap
from malca.rigid.verdict.agreement import SUSPECT_CONFLICTS, Agreement, compare
from malca.rigid.verdict.screening import coarse_fits
from malca.rigid.verdict.sliding import WeakestMotion
from malca.rigid.verdict.symmetries import symmetric_motions

_SYMMETRIES = 32  # poses proposed
_SAMPLE = 250  # points of each scan, to settle a rival
_SPARSE = 4.0  # the ratio of two scans' spacings
_CLEARLY_MORE = 1.1
_MOSTLY_SHIFT = 0.9  # of a motion that moves the overlap by 1
_NO_TURN = 0.998  # the cosine of about 3.6 degrees


@dataclass(frozen=True)
class Leader:
    finish: Finish
    fit: Fit
    probes: Samples  # of the whole scans, so that a plane counts no more than what stands on it
    config: VerdictConfig
    up: tuple[Tensor, Tensor] | None  # which a rival must keep
    inherited_facing: Samples | None = None
    by_slide: bool = False  # whether rivals are judged along its weakest shift, and not its weakest motion

    @classmethod
    def of(cls, finish: Finish, fit: Fit, config: VerdictConfig, up: tuple[Tensor, Tensor] | None) -> "Leader":
        own, other = (
            sample_by_leverage(scan, np.ones(len(scan.coarse.points), bool), config.probes) for scan in finish.scans
        )
        return cls(finish, fit, (own, other), config, up)

    @cached_property
    def agreement(self) -> Agreement:
        return self.test(self.fit.pose)

    @cached_property
    def facing_agreement(self) -> Agreement:
        return self.test_facing(self.fit.pose)

    @cached_property
    def weakest(self) -> WeakestMotion:
        return WeakestMotion(self.finish.scans, self.fit)

    @cached_property
    def telling_motion(self) -> WeakestMotion:
        return WeakestMotion(self.finish.scans, self.fit, shift=True) if self.by_slide else self.weakest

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

    def conflicts(self) -> bool:
        """On the whole, or on the few surfaces that are to hold it, if both scans are dense enough to show them."""
        tests = [self.agreement]
        if self.facing and all(map(len, self._tested)):
            tests.append(self.facing_agreement)
        return any(test.tally(self.agreement.noise_factor).conflict_rate > self.config.most_conflicts for test in tests)

    def test(self, pose: Tensor) -> Agreement:
        return Agreement(self.finish.scans, self._tested, pose)

    def test_facing(self, pose: Tensor) -> Agreement:
        assert self.facing is not None
        return Agreement(self.finish.scans, self.facing, pose)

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
        return source.points[self.facing[0]] if self.facing else source.coarse.points

    @property
    def resolution(self) -> float:
        """Voxels, within which a finished pose is the leader's own."""
        return self.config.same_slide if self.facing else self.config.same_fit

    def is_shift(self, poses: Tensor) -> Tensor:
        """``(...)``: which ``poses`` ``(..., 4, 4)`` differ from the leader by no turn."""
        return (poses[..., :3, :3] * self.fit.pose[:3, :3]).sum((-1, -2)) > 1 + 2 * _NO_TURN

    def released(self) -> "Leader":
        """Without the matches, if they have held a weak motion off the place that the surfaces facing it give."""
        if not (facing := self.facing) or self.fit.matches is None:
            return self
        own, other = (
            torch.cat([rows, more]) if len(rows) else rows for rows, more in zip(self.fit.samples, facing, strict=True)
        )
        free = replace(self.finish, matches=None).converge((own, other), self.fit.pose, self.finish.config.steps)
        before, after = compare(self.facing_agreement, self.test_facing(free.pose))
        return self.succeeded_by(free) if after.agreeing > _CLEARLY_MORE * before.agreeing else self

    def judged_by_slide(self) -> "Leader | None":
        """The leader with the surfaces that face its weakest shift, if that is loose and they have not spoken yet.

        The sample favours the points that hold, so a tunnel's slide can seem firm, and firmer than its roll.
        """
        if self.by_slide or (self.facing and self.weakest.motion[3:].norm() > _MOSTLY_SHIFT):
            return None
        sliding = replace(self, by_slide=True, inherited_facing=None)
        return sliding if sliding.facing else None

    def succeeded_by(self, fit: Fit) -> "Leader":
        """The motion that was weak stays the one by which rivals are judged."""
        return replace(self, fit=fit, inherited_facing=self.facing)

    @property
    def facing(self) -> Samples | None:
        """Where the overlap is weak, only the surfaces that face its weakest motion can tell poses apart."""
        weak = self.telling_motion.slope < self.finish.config.loose_slope if self.by_slide else self.is_weak
        return self.telling_motion.facing if weak and self.overlaps_widely else self.inherited_facing

    def _patches(self, probes: Samples) -> tuple[Patches, Patches]:
        return self.finish.scans[0].patches(probes[0]), self.finish.scans[1].patches(probes[1])
