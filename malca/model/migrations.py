"""From each older format of ``config.json`` to the next. What a format meant never changes, so nothing is imported."""

from collections.abc import Callable
from typing import Any

# Format 1 knew the small networks' inputs by their position only.
_ONE_WAY_1 = """contacts alike distinctive violations mean_height mean_cosine mean_expected_overlap mean_likeness
    mean_alike crossing_rate opposed_rate unlike_rate off_surface_rate violation_rate hidden_rate
    expected_overlap_covered overlap least_stiffness second_stiffness has_viewpoint viewpoint_is_exact"""
_SUPPORT_1 = "inliers weighted_inliers close_inliers"
_VIEWPOINT_1 = """hidden hidden_by_neighbors gaps outline filled half_angle mean_cosine grazing concavity
    concavity_by_range range nearest range_spread cosine_by_range"""
_WARP_1 = """matched_share mean_match_chance source_overlap target_overlap mean_gap mean_likeness unlike_share
    expected_source_gap expected_target_gap mean_distance_to_match unmatched_share mean_strain max_strain
    violation_rate has_viewpoint"""
_FILTER_1 = """source_log_share target_log_share source_overlap target_overlap feature_cosine rematched guide_spread
    guide_distance guide_normal_cosine normal_cosine signed_normal_cosine has_facing local_residual"""


def _name_the_inputs(stored: dict[str, Any]) -> dict[str, Any]:
    inputs = {"viewpoint_finder.scorer": _VIEWPOINT_1.split()}
    if stored["config"].get("rigid", True):
        both_ways = [f"{end}_{name}" for end in ("min", "max") for name in _ONE_WAY_1.split()]
        inputs["verifier"] = both_ways + _SUPPORT_1.split()
    else:
        inputs |= {"verifier": _WARP_1.split(), "match_filter": _FILTER_1.split()}
    return stored | {"inputs": inputs}


MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _name_the_inputs}
