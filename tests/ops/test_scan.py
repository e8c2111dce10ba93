import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from malca import set_backend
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
    weights = torch.linspace(-1, 2, y.numel(), dtype=dtype, device=y.device).view_as(y)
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


def test_the_torch_scan_keeps_no_states_for_its_backward_pass():
    arguments, held = [x.requires_grad_() for x in inputs(1, 1000, 32, 16)], {}

    def hold(tensor):
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(hold, lambda tensor: tensor):
        selective_scan_torch(*arguments)
    assert 0 < sum(held.values()) < 1.1 * sum(x.nbytes for x in arguments)


def test_the_torch_scan_compiles_whole_and_works_under_torch_func():
    arguments = inputs(2, 9, 4, 3)
    set_backend("scan", "torch")
    try:
        compiled = torch.compile(selective_scan, backend="eager", fullgraph=True)(*arguments)
        found, expected = (torch.func.jacrev(scan)(*arguments) for scan in (selective_scan, plain_loop))
    finally:
        set_backend("scan", None)
    assert_agree([compiled, found], [plain_loop(*arguments), expected])


@pytest.mark.gpu
@pytest.mark.parametrize("scan", [selective_scan, selective_scan_torch])
def test_a_gpu_scans_alike_in_little_memory(scan):
    arguments = inputs(1, 8192, 256, 16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = values_and_gradients(scan, [x.cuda() for x in arguments], torch.float32)
    assert torch.cuda.max_memory_allocated() - before < 400e6  # all the chunks' states would take over 2 GB
    assert_agree([x.cpu() for x in found], values_and_gradients(selective_scan, arguments, torch.float32))
