import json

import numpy as np
import pytest
from helpers import move, pose, write_deforming_pair

from malca.cli import main
from malca.datasets.fourdmatch import read_pair
from malca.evaluation.deforming import match_inlier_ratio, matching_recall, warp_errors
from malca.result import PointMatches

ANCHORS = np.array([[0.0, 0, 0], [0.03, 0, 0], [0.5, 0, 0]])
MATCHES = PointMatches(ANCHORS, ANCHORS + np.array([[0, 0.3, 0], [0, 0.6, 0], [0, 3, 0]]), np.ones(3))


@pytest.mark.parametrize(("x", "motion"), [(0, 0.3), (0.01, 0.4), (9, 1.3)])
def test_nfmr_weighs_near_anchors_by_inverse_distance_and_far_ones_alike(x, motion):
    points = np.array([[x, 0, 0]] * 2)
    assert matching_recall(MATCHES, points, points + np.array([[0, motion + 0.039, 0], [0, motion - 0.041, 0]])) == 0.5


def test_inlier_ratio():
    assert match_inlier_ratio(MATCHES, ANCHORS, MATCHES.target_points + np.array([[0.0], [0.02], [0.03]])) == 2 / 3
    assert match_inlier_ratio(PointMatches(ANCHORS[:2], ANCHORS[:2], np.ones(2)), ANCHORS, ANCHORS) == 0


def test_accuracy_is_absolute_or_relative_and_outliers_only_relative():
    truth, errors = np.outer([0.01, 10, 0.5, 1], [1, 0, 0]), np.outer([0.02, 0.2, 0.04, 0.5], [0, 1, 0])
    expected = {"EPE (m)": 0.19, "AccS": 50, "AccR": 75, "outliers": 50}
    assert warp_errors(truth + errors, 0 * truth, truth) == pytest.approx(expected)


def test_the_flow_is_in_the_sources_frame(tmp_path):
    matrix, flow = pose((0, 0, 1), (1, 2, 3)), np.eye(3)
    arrays = {"s_pc": ANCHORS, "t_pc": ANCHORS, "s2t_flow": flow, "rot": matrix[:3, :3], "trans": matrix[:3, 3]}
    np.savez(tmp_path / "a.npz", **arrays, correspondences=[[2, 0]], metric_index=[[1], [0]])
    pair = read_pair(tmp_path / "a.npz")
    np.testing.assert_allclose(pair.truth, move(matrix, ANCHORS + flow))
    assert pair.metric_rows.tolist() == [1, 0]
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=r"a\.npz has no array named correspondences"):
        read_pair(tmp_path / "a.npz")
    (tmp_path / "a.npz").write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"cannot read .*a\.npz"):
        read_pair(tmp_path / "a.npz")


@pytest.mark.parametrize("level", ["split", "."])
def test_the_command_knows_the_layout(body, body_result, tmp_path, capsys, level):
    write_deforming_pair(tmp_path / level / "4DMatch/dog_run/cam1_0001_cam2_0002.npz", *body)
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    row = json.loads(capsys.readouterr().out)["4DMatch"]["over pairs"]
    assert row["EPE (m)"] == pytest.approx(np.linalg.norm(body_result.warp(body[0]) - body[2], axis=1).mean())
    assert row["NFMR after"] > 80
