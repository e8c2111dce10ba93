"""A scan in a large map: find the few places worth trying, and register the scan with the map about each."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigvalsh
from torch import Tensor

from malca.config import Config
from malca.geometry.motions import plane_jacobian
from malca.geometry.transforms import invert, transform
from malca.matching.hypotheses import distinct_poses
from malca.multiway.described import Described, describe, guess_poses
from malca.multiway.tiles import crop, tiles_for
from malca.ops.neighbors import NeighborIndex
from malca.outcome import report_unlike_sizes
from malca.result import Candidate, PointMatches, Registration
from malca.rigid.pipeline import RigidPipeline
from malca.rigid.search import Candidates, search_poses
from malca.scans.frame import Frame, pose_to_caller
from malca.scans.free_space import FreeSpace
from malca.scans.pair import ScanPair

_SEEDS, _POSES_PER_TILE, _APART = 48, 2, 8.0
_MARGIN = 4.0  # voxels about the placed scan
_ON_MAP = 1.0  # voxels
_LEAST_POINTS, _LEAST_SEEN = 100, 0.15  # the second is a share of the scan
_RIVAL_COVERAGE = 0.4  # over the best place's; under its rough pose, an exact copy has half and more
_BELIEVED, _PLAUSIBLE, _BEYOND_DOUBT, _ATTEMPTS = 0.1, 0.25, 0.999, 2


def holds_a_map(pair: ScanPair, config: Config) -> bool:
    """Whether one cloud is far larger, and dense enough at the other's resolution. One in another unit is not."""
    larger, ratio = max(pair.scans, key=lambda scan: scan.own_size), pair.size_ratio
    least, most = config.maps.size_ratios
    dense = len(larger.points) > config.maps.least_density * config.points * ratio**2
    return least < ratio < most and dense and not larger.mesh


def register_in_map(pipeline: RigidPipeline, pair: ScanPair, *, initial: Tensor | None = None) -> Registration:
    """Either cloud may be the map. Its tiles last as long as it does."""
    config, locator = pipeline.config, Locator(pipeline, pair)
    whole = pipeline.register(pair, initial=initial) if pair.size_ratio < config.maps.whole_ratio else None
    if whole and whole.success:
        return _unless_copied(whole, locator, initial, config)
    if initial is not None and (part := locator.part_at(initial)):
        near = _weigh([locator.in_map(pipeline.register(part.pair, initial=initial), part)], locator, config)
        if near.success:
            return near
    found = locator.register_everywhere()
    result = _weigh(found, locator, config) if found else None
    if result is None:
        return whole or report_unlike_sizes(pair, initial, config.verdict)
    if whole and not result.success and (confirmed := _confirmed(whole, found, locator)):
        return confirmed
    if whole is None or result.success or result.confidence > whole.confidence:
        return result
    # The search of the whole map takes copies for a symmetry.
    return result if sum(locator.chance(each) >= _PLAUSIBLE for each in found) > 1 else whole


def _confirmed(whole: Registration, found: list[Registration], locator: "Locator") -> Registration | None:
    """A scan may lie only in part on the map, if both searches choose one place and the closer look leaves no doubt."""
    believed = [each for each in found if each.confidence >= _PLAUSIBLE]
    if any(locator.distance(each.transform, whole.transform) > _APART for each in believed):
        return None
    return next((each for each in believed if each.success and each.confidence > _BEYOND_DOUBT), None)


def _unless_copied(whole: Registration, locator: "Locator", initial: Tensor | None, config: Config) -> Registration:
    """A search of the whole map is too coarse to meet every copy of the scan. ``initial`` may choose among them."""
    near = 2 * config.pose_search.same_pose
    if initial is not None and locator.distance(whole.transform, initial.numpy(force=True)) < near:
        return whole
    copies = [each for each in locator.register_everywhere(whole.transform) if locator.chance(each) >= _PLAUSIBLE]
    return _weigh([whole, *copies], locator, config) if copies else whole


def refine_in_map(pipeline: RigidPipeline, pair: ScanPair, initial: Tensor) -> Registration:
    """On the map about ``initial``, at the scan's resolution."""
    locator = Locator(pipeline, pair)
    if (part := locator.part_at(initial)) is None:
        return pipeline.refine(pair, initial)
    return locator.in_map(pipeline.refine(part.pair, initial), part)


class Part(NamedTuple):
    """The scan, with the map about one place in place of the whole."""

    pair: ScanPair
    rows: np.ndarray  # of the map's points
    pose: Tensor  # from the source to the target


