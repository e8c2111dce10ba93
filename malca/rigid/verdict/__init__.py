"""The verdict: the finished pose against the other explanations of the pair, on the real points."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from malca.config import Config
from malca.matching.hypotheses import MatchSet, pose_distances
from malca.nn.scorer import Scorer
from malca.reporting.verdict import Doubt, Motion
from malca.rigid.evidence import evidence_by_scale
from malca.rigid.finish import Finish, Fit
from malca.rigid.search import Candidates
from malca.rigid.verdict.agreement import compare
from malca.rigid.verdict.distortions import find_distortion
from malca.rigid.verdict.leader import Leader
from malca.rigid.verdict.rivals import find_rivals, related_steps
from malca.rigid.verdict.standing import by_conflicts, standing_of

_BEATEN = 7.0  # log odds, behind the leader
_CLOSE, _WIDER = 4.0, 1.5  # log odds behind the leader; times its share of the scans
_EXACT = 5.0  # log odds of a fit that the real points leave in no doubt
_EXACT_NOISE, _EXACT_TOLERANCE = 1.6, 0.04  # a factor, and a share of the scan's radius
_FINE = 3.0  # log odds that a fit to a laser's precision adds; the verifier sees only the voxels
_FINE_TOLERANCE, _FINE_CONFLICTS = 0.015, 0.18  # a share of the scan's radius, and a rate
_BUILT = 0.2  # the share of a scan on its main planes, from which it has corners
_SURE = 0.95
_REFUTED = 0.05  # the confidence that is left to a pose with a better explanation
_MATCHES, _RIVAL_STEPS = 700, 5


class Judgement(NamedTuple):
    fit: Fit
    confidence: float
    rivals: tuple[tuple[Tensor, float], ...]  # each with its chance, the best first
    doubt: Doubt


@dataclass(frozen=True)
class Judge:
    """``initial`` is the caller's pose, in the working frames. If ``binding``, no rival may take the leader's place."""

    finish: Finish
    verifier: Scorer
    config: Config
    initial: Tensor | None = None
    binding: bool = False
    up: tuple[Tensor, Tensor] | None = None

    def __call__(self, candidates: Candidates) -> Judgement:
        leader = Leader.of(self.finish, self.finish.settle(candidates.poses[0].cpu()), self.config.verdict, self.up)
        leader, poses, log_odds = self._weigh_rivals(leader, candidates)
        if not self.binding and any(planes.shares.sum() > _BUILT for planes in candidates.matched.planes):
            log_odds = log_odds - _for_chance_fits(leader, self.config.pose_search.roomy_ratio)
        chances = F.pad(log_odds, (0, 1)).softmax(0)[:-1]
        confidence, ranked = float(chances[0]), chances[1:].argsort(descending=True, stable=True) + 1
        doubt = self._find_fault(leader, candidates, confidence)
        if doubt is not None:
            chances *= _REFUTED
        elif chances[1:].sum() > (1 - confidence) / 2:
            close = ranked[chances[ranked] >= chances[ranked[0]] / 2]
            doubt = Doubt(rival=self._step_to(leader, poses[close]))
        rivals = tuple((poses[row], float(chances[row])) for row in ranked)
        return Judgement(leader.fit, float(chances[0]), rivals, doubt or Doubt())

    def _weigh_rivals(self, leader: Leader, candidates: Candidates) -> tuple[Leader, Tensor, Tensor]:
        """The best pose; then it and the others ``(H, 4, 4)``, with their log odds ``(H,)``."""
        known, log_odds = candidates.poses.cpu().double(), candidates.log_odds.cpu().clone()
        if leader.overlaps_widely:
            return self._weigh_on_real_points(leader.released(), known[1:], float(log_odds[0]))
        if wider := self._wider_candidate(leader, known, log_odds):
            return self._weigh_on_real_points(wider[0], known, wider[1])
        poses = torch.cat([leader.fit.pose[None], known[1:]])
        found = find_rivals(leader, known[:0])
        points, search = self.finish.scans[0].coarse.points, self.config.pose_search
        found = found[pose_distances(found.float(), poses.float(), points).amin(1) > search.same_pose]
        if len(found):
            evidence = evidence_by_scale(candidates.matched, torch.cat([poses[:1], found]).to(candidates.poses))
            logits = self.verifier(evidence).mean(0).cpu().clamp(max=search.beyond_doubt)
            behind = (logits[1:] - logits[0]).clamp(max=0) - (search.initial_prior if self.initial is not None else 0)
            poses, log_odds = torch.cat([poses, found]), torch.cat([log_odds, log_odds[0] + behind])
        return leader, poses, log_odds

    def _wider_candidate(self, leader: Leader, known: Tensor, log_odds: Tensor) -> tuple[Leader, float] | None:
        """A close runner-up that agrees widely, and no less cleanly, with its log odds."""
        close = ((log_odds > 0) & (log_odds > log_odds[0] - _CLOSE)).nonzero()[1:, 0]
        for row in close[leader.relative_fits(known[close]) > _WIDER] if len(close) and not self.binding else ():
            other = leader.succeeded_by(replace(self.finish, matches=None).settle(known[row]))
            if other.overlaps_widely and by_conflicts(*compare(leader.agreement, other.agreement), leader.config) >= 0:
                return other, float(log_odds[row])
        return None

    def _weigh_on_real_points(self, leader: Leader, known: Tensor, log_odds: float) -> tuple[Leader, Tensor, Tensor]:
        tied: list[Tensor] = []
        beaten: list[Tensor] = []
        waiting, changes = list(find_rivals(leader, known)), 0
        if self.initial is not None and not self.binding:  # it is to win a tie, whatever the verifier made of it
            waiting.insert(0, leader.settle(self.initial.cpu().double(), 3))
        while waiting:
            rival = leader.settle(waiting.pop(0), _RIVAL_STEPS)
            met = torch.stack([leader.fit.pose, *tied, *beaten]).float()
            if (apart := pose_distances(rival[None].float(), met, leader.telling_points).min()) < leader.resolution:
                continue
            standing = standing_of(rival, leader)
            if standing > 0 and not self.binding and changes < leader.config.rivals:
                waiting.append(leader.fit.pose)
                leader = leader.succeeded_by(replace(self.finish, matches=None).settle(rival))
                waiting, tied, changes = [*tied, *waiting, *find_rivals(leader, known[:0])], [], changes + 1
            elif standing > 0:
                return leader, torch.stack([leader.fit.pose, rival]), torch.tensor([0.0, _BEATEN])
            elif not standing and (sliding := leader.judged_by_slide()):
                leader, waiting = sliding, [rival, *waiting, *find_rivals(sliding, known[:0])]
            elif apart >= leader.config.same_fit:
                (beaten if standing else tied).append(rival)
                if not standing and len(tied) == 1:
                    waiting += related_steps(leader, rival)
        poses, priors = self._by_belief(torch.stack([leader.fit.pose, *tied]))
        if not torch.equal(poses[0], leader.fit.pose):
            leader = leader.succeeded_by(replace(self.finish, matches=None).settle(poses[0]))
        log_odds = max(log_odds, _EXACT) if _is_exact(leader) else log_odds + _FINE * _is_fine(leader)
        return leader, torch.stack([*poses, *beaten]), log_odds + F.pad(priors, (0, len(beaten)), value=-_BEATEN)

    def _by_belief(self, tied: Tensor) -> tuple[Tensor, Tensor]:
        """The poses, with the one that the caller's clearly means first; and their log odds beside that one."""
        priors = torch.zeros(len(tied))
        if self.initial is None or len(tied) == 1:
            return tied, priors
        search, points = self.config.pose_search, self.finish.scans[0].coarse.points
        distances, order = pose_distances(tied.float(), self.initial[None].cpu(), points)[:, 0].sort()
        if distances[0] > min(2 * search.same_pose, 0.6 * float(distances[1])) or (self.binding and order[0]):
            return tied, priors
        priors[1:] = -search.initial_prior
        return tied[order], priors

    def _find_fault(self, leader: Leader, candidates: Candidates, confidence: float) -> Doubt | None:
        config, found = self.config.verdict, candidates.matched.best_matches(_MATCHES)
        matches = MatchSet(found.source.cpu(), found.target.cpu(), found.weights.cpu(), found.signed)
        slides = leader.slides()
        if not (slides and leader.overlaps_widely and _is_exact(leader)):
            doubtful = confidence < _SURE or (candidates.matched.scales > 1 and not leader.overlaps_widely)
            if distortion := find_distortion(leader, matches, doubtful):
                return distortion
        if slides and (confidence >= config.success_confidence or leader.overlaps_widely):
            return Doubt(slides=self._in_target_frame(leader.weakest.exact_motion))
        if leader.conflicts():
            return Doubt(conflicts=confidence >= config.success_confidence)
        return None

    def _step_to(self, leader: Leader, rivals: Tensor) -> Motion:
        """From the leader to the nearest rival that is only shifted, or else to the first."""
        steps = rivals @ torch.linalg.inv(leader.fit.pose)
        turns = torch.from_numpy(Rotation.from_matrix(steps[:, :3, :3].numpy()).as_rotvec())
        shifted = turns.norm(dim=1) < 0.06
        row = steps[:, :3, 3].norm(dim=1).masked_fill(~shifted, torch.inf).argmin() if shifted.any() else 0
        shift = steps[row, :3, 3] * self.finish.scans[1].frame.voxel_size
        return Motion(shift.numpy(), turns=False) if shifted.any() else Motion(turns[row].numpy(), turns=True)

    def _in_target_frame(self, motion: Tensor) -> Motion:
        turns = bool(motion[:3].norm() * self.finish.scans[0].radius > 0.5)  # a motion moves the overlap by 1
        return Motion((motion[:3] if turns else motion[3:]).numpy(), turns)


