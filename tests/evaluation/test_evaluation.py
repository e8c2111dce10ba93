import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import move, pose, write_log

from malca.cli import main
from malca.datasets.threedmatch import read_benchmark
from malca.evaluation.metrics import benchmark_error, inlier_ratio, rotation_error, translation_error
from malca.evaluation.protocols import PairScore, summarize

TRUTH = pose((0.3, 1, -0.4), (1, 2, 3))


def test_the_benchmark_error_is_the_rmse_for_shifts_and_half_of_it_for_turns():
    points = np.random.default_rng(0).normal(1, 2, (500, 3))
    jacobians = [np.hstack([np.eye(3), np.cross(np.eye(3), point).T]) for point in points]
    information = sum(jacobian.T @ jacobian for jacobian in jacobians)
    assert benchmark_error(TRUTH @ pose(shift=(0.3, 0, 0.4)), TRUTH, information) == pytest.approx(0.5)
    turn = pose((0.02, 0, -0.01))
    rmse = np.sqrt(np.square(move(turn, points) - points).sum(1).mean())
    assert benchmark_error(TRUTH @ turn, TRUTH, information) == pytest.approx(rmse / 2, rel=1e-3)
    assert benchmark_error(TRUTH, TRUTH, np.zeros((6, 6))) == np.inf


def test_pose_errors_and_the_inlier_ratio():
    assert rotation_error(TRUTH @ pose((0, np.radians(7), 0)), TRUTH) == pytest.approx(7)
    assert translation_error(pose(shift=(3, 4, 0)) @ TRUTH, TRUTH) == pytest.approx(5)
    source = np.zeros((4, 3))
    target = move(TRUTH, source) + np.outer([0, 0.09, 0.11, 1], [1, 0, 0])
    assert inlier_ratio(source, target, TRUTH) == 0.5
    assert inlier_ratio(source[:2], target[:2], TRUTH) == 0


def test_one_set_of_poses_scored_both_ways():
    rows = [
        ("a", True, True, 9, 0.9),
        ("a", False, True, 1, 0.04),
        ("a", False, True, 3, 0.26),
        ("a", False, False, 99, 0),
        ("b", False, True, 4, 0.5),
    ]
    table = summarize([PairScore(*row[:4], row[3] / 100, 0, row[4], 9, 9, True, 1) for row in rows])
    expected = {"mean of scenes": [4, 100 * (2 / 3 + 1) / 2, 3, 3, 40, 75], "over pairs": [5, 80, 3.5, 3.5, 34, 60]}
    for name, values in expected.items():
        assert [
            table[name][key] for key in ("pairs", "RR", "RRE (deg)", "RTE (cm)", "IR after", "FMR after")
        ] == pytest.approx(values)


def write_fragments(folder, room):
    folder.mkdir(parents=True)
    for number, points in ((0, room[1]), (1, room[0]), (5, room[0]), (7, room[0])):
        torch.save(points, folder / f"cloud_bin_{number}.pth", _use_new_zipfile_serialization=False)


@pytest.mark.parametrize(
    ("fragments", "truths"), [("data/indoor/test", "configs/benchmarks"), ("data/test", "metadata/benchmarks")]
)
def test_the_command_on_both_layouts(room, tmp_path, capsys, fragments, truths):
    write_fragments(tmp_path / fragments / "den", room)
    poses = {(0, 1): room[2], (0, 5): room[2], (0, 7): TRUTH}
    write_log(tmp_path / truths / "3DMatch/den/gt.log", poses)
    write_log(tmp_path / truths / "3DMatch/den/gt.info", dict.fromkeys(poses, np.eye(6)))
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    table = json.loads(capsys.readouterr().out)["3DMatch"]
    assert (table["den"]["RR"], table["over pairs"]["RR"]) == pytest.approx((50, 200 / 3))
    assert main(["evaluate", str(tmp_path), "--every", "3"]) == 0
    assert "Lepard's protocol" in capsys.readouterr().out


def test_a_pickled_pair_list_is_read_without_running_code(room, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    write_fragments(tmp_path / "data/indoor/test/den", room)
    listed = {
        "src": ["test/den/cloud_bin_5.pth"],
        "tgt": ["test/den/cloud_bin_0.pth"],
        "rot": [TRUTH[:3, :3]],
        "trans": [TRUTH[:3, 3:]],
    }
    (tmp_path / "3DMatch.pkl").write_bytes(pickle.dumps(listed | {"gt_cov": [np.eye(6)]}))
    (pair,) = read_benchmark(tmp_path, "3DMatch")
    assert (pair.scene, pair.source.name, pair.consecutive) == ("den", "cloud_bin_5.pth", False)
    np.testing.assert_array_equal(pair.transform, TRUTH)
    (tmp_path / "3DMatch.pkl").write_bytes(pickle.dumps(Trap()))
    assert main(["evaluate", str(tmp_path)]) == 2
    assert not (tmp_path / "sprung").exists()


@pytest.mark.skipif("MALCA_3DMATCH" not in os.environ, reason="set MALCA_3DMATCH to a folder in the 3DMatch layout")
def test_recall_on_real_scans(capsys):
    assert main(["evaluate", os.environ["MALCA_3DMATCH"], "--benchmark", "3DMatch", "--every", "25", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["3DMatch"]["over pairs"]["RR"] > 90
