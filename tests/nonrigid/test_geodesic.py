"""The transport between whole shapes, on made-up features that mislead it in known ways."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from malca import PointCloud
from malca.nonrigid.geodesic import GeodesicMatcher
from malca.nonrigid.surface_pair import SurfacePair
from malca.simulation.bodies import make_body


@pytest.fixture(scope="module")
def errors_with(nonrigid):
    (frames, faces), _ = make_body(np.random.default_rng(0), 2, "biped")
    pair = nonrigid.pair(*(PointCloud(vertices, faces=faces) for vertices in frames), 0.03)
    matched = pair.match(1.0, "best")
    surfaces, waves = SurfacePair.of(pair, matched), np.random.default_rng(0).normal(0, 6, (3, 64))

    def rows(side, points):
        return KDTree(frames[side]).query(matched.scans[side].frame.to_caller(points))[1]

    def make(confuse):
        """The features tell a point's place in the first frame, after ``confuse(side, places)``."""
        phases = (confuse(side, frames[0][rows(side, matched.points[side][0])]) @ waves for side in (0, 1))
        vectors = [torch.tensor(np.c_[np.sin(each), np.cos(each)] * 0.3).float() for each in phases]
        matcher = GeodesicMatcher(replace(matched, vectors=vectors), surfaces)

        def error(plan):
            source, target, _ = matcher.warp(plan)[0]
            return np.linalg.norm(frames[1][rows(0, source)] - frames[1][rows(1, target)], axis=1).mean()

        return matcher, error

    return make


def test_left_is_told_from_right_though_the_features_cannot(errors_with):
    matcher, error = errors_with(lambda _, places: np.c_[places[:, :1], np.abs(places[:, 1:2]), places[:, 2:]])
    assert error(matcher.plans(1)[0]) < 0.06


def test_a_second_start_turns_a_body_the_right_way_round(errors_with):
    matcher, error = errors_with(lambda side, places: places * (0.15 - 0.3 * side, 0.15 - 0.3 * side, 1))
    assert error(matcher.plans(1)[0]) > 0.2
    assert error(matcher.plans(3)[0]) < 0.08