def _for_chance_fits(leader: Leader, roomy_ratio: float) -> float:
    """Log odds against a small scan that lies only in part on a large one, which has many corners to offer it."""
    smaller, larger = sorted(scan.radius for scan in leader.finish.scans)
    shortfall = leader.config.wide_overlap / max(leader.agreement.share, 0.01)
    if larger <= roomy_ratio * smaller or shortfall <= 1:
        return 0.0
    return math.log((larger / smaller) ** 2 * shortfall**4)


def _is_exact(leader: Leader) -> bool:
    """Whether a wide overlap agrees to within the scans' own noise, and that noise is fine enough to mean something."""
    conflicts = 0.2 * (leader.agreement.share - 0.3)  # the wider the overlap, the more corners and hidden sides it has
    return _agrees_within(leader, _EXACT_TOLERANCE, conflicts)


def _is_fine(leader: Leader) -> bool:
    """The finer the tolerance, the more of a right pose's edges and far sides pass for conflicts."""
    return _agrees_within(leader, _FINE_TOLERANCE, _FINE_CONFLICTS)


def _agrees_within(leader: Leader, tolerance: float, conflicts: float) -> bool:
    agreement = leader.agreement
    if agreement.noise_factor > _EXACT_NOISE or agreement.tally().conflict_rate > conflicts:
        return False
    radius = min(scan.radius for scan in leader.finish.scans)
    return bool(agreement.tolerances(agreement.noise_factor).median() < tolerance * radius)
