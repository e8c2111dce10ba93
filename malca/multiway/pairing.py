"""Which pairs to search next. Each scan gets a fixed number of tries, and a group that stays apart a few more."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from scipy.spatial.distance import cdist

from malca.multiway.hunches import match_groups
from malca.multiway.joining import Joiner
from malca.multiway.layout import Layout
from malca.multiway.proposals import Proposal, Request
from malca.multiway.votes import likeness
from malca.multiway.workers import Workers

# A likeness needs no search if the poses give the pair this overlap, through too few links to have drifted.
_EXPLAINED, _NEAR_HOPS = 0.2, 4
_PROMISING = 0.15  # the overlap at which a search can be expected to bear a pose out
_WEIGHED, _HYPOTHESES, _OPINIONS = 5, 2, 3  # of a group in each round: tested, followed up, and pairs asked about each
_PLAUSIBLE = 0.25
_NEARNESS = 0.2  # a scan gives its best partner about a tenth of its votes
_MATCHED_SCANS, _SIZE_BONUS = 30, 0.005


class Planner:
    """``affinity`` ``(S, S)`` ranks the pairs, and is minus infinity for those not worth a try."""

    def __init__(self, joiner: Joiner, affinity: np.ndarray, initial: np.ndarray | None, workers: Workers) -> None:
        self._joiner, self._layout, self._config = joiner, joiner.layout, joiner.config
        self._affinity, self._initial, self._workers = affinity, initial, workers
        self._matched: dict[tuple[tuple[int, ...], tuple[int, ...]], list[Proposal]] = {}
        self._thorough: set[tuple[int, int]] = set()
        self._rounds: Counter[tuple[int, bool]] = Counter()  # by a group's first scan, and whether they were thorough

    def renew(self) -> None:
        """Give the groups that are still apart their rounds again."""
        self._rounds.clear()

    def next_round(self) -> list[Request]:
        """The cheapest kind of search that is left; nothing when the search is over."""
        cheap = [self._for_groups_apart(False) for _ in range(self._config.rounds)]
        for requests in (self._partners(), *cheap, self._for_groups_apart(True)):
            if unique := {(each.source, each.target): each for each in reversed(list(requests))}:
                self._thorough |= {ends for ends, each in unique.items() if each.thorough}
                return [unique[ends] for ends in sorted(unique)]
        return []

    def _partners(self) -> Iterator[Request]:
        """For each scan, its most alike partner that is neither tried nor explained. These also close loops."""
        layout = self._layout
        hops = layout.hops(np.arange(len(layout.groups)), layout.agreeing(self._joiner.proposals), _NEAR_HOPS)
        for scan, row in enumerate(self._affinity):
            for other in np.argsort(-row, kind="stable")[: self._config.partners].tolist():
                if self._is_open(scan, other, False) and not (
                    np.isfinite(hops[scan, other]) and layout.overlap(scan, other) > _EXPLAINED
                ):
                    joined = layout.groups[scan] == layout.groups[other]
                    yield self._request(scan, other, False, layout.relative(scan, other) if joined else None)
                    break

    def _for_groups_apart(self, thorough: bool) -> Iterator[Request]:
        """Second opinions on what is proposed so far and on hunches; then the most alike pairs."""
        config, groups = self._config, self._layout.groups
        starts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
        # Two large groups may meet in a doorway alone, and much is lost if they stay apart.
        allowed = np.sqrt(sizes) if thorough else np.full(len(sizes), config.rounds)
        left = allowed > [self._rounds[first, thorough] for first in starts.tolist()]
        firsts = starts[left & (np.arange(len(sizes)) != sizes.argmax())].tolist()
        hunches = self._hunches([first for first in firsts if self._rounds[first, False]])
        hypotheses = self._joiner.open_hypotheses() if firsts else []
        for first in firsts:
            self._rounds[first, thorough] += 1
            inside = self._layout.group_of(first)
            own = [each.anchor for each in hypotheses if inside[list(each.anchor.ends)].any()][:_WEIGHED]
            own = [anchor for anchor in own if self._joiner.plausibility(anchor) > _PLAUSIBLE][:_HYPOTHESES]
            opinions = [self._second_opinions(anchor, thorough) for anchor in own + hunches.get(first, [])]
            if thorough:
                yield from islice(chain(*opinions), config.thorough_pairs)
                yield from islice(self._most_alike(inside, True), config.thorough_pairs)
            else:
                yield from chain(*opinions, islice(self._most_alike(inside, False), config.further_pairs))

    def _hunches(self, firsts: list[int]) -> dict[int, list[Proposal]]:
        """For the groups of these scans, the most plausible ways to fit the whole into the most alike other group."""
        layout, new = self._layout, {}
        for first in firsts:
            inside = layout.group_of(first)
            alike = np.where(inside, -np.inf, self._affinity[inside].max(0))
            # A large group is the likelier home.
            other = layout.group_of(
                int(np.argmax(alike + _SIZE_BONUS * np.log(np.bincount(layout.groups)[layout.groups])))
            )
            if np.isfinite(alike[other].max()) and inside.sum() + other.sum() > 2:
                new[first] = self._most_alike_scans(inside, other), self._most_alike_scans(other, inside)
        asked = sorted(set(new.values()) - self._matched.keys())
        tasks = [tuple([(layout.stations[k], layout.poses[k]) for k in side] for side in sides) for sides in asked]
        for sides, motions in zip(asked, self._workers.map(match_groups, tasks, "matching groups"), strict=True):
            proposals = [self._as_proposal(motion, *sides) for motion in motions]
            ranked = sorted(
                ((self._joiner.plausibility(each), each) for each in proposals), key=lambda entry: -entry[0]
            )
            self._matched[sides] = [each for plausibility, each in ranked[:_HYPOTHESES] if plausibility > _PLAUSIBLE]
        return {first: self._matched[sides] for first, sides in new.items()}

    def _most_alike_scans(self, own: np.ndarray, other: np.ndarray) -> tuple[int, ...]:
        order = np.argsort(-self._affinity[np.ix_(own, other)].max(1), kind="stable")
        return tuple(sorted(np.flatnonzero(own)[order[:_MATCHED_SCANS]].tolist()))

    def _as_proposal(self, motion: np.ndarray, sources: tuple[int, ...], targets: tuple[int, ...]) -> Proposal:
        """Between the two scans that it brings closest."""
        poses = self._layout.poses
        gaps = cdist((motion @ poses[list(sources)])[:, :3, 3], poses[list(targets), :3, 3])
        source, target = sources[gaps.argmin() // len(targets)], targets[gaps.argmin() % len(targets)]
        return Proposal(source, target, np.linalg.solve(poses[target], motion @ poses[source]), 0.0)

    def _second_opinions(self, anchor: Proposal, thorough: bool) -> Iterator[Request]:
        """The pairs that would overlap the most if ``anchor`` were right."""
        pairs = self._joiner.meeting_pairs(anchor, *map(self._layout.group_of, anchor.ends))
        overlaps = {
            ends: self._layout.meetings.measure(*ends, pose).overlap + (set(ends) == set(anchor.ends))
            for ends, pose in pairs.items()
            if self._is_open(*ends, thorough)
        }
        for ends in sorted(overlaps, key=lambda ends: -overlaps[ends])[: _OPINIONS - thorough]:
            if overlaps[ends] > _PROMISING:
                yield self._request(*ends, thorough, pairs[ends])

    def _most_alike(self, inside: np.ndarray, thorough: bool) -> Iterator[Request]:
        scans, others = np.flatnonzero(inside), np.flatnonzero(~inside)
        for place in np.argsort(-self._affinity[np.ix_(scans, others)], axis=None, kind="stable"):
            if self._is_open(
                scan := int(scans[place // len(others)]), other := int(others[place % len(others)]), thorough
            ):
                yield self._request(scan, other, thorough)

    def _is_open(self, scan: int, other: int, thorough: bool) -> bool:
        done = self._thorough if thorough else self._joiner.searched
        return (min(scan, other), max(scan, other)) not in done and bool(np.isfinite(self._affinity[scan, other]))

    def _request(self, scan: int, other: int, thorough: bool, guess: np.ndarray | None = None) -> Request:
        if scan > other:
            scan, other, guess = other, scan, None if guess is None else np.linalg.inv(guess)
        if self._initial is not None:
            guess = np.linalg.solve(self._initial[other], self._initial[scan])
        joining = bool(self._layout.groups[scan] != self._layout.groups[other])
        return Request(scan, other, thorough, guess, self._initial is not None, joining)


def affinity_of(layout: Layout, initial: np.ndarray | None, unlike: float) -> np.ndarray:
    """By the encodings, and by how near ``initial`` puts the scans. Sizes ``unlike`` times apart rule a pair out."""
    affinity = likeness([station.encoded.encoding.features for station in layout.stations]).double().numpy(force=True)
    if initial is not None:
        gaps = cdist(initial[:, :3, 3], initial[:, :3, 3]) / (layout.radii[:, None] + layout.radii)
        affinity -= _NEARNESS * np.log1p(gaps)
    sizes = np.log([station.scan.own_size for station in layout.stations])
    affinity[np.abs(sizes[:, None] - sizes) > np.log(unlike)] = -np.inf
    np.fill_diagonal(affinity, -np.inf)
    return affinity
