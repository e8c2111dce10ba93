import itertools
import math

import pytest
import roma
import torch
from helpers import bend, match_dict, scatter_padding, sheet, unpadded_matches

from malca import LocalRematcher, Matches
from malca.matching.consistency import anchored_compatibility, screen_locally, screen_second_order


def problem(count, right=10, wrong=90):
    """Row i matches row i. Features are too noisy for a global search, and most given matches are wrong."""
    points, features = torch.rand(count, 3) * torch.tensor([2, 2, 0.3]), torch.randn(count, 32)
    moved = points @ roma.random_rotmat() + 5 + 0.003 * torch.randn(count, 3)
    given = torch.cat([torch.randperm(count)[:right, None].expand(-1, 2), torch.randint(count, (wrong, 2))])
    return (features, points), (features + 1.3 * torch.randn(count, 32), moved), given


def run(rematcher, source, target, given):
    return rematcher(
        source[0][None],
        target[0][None],
        source[1][None],
        target[1][None],
        Matches(given[None], torch.ones(1, len(given))),
    )


def test_a_few_right_matches_among_many_wrong_ones_grow():
    rows, columns = run(LocalRematcher(0.05), *problem(1500)).indices[0].T
    assert (rows == columns).sum() > 600
    assert (rows == columns).float().mean() > 0.95


def test_matches_grow_on_a_bent_sheet_when_only_local_rigidity_is_assumed():
    points, features = sheet(800), torch.randn(800, 32)
    source, target = (
        (features, torch.tensor(points)),
        (features + torch.randn(800, 32), torch.tensor(bend(points, 0.3))),
    )
    given = torch.arange(10)[:, None].expand(-1, 2)
    rows, columns = run(LocalRematcher(0.02, neighbors=(40, 20), rigid=False), source, target, given).indices[0].T
    assert (rows == columns).sum() > 300
    assert (rows == columns).float().mean() > 0.9


def test_it_is_repeatable_and_leaves_the_global_generator_alone():
    arguments, rematcher = problem(500), LocalRematcher(0.05, budget=2000)
    state = torch.get_rng_state()
    torch.testing.assert_close(run(rematcher, *arguments), run(rematcher, *arguments))
    assert torch.equal(state, torch.get_rng_state())


def test_a_padded_batch_equals_its_pairs_alone():
    problems, rematcher = (
        [problem(50, 5, 5), problem(80, 9, 20), problem(20, 0, 0), problem(2, 1, 0)],
        LocalRematcher(0.1),
    )
    sources, targets, given = zip(*problems, strict=True)
    (f, p, m), (g, q, n) = scatter_padding(sources, 90, torch.nan), scatter_padding(targets, 85, 1e6)
    placed = [
        torch.stack([a.nonzero()[x[:, 0], 0], b.nonzero()[x[:, 1], 0]], 1) for a, b, x in zip(m, n, given, strict=True)
    ]
    together = rematcher(f, g, p, q, Matches.stack([(x, torch.ones(len(x))) for x in placed]), m, n)
    for item, alone in enumerate(problems):
        assert unpadded_matches(together, item, m, n) == match_dict(run(rematcher, *alone))
    assert together.mask.sum(1)[2:].tolist() == [0, 1]


def test_anchored_compatibility_follows_the_equation():
    p, q = torch.rand(12, 3).tolist(), torch.rand(12, 3).tolist()

    def within(i, j, tolerance):
        return abs(math.dist(p[i], p[j]) - math.dist(q[i], q[j])) <= tolerance

    source, target = torch.tensor([p]), torch.tensor([q])
    expected = [
        (within(i, 0, 0.2) and within(0, j, 0.2)) or within(i, j, 0.1)
        for i, j in itertools.product(range(12), repeat=2)
    ]
    assert anchored_compatibility(source, target, source[:, :1], target[:, :1], 0.2).flatten().tolist() == expected


def test_screening_keeps_the_consistent_matches_whole():
    source = torch.rand(1000, 3)
    target = torch.cat([source[:400] + 1, torch.rand(600, 3) * 3])
    assert screen_second_order(source, target, 0.02, torch.Generator()).tolist() == list(range(400))


def test_rows_out_of_range_are_refused():
    source, target, _ = problem(20)
    with pytest.raises(ValueError, match=r"matches.indices must be below \(20, 20\)"):
        run(LocalRematcher(), source, target, torch.tensor([[3, 20]]))


def test_local_screening_keeps_a_bent_sheet_and_drops_random_matches():
    source = torch.tensor(sheet(500), dtype=torch.float32)
    target = torch.tensor(bend(source.numpy(), 0.25), dtype=torch.float32)
    target[450:] = target[torch.randperm(450)[:50]]
    kept = screen_locally(source, target, 0.02)
    assert (kept < 450).sum() > 430
    assert (kept >= 450).sum() < 4
