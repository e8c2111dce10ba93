"""The pose that is believed so far, and what the real points say of it."""

from dataclasses import dataclass, replace
from functools import cached_property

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
_NO_TURN = 0.998  # the cosine of about 3.6 degrees


@dataclass(frozen=True)
class Leader:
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
        return source.points[self.facing[0]] if self.facing else source.coarse.points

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
        before, after = compare(*(Agreement(self.finish.scans, facing, fit.pose) for fit in (self.fit, free)))
        return self.succeeded_by(free) if after.agreeing > _CLEARLY_MORE * before.agreeing else self

    def succeeded_by(self, fit: Fit) -> "Leader":
        """The motion that was weak stays the one by which rivals are judged."""
        return replace(self, fit=fit, inherited_facing=self.facing)

    @property
    def facing(self) -> Samples | None:
        """Where the overlap is weak, only the surfaces that face its weakest motion can tell poses apart."""
        return self.weakest.facing if self.is_weak and self.overlaps_widely else self.inherited_facing

    def _patches(self, probes: Samples) -> tuple[Patches, Patches]:
        return self.finish.scans[0].patches(probes[0]), self.finish.scans[1].patches(probes[1])
