"""Which of two poses the real points favour: 1 for the rival, -1 for the leader, and 0 if they cannot tell.

Sensors far apart see opposite sides of things, which pass for conflicts. So a wrong pose that puts both sensors in one
place, as a repeat's step can, looks cleaner than the right one. A win must stand without such conflicts.
"""

import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.transforms import transform
from malca.rigid.verdict.agreement import Agreement, Tally, compare
from malca.rigid.verdict.leader import Leader
from malca.scans.sensors import Sensors

_FEWER, _AS_MANY = 0.6, 0.8  # ratios of agreeing probes: below which a pose has lost, and from which it may win
_FEWER_AFTER_A_STEP, _STEP_MARGIN = 0.5, 2.0  # the first for a shift; margins more for each radius that it is long
_LONG_STEP, _THIN = 0.3, 0.5  # radii; voxels
_MOST_HIDDEN = 0.3  # the rate of conflicts that hidden sides can cause


def standing_of(rival: Tensor, leader: Leader) -> int:
    if leader.facing and (standing := _on_facing_surfaces(rival, leader)):
        return standing
    standing = _on_all_surfaces(rival, leader)
    return 0 if standing and facing_leaning(rival, leader) == -standing else standing


def facing_leaning(rival: Tensor, leader: Leader) -> int:
    """The standing on the surfaces that face a weak motion, with no allowance for hidden sides.

    The other surfaces must not overturn it. After a long slide they lay sparse points on dense ones, and look clean.
    """
    if not leader.facing:
        return 0
    factor = leader.agreement.noise_factor
    return by_conflicts(leader.facing_agreement.tally(factor), leader.test_facing(rival).tally(factor), leader.config)


def by_conflicts(own: Tally, other: Tally, config: VerdictConfig) -> int:
    """The ``other``'s standing. More overlap is no argument: a repeating scene overlaps most at a wrong step."""
    ratio, margin = config.conflict_ratio, config.conflict_margin
    if other.agreeing < _FEWER * own.agreeing or other.conflict_rate > ratio * own.conflict_rate + margin:
        return -1
    return int(other.agreeing > _AS_MANY * own.agreeing and own.conflict_rate > ratio * other.conflict_rate + margin)


def _on_all_surfaces(rival: Tensor, leader: Leader) -> int:
    own, other, config = leader.agreement, leader.test(rival), leader.config
    standing, factor = by_conflicts(*compare(own, other), config), min(own.noise_factor, other.noise_factor)
    winner, loser = (other, own) if standing > 0 else (own, other)
    (won, lost), is_shift = compare(winner, loser), bool(leader.is_shift(rival))
    fewest = (_FEWER_AFTER_A_STEP if is_shift else _FEWER) * won.agreeing
    if not standing or lost.conflict_rate > _MOST_HIDDEN or lost.agreeing < fewest:
        return standing
    if not (sensors := leader.finish.find_sensors()):
        centres = torch.zeros(3), torch.zeros(3)  # a half turn with a step can put both sensors in one place too
        return 0 if is_shift or _further_apart(loser, winner, centres) > _LONG_STEP else standing
    if (further := _further_apart(loser, winner, sensors)) > 0:
        won, lost = (each.tally_in_view(factor, sensors) for each in (winner, loser))
    elif not leader.facing:
        return standing
    # After a long step each scan is sparse where the other is dense. It misses thin things, and bare walls look clean.
    margin = config.conflict_margin * (1 + _STEP_MARGIN * (is_shift * further if further > 0 else -further))
    return standing * (lost.conflict_rate > config.conflict_ratio * won.conflict_rate + margin)


def _on_facing_surfaces(rival: Tensor, leader: Leader) -> int:
    factor = leader.agreement.noise_factor

    def with_free_space(test: Agreement, tally: Tally) -> Tally:
        """A thing that is put where the other scan has none touches nothing."""
        return Tally(tally.agreeing, tally.conflicting + test.seen_through(factor))

    tests = [leader.facing_agreement, leader.test_facing(rival)]
    own, other = (with_free_space(test, test.tally(factor)) for test in tests)
    standing = _outdoes(other, own) - _outdoes(own, other)
    loser, winner = tests if standing > 0 else tests[::-1]
    sensors = leader.finish.find_sensors() if standing else None
    if not sensors or (further := _further_apart(loser, winner, sensors)) <= 0:
        return standing
    step = further * bool(leader.is_shift(rival))
    near_winner, near_loser = (int((test.contacts.distances < _THIN).sum()) for test in (winner, loser))
    if step > _LONG_STEP and near_loser > _FEWER * near_winner:  # sensors that far apart share no face of a post
        return 0
    won, lost = winner.tally_in_view(factor, sensors), loser.tally_in_view(factor, sensors)
    lost = lost._replace(agreeing=lost.agreeing + loser.tally(factor).conflicting - lost.conflicting)
    return standing * _outdoes(with_free_space(winner, won), with_free_space(loser, lost), step)


def _outdoes(one: Tally, other: Tally, step: float = 0.0) -> bool:
    """On surfaces that face a weak motion: by far more agreeing, or as many with far fewer conflicts."""
    if one.agreeing > 3 * other.agreeing + 10:
        return True
    cleaner = other.conflict_rate > 2 * one.conflict_rate + 0.15 * (1 + step)
    return one.agreeing > max(10, 0.7 * other.agreeing) and cleaner


def _further_apart(one: Agreement, other: Agreement, sensors: Sensors) -> float:
    """How much further apart the first pose puts the sensors, in radii of the target."""
    own, others = ((transform(test.pose.float(), sensors[0][None]) - sensors[1]).norm() for test in (one, other))
    return float(own - others) / one.contacts.scans[1].radius
