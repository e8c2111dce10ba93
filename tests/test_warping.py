import numpy as np
import pytest
import torch
from helpers import bend, mean_gap, move, pose, sheet

from malca import Matches, fit_warp
from malca.nonrigid.backends import BACKENDS

SOURCE = sheet(1500)
TRUTH = move(pose((2, 0, 1), (3, 4, 5)), bend(SOURCE, 0.6))
ROWS = np.repeat(np.arange(200)[:, None], 2, 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_back_end_follows_a_bend_and_turns_the_normals(backend):
    state = torch.get_rng_state()
    with torch.inference_mode():
        field = fit_warp(SOURCE, TRUTH, ROWS, backend=backend)
    assert mean_gap(field(SOURCE), TRUTH) < 0.015
    up = np.tile([0.0, 0, 1], (len(SOURCE), 1))
    expected = (move(pose((2, 0, 1), (3, 4, 5)), bend(SOURCE + 1e-3 * up, 0.6)) - TRUTH) / 1e-3
    assert np.median((field.move(SOURCE, up)[1] * expected).sum(1)) > 0.95
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("backend", ["nicp", "ndp"])
def test_roughly_aligned_clouds_need_no_matches(backend):
    target = bend(SOURCE, 1.2)
    assert mean_gap(fit_warp(SOURCE, target, backend=backend)(SOURCE), target) < mean_gap(SOURCE, target) / 2


def test_a_smooth_sheet_does_not_slide_away_without_matches():
    source, other = (sheet(4000, seed) * (1, 1, 0) for seed in (0, 1))
    assert mean_gap(fit_warp(source, bend(other, 1.2), backend="nicp")(source), bend(source, 1.2)) < 0.01


def test_the_filter_removes_wrong_matches(body):
    source, target, truth = body
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(source))[:900]
    places = np.concatenate([truth[rows[:450]], rng.permutation(target)[:450]])
    filtered, trusting = (fit_warp(source, target, (source[rows], places), filter=on) for on in (None, False))
    assert mean_gap(filtered(source), truth) < min(0.025, mean_gap(trusting(source), truth))


def test_every_form_of_matches_gives_the_same_field():
    rows = ROWS[:40]
    padded = Matches(torch.tensor([[*rows.tolist(), [-1, -1]]]), torch.ones(1, 41))
    expected = fit_warp(SOURCE, TRUTH, rows).places
    for matches in (rows.tolist(), torch.tensor(rows), padded, (SOURCE[:40], TRUTH[:40])):
        np.testing.assert_array_equal(fit_warp(SOURCE, TRUTH, matches).places, expected)


@pytest.mark.parametrize(
    ("matches", "message"),
    [
        (None, "at least 3 matches"),
        (ROWS + 1400, "rows of the clouds"),
        (-ROWS, "rows of the clouds"),
        (ROWS / 2, "whole numbers"),
        ((SOURCE[:5], TRUTH[:6]), "equally long"),
    ],
)
def test_bad_matches_are_refused(matches, message):
    with pytest.raises(ValueError, match=message):
        fit_warp(SOURCE, TRUTH, matches)


def test_the_callers_autocast_does_not_reach_the_geometry(registrar):
    def compute():
        return fit_warp(SOURCE, TRUTH, ROWS).places, registrar.make_batch([(SOURCE, TRUTH)]).pyramids[0][0].normals

    expected = compute()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compute(), expected)


def test_matches_are_the_callers_rows_in_a_prepared_scan_too(nonrigid):
    source, rows = np.concatenate([[[np.nan] * 3], SOURCE]), np.add(ROWS[:40], (1, 0))
    expected = fit_warp(SOURCE, TRUTH, ROWS[:40]).places
    np.testing.assert_array_equal(fit_warp(nonrigid.prepare(source), nonrigid.prepare(TRUTH), rows).places, expected)


def test_an_initial_pose_beside_matches_is_refused():
    with pytest.raises(ValueError, match="initial"):
        fit_warp(SOURCE, TRUTH, ROWS, initial=np.eye(4))