class Locator:
    def __init__(self, pipeline: RigidPipeline, pair: ScanPair) -> None:
        self._pair, self._pipeline, self._config = pair, pipeline, pipeline.config.maps
        self._map_is_source = pair.source.own_size > pair.target.own_size
        self._scan, self._map = pair.scans[::-1] if self._map_is_source else pair.scans
        self._size = self._scan.pinned_size or self._map.pinned_size or self._scan.own_size
        self._first_scale = pipeline.config.pose_search.attempts[0].scale
        self._tiles = tiles_for(self._map, pair.encoder, self._first_scale * self._size)
        self._encoded = pair.encoder.encode(self._scan, self._tiles.voxel, "none")  # as the map is

    def register_everywhere(self, known: np.ndarray | None = None) -> list[Registration]:
        """At each place that a first attempt believes in, but a ``known`` one. With neither, at the likeliest."""
        pipeline, parts = self._pipeline, list(filter(None, map(self.part_at, self._worth_trying(known))))

        def search(part: Part, attempts: int) -> Candidates:
            config = pipeline.config.pose_search
            # The place is only this search's own guess, so it wins no tie.
            config = replace(config, attempts=config.attempts[:attempts], initial_prior=0.0)
            return search_poses(part.pair, pipeline.verifier, part.pose, config)

        def promise(found: Candidates) -> float:
            pose = found.matched.to_caller(found.poses[0]).numpy(force=True)
            return float(found.chances.sum()) * self.trust(pose)

        tried = [(promise(found := search(part, 1)), part, found) for part in parts]
        if not (believed := [entry for entry in tried if entry[0] > _BELIEVED]) and known is None:
            believed = sorted(tried, key=lambda entry: -entry[0])[:1]
        enough = pipeline.config.pose_search.attempts[0].enough
        return [
            self.in_map(
                pipeline.conclude(part.pair, found if found.chances[0] >= enough else search(part, _ATTEMPTS), None),
                part,
            )
            for _, part, found in believed
        ]

    def _worth_trying(self, known: np.ndarray | None) -> list[Tensor]:
        """The other places on which about as much of the scan lies as on the best."""
        places = [place for place in self.places() if known is None or self.distance(place.numpy(), known) > _APART]
        coverages = [self._coverage(place.numpy()) for place in places]
        least = _RIVAL_COVERAGE * max([*coverages, 0.0 if known is None else self._coverage(known)])
        return [place for place, coverage in zip(places, coverages, strict=True) if coverage >= least]

    def places(self) -> list[Tensor]:
        """Poses from the source to the target, which have about as many matches as the best one."""
        network, config, frame = self._pair.encoder.network, self._config, self._encoded.frame
        own, poses, supports = describe(network, self._encoded), [], []
        index = self._tiles.index(self._map, self._pair.encoder)
        for ends, vectors in index.most_alike(own.ends.cpu(), self._encoded.encoding.features.cpu(), config.tiles):
            center = torch.nn.functional.pad(ends[:, :3].mean(0), (0, 3))  # float32 is exact only near the origin
            tile = Described((ends - center).to(network.device), vectors.to(network.device))
            found, support = guess_poses(network, own, tile, False, _SEEDS, _POSES_PER_TILE)
            found[:, :3, 3] += center[:3].to(found)
            poses.append(found)
            supports.append(support)
        if not poses:
            return []
        every, support = torch.cat(poses), torch.cat(supports)
        rows = distinct_poses(every.double(), support, own.ends[:, :3].double(), config.places, _APART)
        rows = rows[support[rows] >= config.least_support * support.max()]
        places = pose_to_caller(every[rows], frame, Frame(self._map.center.to(frame.center), frame.voxel_size)).cpu()
        return list(invert(places) if self._map_is_source else places)

    def part_at(self, pose: Tensor) -> Part | None:
        """None if the map has nothing where ``pose`` puts the scan."""
        points = self._encoded.frame.to_caller(self._encoded.level.points).cpu()
        placed = transform(invert(pose) if self._map_is_source else pose, points)
        rows = self._tiles.rows_near(((placed - self._map.center) / self._tiles.voxel).numpy(), _MARGIN)
        if len(rows) < _LEAST_POINTS:
            return None
        part = replace(crop(self._map, rows), own_size=self._scan.own_size)
        source, target = (part, self._scan) if self._map_is_source else (self._scan, part)
        return Part(replace(self._pair, source=source, target=target, voxel_size=self._size), rows, pose)

    def in_map(self, result: Registration, part: Part) -> Registration:
        """With the rows of the whole map."""

        def renumbered(matches: PointMatches) -> PointMatches:
            if self._map_is_source:
                return replace(matches, source_rows=self._map.caller_rows(part.rows[matches.source_rows]))
            return replace(matches, target_rows=self._map.caller_rows(part.rows[matches.target_rows]))

        dropped = self._pair.source.dropped, self._pair.target.dropped
        matches, initial_matches = renumbered(result.matches), renumbered(result.initial_matches)
        return replace(result, dropped=dropped, matches=matches, initial_matches=initial_matches)

    def chance(self, result: Registration) -> float:
        return result.confidence * self.trust(result.transform)

    def trust(self, pose: np.ndarray) -> float:
        """From 0 to 1. Among so many places, one on which only a part of the scan lies is no evidence."""
        return min(1.0, self._coverage(pose) / self._config.least_coverage) ** 4

    def _coverage(self, pose: np.ndarray) -> float:
        """The share of the scan that lies on the map, counting what holds the motion that is worst served.

        Plain overlap would not do: a floor fits anywhere. What the map's one sensor could not see is left out.
        """
        level, voxel = self._encoded.level, self._tiles.voxel
        points, normals = level.points.cpu(), level.normals.cpu()
        placed = transform(
            torch.tensor(np.linalg.inv(pose) if self._map_is_source else pose),
            self._encoded.frame.to_caller(level.points).cpu(),
        )
        rows = self._tiles.rows_near(((placed - self._map.center) / voxel).numpy(), _MARGIN)
        if not len(rows):
            return 0.0
        near = NeighborIndex((self._map.points[torch.from_numpy(rows)] - placed[0]) / voxel)
        on_map = near.query((placed - placed[0]) / voxel, 1, _ON_MAP)[1][:, 0] >= 0
        jacobian = plane_jacobian(points, normals).numpy()
        if on_map.float().mean() > _LEAST_SEEN and self._sensor is not None:
            view = FreeSpace(near.points, ((self._sensor - placed[0]) / voxel).float())
            jacobian *= (on_map | ~view.classify(((placed - placed[0]) / voxel).float()[None])[1][0])[:, None].numpy()
        slack = 1e-6 * np.diag(np.square(jacobian).sum(0) + 1)  # a motion that nothing holds is the verdict's to refuse
        covered = jacobian[on_map.numpy()]
        return float(eigvalsh(covered.T @ covered + slack, jacobian.T @ jacobian + slack)[0])

    @cached_property
    def _sensor(self) -> Tensor | None:
        """Its place, if the map is a single view."""
        whole = self._pair.encoder.encode(self._map, self._first_scale * self._map.own_size, "origin")
        return None if whole.viewpoint is None else whole.frame.to_caller(whole.viewpoint).cpu()

    def distance(self, one: np.ndarray, other: np.ndarray) -> float:
        """How far apart two poses from the source to the target put the scan, in voxels."""
        gap = np.linalg.inv(one) - np.linalg.inv(other) if self._map_is_source else one - other
        points = self._encoded.frame.to_caller(self._encoded.level.points).numpy(force=True)
        return float(np.sqrt(np.square(points @ gap[:3, :3].T + gap[:3, 3]).sum(1).mean())) / self._tiles.voxel


