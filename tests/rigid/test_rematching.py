from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import misplacement, move, pose

from malca import LocalRematcher
from malca.geometry.pyramid import build_pyramid
from malca.geometry.transforms import transform
from malca.model.network import Encoding
from malca.rigid.rematching import pull_in, rematch_inliers
from malca.scans.encoded import EncodedScan
from malca.scans.frame import Frame
from malca.scans.matched import MatchedPair

SLID = torch.tensor(pose(shift=(1.6, 0, 0)), dtype=torch.float32)


@pytest.fixture
def wall(registrar):
    """Two samples of one plane, in one frame. The surface says nothing of a slide; the features are its texture."""
    generator, scans, vectors = torch.Generator().manual_seed(0), [], []
    waves = torch.randn(3, 48, generator=generator) / 4
    for _ in range(2):
        points = torch.rand(12_000, 3, generator=generator) * torch.tensor([50, 50, 0.6]) - torch.tensor([25, 25, 0])
        pyramid, frame = build_pyramid(points, (12, 16)), Frame(torch.zeros(3, dtype=torch.float64), 1.0)
        scans.append(EncodedScan(frame, points, Encoding(pyramid, None, None), pyramid[1], None, False, None))
        phases = pyramid[1].points @ waves
        vectors.append(torch.cat([phases.sin(), phases.cos()], 1) / 2)
    return MatchedPair(registrar.network, *scans, vectors, [torch.zeros(len(each)) for each in vectors])


def test_matches_follow_the_features_and_not_the_nearest_points_under_the_pose(wall, registrar):
    matches = rematch_inliers(wall, registrar.rematcher, SLID, 1.0)
    assert len(matches.source) > 2 * len(wall.source.level.points)
    assert (matches.target - matches.source).mean(0).norm() < 0.4


def test_unrelated_features_grow_nothing(wall, registrar):
    unrelated = replace(wall, vectors=[wall.vectors[0], torch.zeros_like(wall.vectors[1])])
    assert len(rematch_inliers(unrelated, registrar.rematcher, torch.eye(4), 1.0).source) < 100


def test_a_pose_that_slid_is_pulled_in(wall):
    far = torch.tensor(pose((0, 0, 0.03), (3, 0, 0)), dtype=torch.float32)
    assert misplacement(pull_in(wall, far), torch.eye(4), wall.source.points) < 0.3


def test_a_pose_with_no_overlap_keeps_its_place_and_has_no_matches(wall, registrar):
    apart = torch.tensor(pose(shift=(0, 0, 500)), dtype=torch.float32)
    torch.testing.assert_close(pull_in(wall, apart), apart)
    assert not len(rematch_inliers(wall, registrar.rematcher, apart, 1.0).source)


def test_rematching_triples_the_right_matches_of_a_room(registrar, room):
    matched = registrar.pair(*room[:2]).match(1.6, "origin")
    truth, size = matched.to_working(torch.from_numpy(room[2])), matched.voxel_size

    def right(rematcher):
        with torch.no_grad():
            source, target, _ = rematch_inliers(matched, rematcher, truth, size / 1.6)
        return (transform(truth, source) - target).norm(dim=1) * size < 0.1

    grown, given = right(registrar.rematcher), right(LocalRematcher(neighbors=()))
    assert grown.sum() > 3 * given.sum() > 0
    assert grown.float().mean() > 0.9


def test_descriptions_name_the_callers_rows_and_find_their_partners(registrar, room):
    source = np.insert(room[0], [0, 500], np.nan, axis=0)
    own = registrar.describe(source)
    other = registrar.describe(room[1], voxel_size=own.voxel_size)
    np.testing.assert_array_equal(own.points, source[own.rows])
    np.testing.assert_allclose(np.linalg.norm(own.features, axis=1), 1, atol=1e-5)
    partners = (own.features @ other.features.T).argmax(1)
    errors = np.linalg.norm(move(room[2], own.points) - other.points[partners], axis=1)
    assert (errors < 3 * own.voxel_size).mean() > 0.1
