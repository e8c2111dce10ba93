"""Joining groups by agreement, and parting them again when later evidence contradicts the join."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from malca.config.multiway import MultiwayConfig
from malca.multiway.layout import Layout
from malca.multiway.proposals import Proposal, chance_of, weight_of

_AGREEING, _LEVER = 4.0, 0.06  # voxels, and a share of the distance between two links
_TESTED_SCANS, _TESTED_PARTNERS, _TESTED_HOPS = 24, 8, 12
_TRUSTED_HOPS = 4  # from the join, at which a pair counts half: drift passes for conflict
_FEW_CONTACTS = 100
_MANY_VIOLATIONS, _HOPELESS = 120, 4.0  # probes, and halvings of the plausibility, at which a test ends early

CONFLICT = "it would put surfaces where a sensor saw empty space"
RIVAL = "other links place the scans differently"


class Hypothesis(NamedTuple):
    """One way to place one set of scans against another."""

    members: list[Proposal]  # that agree on it, the strongest first
    support: float  # their summed weight

    @property
    def anchor(self) -> Proposal:
        return self.members[0]


class Joiner:
    def __init__(self, layout: Layout, config: MultiwayConfig) -> None:
        self.layout, self.config = layout, config
        self.searched: dict[tuple[int, int], list[Proposal]] = {}
        self.refusals: dict[Proposal, str] = {}  # by the last `update`

    @property
    def proposals(self) -> list[Proposal]:
        return [proposal for own in self.searched.values() for proposal in own]

    def update(self, searched: dict[tuple[int, int], list[Proposal]], confidence: float) -> None:
        """Take in searches, which replace earlier ones of the same pairs, and make every join that is that sure."""
        for proposal in [each for each in self.layout.tree if each.ends in searched]:
            self.layout.cut(proposal)
        self.searched.update(searched)
        self.refusals = {}
        self._join(weight_of(confidence))
        while self._cut_weakest():
            self._join(weight_of(confidence))
        self.layout.relax(self.layout.agreeing(self.proposals))

    def open_hypotheses(self) -> list[Hypothesis]:
        """Between the present groups, the best supported first."""
        found = [
            each
            for key, own in self._between_groups().items()
            for each in self._weigh(own, self.layout.groups == key[0])
        ]
        return sorted(found, key=lambda each: -each.support)

    def confidences(self, pairs: list[tuple[int, int]]) -> list[float]:
        """For scans of one group, the chance of the least supported join between them."""
        agreeing, sides = self.layout.agreeing(self.proposals), self.layout.sides()
        crossing = sides[:, [each.source for each in agreeing]] != sides[:, [each.target for each in agreeing]]
        supports = crossing @ np.array([each.weight for each in agreeing])
        return [chance_of(supports[sides[:, source] != sides[:, target]].min()) for source, target in pairs]

    def meeting_pairs(
        self, proposal: Proposal, moving: np.ndarray, staying: np.ndarray
    ) -> dict[tuple[int, int], np.ndarray]:
        """The scans of two masks that would be neighbours if ``proposal`` were right, with their relative poses."""
        layout = self.layout
        moving, staying = sorted((moving, staying), key=np.count_nonzero)
        poses, hops = layout.placed(proposal, moving), layout.hops(proposal.ends).min(0)
        scans = np.flatnonzero(moving)
        pairs = [
            (int(scan), other)
            for scan in scans[np.argsort(hops[scans], kind="stable")[:_TESTED_SCANS]]
            for other in layout.near(scan, staying & (hops + hops[scan] < _TESTED_HOPS), _TESTED_PARTNERS, poses)
        ]
        return {(own, other): np.linalg.solve(poses[other], poses[own]) for own, other in pairs}

    def _join(self, needed: float) -> None:
        """Greedily, so that sure joins lend their scans to the test of doubtful ones."""
        layout, best = self.layout, {}
        while True:
            leaders = []
            for key, proposals in self._between_groups().items():
                if (own := tuple(each for each in proposals if each not in self.refusals)) and own not in best:
                    best[own] = self._weigh(list(own), layout.groups == key[0])[0]
                leaders += [best[own]] if own else []
            leaders = sorted((each for each in leaders if each.support >= needed), key=lambda each: -each.support)
            if not leaders:
                return
            changed: set[int] = set()
            for leader in leaders:
                ends = leader.anchor.ends
                if changed & set(layout.groups[list(ends)]):
                    continue
                if leader.support * self.plausibility(leader.anchor) >= needed:
                    layout.join(leader.anchor)
                else:
                    self.refusals |= dict.fromkeys(leader.members, CONFLICT)
                changed |= set(layout.groups[list(ends)])

    def _cut_weakest(self) -> bool:
        """Find the join that its rivals contradict the most, and undo it if that leaves it in doubt."""
        layout, needed = self.layout, weight_of(self.config.join_confidence)
        inner = [each for each in self.proposals if layout.groups[each.source] == layout.groups[each.target]]
        if not inner:
            return False
        agreeing = set(layout.agreeing(inner))
        sources, targets = np.array([each.ends for each in inner]).T
        signed = np.array([each.weight if each in agreeing else -each.weight for each in inner])
        sides = layout.sides()
        crossing = sides[:, sources] != sides[:, targets]  # (T, P)
        bounds = crossing @ signed  # as if all rivals agreed with each other
        worst, found = needed, None
        for row in np.argsort(bounds, kind="stable"):
            if bounds[row] >= worst:
                break
            across = [inner[column] for column in np.flatnonzero(crossing[row])]
            own, side = [each for each in across if each in agreeing], sides[row]
            support, rest = sum(each.weight for each in own), layout.group_of(layout.tree[row].source) & ~side
            margins = [support] + [
                support - rival.support * self.plausibility(rival.anchor, (side, rest))
                for rival in self._weigh([each for each in across if each not in agreeing], side)
                if support - rival.support < worst
            ]
            if min(margins) < worst:
                worst, found = min(margins), (layout.tree[row], own)
        if found:
            layout.cut(found[0])
            self.refusals |= dict.fromkeys(found[1], RIVAL)
        return bool(found)

    def _between_groups(self) -> dict[tuple[int, int], list[Proposal]]:
        between, groups = defaultdict(list), self.layout.groups.tolist()
        for proposal in self.proposals:
            if (own := groups[proposal.source]) != (other := groups[proposal.target]):
                between[min(own, other), max(own, other)].append(proposal)
        return between

    def _weigh(self, proposals: list[Proposal], side: np.ndarray) -> list[Hypothesis]:
        """Sort ``proposals``, each with one end in the mask ``side``, by where they put it; the best first."""
        if len(proposals) < 2:
            return [Hypothesis([each], each.weight) for each in proposals]
        layout, proposals = self.layout, sorted(proposals, key=lambda each: -each.weight)
        scans = [each.source if side[each.source] else each.target for each in proposals]
        motions = np.stack([layout.motion(each) for each in proposals])
        motions = np.where(side[[each.source for each in proposals], None, None], motions, np.linalg.inv(motions))
        spreads = layout.poses[scans] @ np.stack([layout.stations[scan].spread for scan in scans])
        misses = np.linalg.norm((motions[:, None] - motions) @ spreads, axis=(2, 3))  # of the column under the row
        centers, voxels = layout.poses[scans, :3, 3], layout.voxels[[each.ends for each in proposals]].max(1)
        agree = misses < _AGREEING * voxels + _LEVER * np.linalg.norm(centers[:, None] - centers, axis=2)
        weights, found = np.array([each.weight for each in proposals]), []
        while weights.any():
            rows = np.flatnonzero(agree[np.argmax((agree @ weights) * (weights > 0))] & (weights > 0))
            found.append(Hypothesis([proposals[row] for row in rows], float(weights[rows].sum())))
            weights[rows] = 0
        return found

    def plausibility(self, proposal: Proposal, sides: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        """From 1 down to 0, as it puts the scans of one of the ``sides`` where those of the other saw empty space.

        The sides are masks; by default the groups of its ends.
        """
        side, rest = sides or map(self.layout.group_of, proposal.ends)
        measure, share = self.layout.meetings.measure, self.config.doubling_conflict
        contacts, violations = float(_FEW_CONTACTS), 0.0
        hops = self.layout.hops(proposal.ends).min(0)
        for ends, pose in self.meeting_pairs(proposal, side, rest).items():
            meeting = measure(*ends, pose)
            if meeting.violations > 2 + share / 2 * meeting.contacts:
                meeting = min(meeting, measure(*ends, pose, settled=True), key=lambda each: each.violations)
            trust = 1 / (1 + (hops[list(ends)].sum() / _TRUSTED_HOPS) ** 2)
            contacts, violations = contacts + trust * meeting.contacts, violations + trust * meeting.violations
            if violations > max(_MANY_VIOLATIONS, _HOPELESS * share * contacts):
                break
        return 0.5 ** (violations / contacts / share)
