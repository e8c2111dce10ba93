"""Landmarks, starting warps, and how far a result is to be trusted."""

import pickle

import numpy as np
import pytest
from helpers import bend, mean_gap, move, pose, sheet

from malca import WarpField
from malca.nonrigid import backends
from malca.nonrigid.surface_pair import Deformation


def test_the_warp_keeps_landmarks_even_where_it_would_differ(nonrigid, body):
    source, target, truth = body
    own, other = source[::1500], truth[::1500] + np.array([0.02, 0, 0])
    missing = np.full((1, 3), np.nan)
    result = nonrigid.register(source, target, landmarks=(np.r_[own, missing], np.r_[other, other[:1]]))
    np.testing.assert_allclose(result.warp(own), other, atol=1e-4)
    assert mean_gap(result.warp(source), truth) < 0.04


def test_bad_landmarks_are_refused(nonrigid, registrar, body):
    source, target, truth = body
    for landmarks, message in (
        (source[:5], "two arrays"),
        ((source[:5], truth[:4]), "equally long"),
        ((source[:5], 1000 * truth[:5]), "target's landmarks lie far"),
    ):
        with pytest.raises(ValueError, match=message):
            nonrigid.register(source, target, landmarks=landmarks)
    with pytest.raises(ValueError, match="needs a non-rigid model"):
        registrar.register(source, target, landmarks=(source[:5], truth[:5]))


def test_a_frame_starts_from_the_last_ones_warp(nonrigid, registrar):
    """A blank sheet has no features, so only the warp before can tell which corner is which."""
    source, other = (sheet(4000, seed) * (1, 1, 0) for seed in (0, 1))
    away = pose((0, 3, 0.5), (4, 0, 0))

    def frame(points, radius):
        return move(away, bend(points, radius))

    slopes = [(frame(source + step, 0.55) - frame(source, 0.55)) / 1e-4 for step in 1e-4 * np.eye(3)]
    last = WarpField(source, frame(source, 0.55), np.stack(slopes, -1))
    result = nonrigid.register(source, frame(other, 0.5), initial=last)
    assert mean_gap(result.warp(source), frame(source, 0.5)) < 0.03
    with pytest.raises(ValueError, match="needs a non-rigid model"):
        registrar.register(source, other, initial=last)


def test_the_verdict_is_on_the_warp_that_the_back_end_gave(nonrigid, body, body_result, monkeypatch):
    def astray(surfaces, matches):
        places, jacobians = backends.BACKENDS["graphscnet"](surfaces, matches)
        return Deformation(places + 12, jacobians)

    monkeypatch.setitem(backends.BACKENDS, "nicp", astray)
    result = nonrigid.register(*body[:2], backend="nicp")
    assert body_result.success
    assert not result.success
    assert "bare" in result.reason
    assert result.reliability(body[0]).mean() < 0.3


def test_reliability_is_a_chance_on_the_source_and_none_far_from_it(body, body_result):
    chances = pickle.loads(pickle.dumps(body_result)).reliability(np.r_[body[0], [[9, 9, 9], [np.nan] * 3]])
    assert 0.7 < chances[:-2].mean() <= chances[:-2].max() <= 1
    np.testing.assert_allclose(chances[-2:], [0, np.nan], atol=1e-9)
