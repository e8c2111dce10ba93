"""The kernels run without gradients, and torch with them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from malca.ops import convolution
from malca.ops.convolution import edge_weights, mean_hidden, pool_invariants

sizes = st.integers(1, 40), st.integers(1, 20)


def assert_both_paths_agree(function, *arguments):
    expected = function(*arguments)
    assert expected.requires_grad
    with torch.no_grad():
        torch.testing.assert_close(function(*arguments), expected, atol=1e-3, rtol=1e-4)


@given(*sizes)
def test_the_edges_layers(points, neighbors):
    edges, offsets, hidden = torch.randn(points, neighbors, 12), torch.randn(points, neighbors, 3), nn.Linear(12, 24)
    assert_both_paths_agree(mean_hidden, edges, hidden)
    assert_both_paths_agree(edge_weights, edges, offsets, hidden, nn.Linear(24, 9))


@given(*sizes, st.sampled_from([5, 8, 12, 24]))
def test_the_pooled_invariants(points, neighbors, width):
    rows, weights = torch.randint(30, (points, neighbors)), torch.randn(points, 11, neighbors) / neighbors
    mix = nn.Linear(width, 2 * width, bias=False)
    assert_both_paths_agree(pool_invariants, torch.randn(30, width), rows, weights, torch.randn(points, 3), mix)


@pytest.mark.parametrize(("dtype", "by_kernel"), [(torch.float32, True), (torch.float64, False)])
def test_only_float32_goes_to_the_kernels(monkeypatch, dtype, by_kernel):
    calls, call = [], convolution._call
    monkeypatch.setattr(convolution, "_call", lambda *arguments: calls.append(1) or call(*arguments))
    with torch.no_grad():
        assert mean_hidden(torch.randn(4, 3, 12), nn.Linear(12, 24).to(dtype)).dtype == dtype
    assert bool(calls) == by_kernel
