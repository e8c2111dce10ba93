import pytest
import torch
from helpers import scatter_padding
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from malca import fused_neighbor_matching


@given(st.integers(1, 25), st.integers(1, 25), st.integers(1, 6))
def test_follows_the_equations_whatever_the_padding(n, m, k):
    source, target = torch.randn(n, 5), torch.randn(m, 5)
    distances = cdist(source, target)
    row_rank, column_rank = distances.argsort(1).argsort(1), distances.argsort(0).argsort(0)
    expected = torch.from_numpy((row_rank == 0) & (column_rank < k) | (column_rank == 0) & (row_rank < k))
    assert torch.equal(fused_neighbor_matching(source[None], target[None], k)[0], expected)

    (f, rows), (g, columns) = scatter_padding([(source,)], 30, torch.nan), scatter_padding([(target,)], 28, 0.0)
    padded = fused_neighbor_matching(f, g, k, rows, columns)[0]
    assert torch.equal(padded[rows[0]][:, columns[0]], expected)
    assert padded.sum() == expected.sum()


@pytest.mark.parametrize("constant", [30.0, 1e3, -1e5])
def test_a_constant_added_to_all_features_changes_nothing(constant):
    source, target = (torch.randn(2, 2, 200, 16) * 64).round() / 64  # so that the sums are exact
    mask = torch.rand(2, 200) < 0.7
    expected = fused_neighbor_matching(source, target, 3, mask)
    assert expected.sum() > 200
    assert torch.equal(fused_neighbor_matching(source + constant, target + constant, 3, mask), expected)