def _weigh(results: list[Registration], locator: Locator, config: Config) -> Registration:
    """The places compete with each other."""
    distinct: list[tuple[Registration, float]] = []
    trusted = [(each, locator.chance(each)) for each in results]
    for result, chance in sorted(trusted, key=lambda entry: -entry[1]):
        if all(
            locator.distance(result.transform, other.transform) > config.pose_search.same_pose for other, _ in distinct
        ):
            distinct.append((result, chance))
    best, enough = distinct[0][0], config.verdict.success_confidence
    # Beyond a point, the verifier prefers one good fit to another by chance.
    odds = [chance / (1 - chance) + 1e-9 for chance in (min(chance, enough) for _, chance in distinct)]
    confidence, *chances = (distinct[0][1] * own / sum(odds) for own in odds)
    rivals = [Candidate(result.transform, chance) for (result, _), chance in zip(distinct[1:], chances, strict=True)]
    candidates = sorted([*rivals, *best.candidates[1:]], key=lambda each: -each.confidence)
    success, reason = best.success and confidence >= enough, best.reason
    if (copies := sum(chance >= _PLAUSIBLE for _, chance in distinct)) > 1 and not success:
        reason = f"the map has several copies of the scan: {copies} places fit about as well; give an initial pose"
    elif not success and (best.success or locator.trust(best.transform) < 1):
        reason = "no place in the larger cloud fits the whole of the smaller: it may lie outside, or have other units"
    return replace(
        best,
        success=success,
        confidence=confidence,
        reason=reason,
        rival_confidence=min(1 - confidence, best.rival_confidence + sum(chances)),
        candidates=(Candidate(best.transform, confidence), *candidates),
    )
