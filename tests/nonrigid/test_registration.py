import numpy as np
import pytest
import torch
from helpers import bend, mean_gap, move, pose, sheet
from hypothesis import given, settings
from hypothesis import strategies as st

from malca import MaLCARegistrar, PointCloud, WarpField, read_points, weighted_svd, write_points
from malca.cli import main
from malca.evaluation.deforming import match_inlier_ratio, matching_recall
from malca.simulation import simulate_deforming_pair


def test_a_body_is_warped_far_better_than_any_pose_could(body, body_result):
    source, _, truth = body
    best_rigid = weighted_svd(torch.tensor(source), torch.tensor(truth)).matrix.numpy()
    assert body_result.success
    assert mean_gap(body_result.warp(source), truth) < min(0.03, mean_gap(move(best_rigid, source), truth) / 3)
    assert mean_gap(move(body_result.transform, source), move(best_rigid, source)) < 0.04


def test_rematching_and_filtering_give_better_matches(body, body_result):
    for metric in (match_inlier_ratio, matching_recall):
        before, after = (metric(each, body[0], body[2]) for each in (body_result.initial_matches, body_result.matches))
        assert after > before


def test_the_rematcher_carries_the_matches_down_to_the_finest_level(body, body_result):
    registrar = MaLCARegistrar.from_pretrained("nonrigid")
    registrar.rematcher.neighbors = ()
    without, dense = registrar.register(*body[:2]).matches, body_result.matches
    assert len(dense) > 2 * len(without)
    assert match_inlier_ratio(dense, body[0], body[2]) > match_inlier_ratio(without, body[0], body[2]) - 0.02


@pytest.mark.parametrize("factor", [1, 100])
def test_a_bent_sheet_in_any_unit_gives_warped_points_and_matches(nonrigid, factor):
    source = sheet(6000)
    result = nonrigid.register(factor * source, factor * bend(sheet(6000, 1), 0.8))
    assert len(result.matches) > 100
    assert mean_gap(result.warp(factor * source) / factor, bend(source, 0.8)) < 0.02


def test_a_sheet_without_features_follows_from_where_it_lies(nonrigid):
    source, other = (sheet(4000, seed) * (1, 1, 0) for seed in (0, 1))
    result = nonrigid.register(source, bend(other, 1.2))
    assert mean_gap(result.warp(source), bend(source, 1.2)) < 0.03


def test_a_warp_fitted_on_500_points_moves_50_000(nonrigid):
    many = sheet(50_000, 2)
    result = nonrigid.register(many[:500], bend(many[:500], 1.0))
    assert mean_gap(result.warp(many), bend(many, 1.0)) < 0.03


@pytest.mark.parametrize("factor", [0.001, 1000])
def test_any_unit(nonrigid, body, body_result, factor):
    result = nonrigid.register(body[0] * factor, body[1] * factor)
    assert mean_gap(result.warp(body[0] * factor) / factor, body_result.warp(body[0])) < 0.002


def test_any_frame(nonrigid, body):
    own, other = pose((1, 2, 0), (5e5, 4.5e6, 100)), pose((0, -1, 2), (-1, 0, 4))
    result = nonrigid.register(move(own, body[0]), move(other, body[1]))
    assert mean_gap(result.warp(move(own, body[0])), move(other, body[2])) < 0.04


def test_unrelated_shapes_and_unlike_units_fail(nonrigid, body, room):
    assert not nonrigid.register(body[0], simulate_deforming_pair(1, "biped")[0]).success
    assert not nonrigid.register(body[0], room[0] / 2).success
    assert "different units" in nonrigid.register(body[0], 1000 * body[1]).reason


@settings(max_examples=5)
@given(st.integers(10, 200), st.integers(10, 200), st.integers(1, 3), st.integers(0, 99))
def test_tiny_and_flat_clouds_give_a_finite_warp_and_no_false_success(nonrigid, n, m, dimensions, seed):
    rng = np.random.default_rng(seed)
    source, target = (rng.normal(size=(count, 3)) * (np.arange(3) < dimensions) for count in (n, m))
    result = nonrigid.register(source, target)
    assert np.isfinite(result.warp(source)).all()
    assert not result.success


def test_another_back_end_fits_the_same_matches(nonrigid, registrar, body, body_result):
    result = nonrigid.register(*body[:2], backend="nicp")
    np.testing.assert_array_equal(result.matches.scores, body_result.matches.scores)
    assert 0 < mean_gap(result.warp(body[0]), body_result.warp(body[0])) < 0.04
    with pytest.raises(ValueError, match="needs a non-rigid model"):
        registrar.register(*body[:2], backend="nicp")
    with pytest.raises(ValueError, match="backend must be one of"):
        nonrigid.register(*body[:2], backend="cpd")


def test_the_paper_preset_runs(body):
    registrar = MaLCARegistrar.from_config("paper-nonrigid")
    assert (registrar.network.matcher.dim, registrar.rematcher.neighbors) == (528, (15, 4))
    result = registrar.register(*body[:2], voxel_size=0.03)
    assert np.isfinite(result.warp(body[0])).all()
    assert not result.success


def test_the_command_writes_the_warped_cloud_and_the_field(body, body_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_points("a.ply", PointCloud(body[0], fields={"label": np.arange(len(body[0]), dtype="i4")}))
    write_points("b.ply", body[1])
    assert (
        main(
            [
                "register",
                "a.ply",
                "b.ply",
                "--model",
                "nonrigid",
                "--output",
                "out.ply",
                "--save-warp",
                "w.bin",
                "--plot",
                "p.png",
            ]
        )
        == 0
    )
    warped = read_points("out.ply")
    np.testing.assert_allclose(warped.points, body_result.warp(body[0]))
    np.testing.assert_array_equal(warped.fields["label"], np.arange(len(body[0])))
    np.testing.assert_array_equal(WarpField.load("w.bin")(body[0]), warped.points)
    assert main(["register", "a.ply", "b.ply", "--save-warp", "w.bin"]) == 2
    assert main(["demo", "--model", "nonrigid"]) == 0
