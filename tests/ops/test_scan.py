import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from malca.ops.scan import selective_scan, selective_scan_torch


def plain_loop(u, delta, A, B, C):
    state, outputs = u.new_zeros(len(u), *A.shape), []
    for t in range(u.shape[1]):
        state = (delta[:, t, :, None] * A).exp() * state + (delta * u)[:, t, :, None] * B[:, t, None]
        outputs.append((state * C[:, t, None]).sum(-1))
    return torch.stack(outputs, 1)


def inputs(batch, length, width, states):
    u, delta = torch.randn(batch, length, width), torch.rand(batch, length, width)
    return [
        u,
        delta,
        -3 * torch.rand(width, states),
        torch.randn(batch, length, states),
        torch.randn(batch, length, states),
    ]


def values_and_gradients(scan, arguments, dtype):
    arguments = [x.to(dtype, copy=True).requires_grad_() for x in arguments]
    y = scan(*arguments)
    weights = torch.linspace(-1, 2, y.numel(), dtype=dtype).view_as(y)
    return [x.double() for x in (y, *torch.autograd.grad((y * weights).sum(), arguments))]


def assert_agree(first, second):
    for a, b in zip(first, second, strict=True):
        torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-5 * float(b.detach().abs().max()) + 1e-7)


@given(st.integers(1, 3), st.integers(1, 50), st.sampled_from([1, 7, 128, 150]), st.integers(1, 16))
def test_kernel_equals_torch_on_values_and_gradients(batch, length, width, states):
    arguments = inputs(batch, length, width, states)
    assert_agree(
        values_and_gradients(selective_scan, arguments, torch.float32),
        values_and_gradients(selective_scan_torch, arguments, torch.float64),
    )


@pytest.mark.parametrize("scan", [selective_scan, selective_scan_torch])
def test_long_sequences_equal_a_plain_loop(scan):
    arguments = inputs(4, 1100, 5, 3)
    assert_agree(
        values_and_gradients(scan, arguments, torch.float32), values_and_gradients(plain_loop, arguments, torch.float64)
    )


def test_huge_steps_forget_the_past():
    u, delta, A, B, C = inputs(1, 20, 8, 4)
    torch.testing.assert_close(
        selective_scan(u, delta + 1e4, A - 1, B, C), plain_loop(u, delta + 1e4, A - 1, B, C), rtol=1e-4, atol=0.1
    )
