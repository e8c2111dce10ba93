"""Registering a source of unknown scale: a factor is found, the rescaled pair is registered, and it is undone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import pdist

from malca.config import Config
from malca.matching.distortions import distorted_poses, fitted_scale
from malca.result import Candidate, PointMatches, Registration
from malca.scans.pair import ScanPair, pair_voxel_size
from malca.scans.prepared import PreparedScan
from malca.warp_field import WarpField

_MATCHES, _SEARCHED_POINTS = 700, 200_000
_WITHIN_A_RUNG = [(1.07**k,) * 3 for k in range(-2, 3)]
_SAME_FACTOR, _WORTH_REDOING = 0.08, 0.015  # differences of the logs


def register_scaled(
    register: Callable[..., Registration], pair: ScanPair, options: dict[str, Any], config: Config, search: bool = True
) -> Registration:
    """The first success among the likely factors, or else the most confident result. An ``initial`` gives the first."""
    results: list[Registration] = []

    def attempt(factor: float) -> Registration:
        results.append(
            _undo(register(_rescaled(pair, factor), **_rescaled_options(options, factor)), factor, pair.source)
        )
        return results[-1]

    given = [_factor_of(options["initial"])] if "initial" in options else []
    for factor in islice(chain(given, _likely_factors(pair, config)), config.scale.tries if search else 1):
        result = attempt(factor)
        # The features, and a warp, do better at the factor that the result itself suggests.
        better = _stretch(result.matches, result.scale) if result.warp_field else result.scale
        redo = (result.warp_field or not result.success) and _WORTH_REDOING < abs(math.log(better / factor)) < 0.3
        if redo and attempt(better).success:
            return results[-1]
        if any(each.success for each in results):
            break
    return max(results, key=lambda result: result.confidence)


def _likely_factors(pair: ScanPair, config: Config) -> Iterator[float]:
    """Up and down a ladder from the ratio of the clouds' areas. Features bear the error that is left on a rung."""
    by_area, attempt = pair.target.own_size / pair.source.own_size, config.pose_search.attempts[0]
    found, tried = [], []
    if pair.source.outside and pair.target.outside:  # whole shapes have the same area
        tried.append(by_area)
        yield by_area
    for rung in config.scale.rungs:
        matched = _rescaled(pair, by_area * rung, _SEARCHED_POINTS).match(attempt.scale, attempt.viewpoints)
        matches = matched.best_matches(_MATCHES)
        poses, supports = distorted_poses(matches, _WITHIN_A_RUNG)
        factor = by_area * rung * fitted_scale(matches, poses[supports.argmax()])
        found.append((float(supports.max() / matches.weights.sum()), factor))
        if found[-1][0] > config.scale.enough_support and _is_new(factor, tried):
            tried.append(factor)
            yield factor
    for _, factor in sorted(found, reverse=True):
        if _is_new(factor, tried):
            tried.append(factor)
            yield factor


def _stretch(matches: PointMatches, fallback: float) -> float:
    """The median ratio of the distances between matches that are near enough for a body to keep them."""
    own, other = (pdist(points[:: len(points) // 400 + 1]) for points in (matches.source_points, matches.target_points))
    near = (own > np.quantile(own, 0.05)) & (own < np.quantile(own, 0.3)) & (other > 0) if len(own) > 100 else []
    return float(np.median(other[near] / own[near])) if np.any(near) else fallback


def _is_new(factor: float, tried: list[float]) -> bool:
    return all(abs(math.log(factor / other)) > _SAME_FACTOR for other in tried)


def _factor_of(initial: torch.Tensor | WarpField) -> float:
    linear = initial.jacobians if isinstance(initial, WarpField) else initial[:3, :3].numpy()
    return float(np.cbrt(np.median(np.linalg.det(linear))))


def _rescaled(pair: ScanPair, factor: float, most_points: int | None = None) -> ScanPair:
    source = pair.source.scaled(factor, most_points)
    return replace(pair, source=source, voxel_size=pair_voxel_size(source, pair.target), fits_scale=True)


def _rescaled_options(options: dict[str, Any], factor: float) -> dict[str, Any]:
    options = dict(options)
    if isinstance(initial := options.get("initial"), WarpField):
        options["initial"] = _field_after(initial, 1 / factor)
    elif initial is not None:
        options["initial"] = torch.cat([initial[:, :3] / _factor_of(initial), initial[:, 3:]], 1)
    if "landmarks" in options:
        own, other = options["landmarks"]
        options["landmarks"] = own * factor, other
    return options


def _field_after(field: WarpField, factor: float) -> WarpField:
    """The field that multiplies its points by ``factor`` first."""
    return WarpField(field.points / factor, field.places, field.jacobians * factor)


def _undo(result: Registration, factor: float, source: PreparedScan) -> Registration:
    """The result for the source as the caller gave it."""
    scaling, shifts = np.diag([factor] * 3 + [1.0]), np.repeat([1, factor], 3)

    def matches(found: PointMatches) -> PointMatches:
        return replace(
            found, source_points=found.source_points / factor if source.mesh else source.at_rows(found.source_rows)
        )

    return replace(
        result,
        transform=result.transform @ scaling,
        scale=factor * float(np.cbrt(np.linalg.det(result.transform))),
        candidates=tuple(Candidate(each.transform @ scaling, each.confidence) for each in result.candidates),
        information=result.information * np.outer(shifts, shifts),
        matches=matches(result.matches),
        initial_matches=matches(result.initial_matches),
        previews=(result.previews[0] / factor, result.previews[1]),
        samples=(result.samples[0] / factor, result.samples[1]),
        warp_field=result.warp_field and _field_after(result.warp_field, factor),
        _reliability=result._reliability and partial(_at_scale, result._reliability, factor),
    )


def _at_scale(function: Callable[[np.ndarray], np.ndarray], factor: float, points: np.ndarray) -> np.ndarray:
    return function(points * factor)
