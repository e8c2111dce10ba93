import numpy as np
import pytest
import torch
from helpers import misplacement, pose

from malca.geometry.surface import Surface
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.matching.distortions import distorted_poses
from malca.matching.hypotheses import MatchSet, distinct_poses, pose_distances, propose_poses
from malca.ops.neighbors import NeighborIndex
from malca.rigid.evidence import evidence_by_scale
from malca.rigid.refinement import refine_poses
from malca.scans.free_space import FreeSpace
from malca.scans.matched import fuse_scales
from malca.scans.pair import ScanPair

TRUTH = torch.tensor(pose((0.4, 1, -2), (5, -3, 8)), dtype=torch.float32)


def match_set(count, share):
    source, target = torch.rand(count, 3) * 60 - 30, torch.rand(count, 3) * 60 - 30
    right = torch.rand(count) < share
    target[right] = transform(TRUTH, source[right]) + 0.3 * torch.randn(int(right.sum()), 3)
    return MatchSet(*(torch.nn.functional.pad(x, (0, 3)) for x in (source, target)), torch.ones(count), False)


@pytest.mark.parametrize("share", [0, 0.02, 0.95])
def test_the_number_of_hypotheses_is_fixed_whatever_the_inlier_ratio(share):
    matches = match_set(5000, share)
    poses, support = propose_poses(matches, 300)
    assert poses.shape == (300, 4, 4)
    assert poses.isfinite().all()
    assert (misplacement(poses[support.argmax()], TRUTH, matches.source[:, :3]) < 0.3) == (share > 0)


def test_the_support_of_a_proposed_pose_is_the_weight_of_its_inliers():
    plain = match_set(500, 0.2)
    matches = MatchSet(plain.source, plain.target, torch.rand(500) + 0.5, False)
    poses, support = propose_poses(matches, 100)
    torch.testing.assert_close(support, matches.inliers(poses) @ matches.weights, atol=0.02, rtol=1e-3)
    torch.testing.assert_close(torch.linalg.det(poses), torch.ones(100))


def test_the_true_stretch_has_the_most_support_and_its_pose_includes_it():
    plain, stretches = match_set(600, 0.3), [(1, 1, 1), (0.8, 0.8, 0.8), (-1, 1, 1)]
    for row, stretch in enumerate(stretches):
        source = plain.source / torch.tensor([*stretch, 1, 1, 1])
        poses, supports = distorted_poses(MatchSet(source, plain.target, plain.weights, False), stretches)
        assert supports.argmax() == row
        assert misplacement(poses[row], TRUTH * torch.tensor([*stretch, 1]), source[:, :3]) < 0.3


def test_with_a_vertical_a_few_upright_matches_beat_many_tilted_ones():
    source = torch.nn.functional.pad(torch.rand(400, 3) * 60 - 30, (0, 3))
    target, up = source.clone(), (torch.tensor([0.0, 0, 1]), TRUTH[:3, 2])
    target[::10, :3] = transform(TRUTH, source[::10, :3])
    matches = MatchSet(source, target, torch.ones(400), False)
    for given, expected in ((matches, torch.eye(4)), (matches.upright(up), TRUTH)):
        poses, support = propose_poses(given, 200)
        assert misplacement(poses[support.argmax()], expected, source[:, :3]) < 0.1


def test_a_vertical_that_is_two_degrees_off_does_not_tilt_the_pose(registrar, room):
    own = np.array([0.0, 0, 1])
    other = room[2][:3, :3] @ pose((np.radians(2), 0, 0))[:3, :3] @ own
    result = registrar.register(*room[:2], up=[own, other])
    assert result.success
    assert misplacement(result.transform, room[2], room[0]) < 0.02
    upside_down = registrar.register(*room[:2], up=[own, -other])
    assert upside_down.transform[:3, :3] @ own @ -other > 0.98


def test_inliers_and_pose_distances_equal_their_definitions():
    matches = match_set(300, 0.5)
    points, poses = matches.source[:, :3], torch.stack([TRUTH, TRUTH, torch.eye(4)])
    poses[1, 0, 3] += 1
    moved = transform(poses, points)
    expected = (1 - (moved - matches.target[:, :3]).square().sum(-1) / 9).clamp(min=0)
    torch.testing.assert_close(matches.inliers(poses, 3), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        pose_distances(poses, poses, points),
        (moved[:, None] - moved).square().sum(-1).mean(-1).sqrt(),
        atol=1e-3,
        rtol=0,
    )
    assert distinct_poses(poses, torch.tensor([2.0, 3, 1]), points, 5, 2).tolist() == [1, 2]


def test_on_a_plane_the_surface_fixes_the_height_and_the_matches_the_rest():
    points = torch.rand(3000, 3) * torch.tensor([40, 40, 0]) - torch.tensor([20, 20, 0])
    normals = torch.tensor([0.0, 0, 1]).expand(3000, 3)
    correspondences = Correspondences(
        points[None, :50], points[None, :50] + torch.tensor([0, 0, 0.5]), torch.ones(1, 50)
    )
    start = torch.tensor(pose((0.01, 0, 0.02), (0.8, -0.5, 0.4)), dtype=torch.float32)[None]
    refined = refine_poses(
        start, points, normals, Surface(NeighborIndex(points), normals), correspondences, 0.01, [2.0] * 8
    )
    assert misplacement(refined[0], torch.eye(4), points) < 0.01


def test_free_space_before_a_wall():
    wall = torch.cat([torch.rand(20_000, 2) * 40 - 20, torch.zeros(20_000, 1)], 1)
    probes = torch.tensor([[[0.0, 0, 10], [3, 3, 0], [0, 0, -10], [90, 0, 10], [0, 0, 90]]])
    seen_through, behind = FreeSpace(wall, torch.tensor([0.0, 0, 50])).classify(probes)
    assert seen_through.tolist() == [[True, False, False, False, False]]
    assert behind.tolist() == [[False, False, True, False, False]]


def test_the_origin_is_used_only_where_the_scan_bears_it_out(registrar, room):
    def scan(points, rule):
        return registrar.encoder().encode(registrar.prepare(points), 0.05, rule)

    assert scan(room[0], "origin").viewpoint_is_exact
    moved = room[0] - room[0][0]
    assert scan(moved, "origin").viewpoint is None
    found = scan(moved, "best")
    assert np.linalg.norm(found.frame.to_caller(found.viewpoint).numpy() + room[0][0]) < 1.0


def test_each_scale_judges_a_pose_in_its_own_frame(registrar, room):
    pair, truth = registrar.pair(*room[:2]), torch.tensor(room[2])[None]
    scales = [pair.match(scale, "origin") for scale in (1.0, 1.6)]
    together = evidence_by_scale(fused := fuse_scales(scales), fused.to_working(truth))
    for row, single in enumerate(scales):
        for name, alone in evidence_by_scale(single, single.to_working(truth)).items():
            torch.testing.assert_close(together[name][row], alone[0], atol=0.02, rtol=0)


def test_an_easy_pair_takes_one_attempt_and_a_hopeless_one_takes_all(registrar, room, monkeypatch):
    match, scales, attempts = ScanPair.match, [], registrar.config.pose_search.attempts
    monkeypatch.setattr(ScanPair, "match", lambda *arguments: scales.append(arguments[1]) or match(*arguments))
    assert registrar.register(*room[:2]).success
    assert scales == [attempts[0].scale]
    assert not registrar.register(room[0], torch.randn(3000, 3) / 3).success
    assert scales[1:] == [attempt.scale for attempt in attempts]
