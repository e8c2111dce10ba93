import itertools

import pytest
import torch
from helpers import scatter_padding
from hypothesis import given
from hypothesis import strategies as st

from malca import morton_serialize
from malca.geometry.serialization import serialize

GRID = torch.tensor(list(itertools.product(range(8), repeat=3)), dtype=torch.float32)


@given(st.integers(1, 20), st.integers(2, 60))
def test_codes_interleave_the_cells_bits(bits, count):
    points = torch.randn(count, 3, dtype=torch.float64) * torch.tensor([1, 5, 0.2])
    shifted = points - points.amin(0)
    cells = (shifted / shifted.max() * 2**bits).long().clamp(max=2**bits - 1)
    expected = [
        int("".join(map("".join, zip(*(f"{x:0{bits}b}" for x in cell), strict=True))), 2) for cell in cells.tolist()
    ]
    order, inverse, codes = morton_serialize(points[None], bits=bits)
    assert codes[0].tolist() == expected
    assert order[0].tolist() == sorted(range(count), key=expected.__getitem__)
    assert order[0][inverse[0]].tolist() == list(range(count))


def test_the_hilbert_curve_visits_every_cell_in_single_steps():
    order, _, codes = serialize(GRID[None], "hilbert", bits=3)
    assert codes[0].sort().values.tolist() == list(range(512))
    assert (GRID[order[0]].diff(dim=0).abs().sum(1) == 1).all()


def test_xyz_order_is_lexicographic():
    shuffled = GRID[torch.randperm(512)]
    assert torch.equal(shuffled[serialize(shuffled[None], "xyz").order[0]], GRID)


@pytest.mark.parametrize("curve", ["morton", "hilbert", "xyz"])
@pytest.mark.parametrize("filler", [1e6, float("nan")])
def test_padding_sorts_last_and_changes_nothing(curve, filler):
    clouds = [(torch.randn(length, 3),) for length in (5, 9, 0)]
    points, mask = scatter_padding(clouds, 12, filler)
    for (cloud,), padded, order in zip(clouds, points, serialize(points, curve, mask=mask).order, strict=True):
        assert torch.equal(padded[order[: len(cloud)]], cloud[serialize(cloud[None], curve).order[0]])


def test_copies_of_one_point_keep_their_order():
    assert morton_serialize(torch.ones(1, 4, 3)).order.tolist() == [[0, 1, 2, 3]]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"points must have shape \(B, N, 3\), got \(5, 3\)"):
        morton_serialize(torch.rand(5, 3))
    with pytest.raises(TypeError, match="mask must be boolean"):
        morton_serialize(torch.rand(1, 5, 3), mask=torch.ones(1, 5))
    with pytest.raises(ValueError, match="bits"):
        morton_serialize(torch.rand(1, 5, 3), bits=22)
