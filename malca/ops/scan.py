"""Mamba's selective scan."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from malca._tensors import under_torch_func
from malca.ops import scan_kernels
from malca.ops.accelerators import scan_mamba_ssm
from malca.ops.backends import backend_for
from malca.ops.jit import as_array, untraced
from malca.ops.threads import run_split

_TORCH_CHUNK = 256


def selective_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run ``h[t] = exp(delta[t] A) h[t-1] + delta[t] u[t] B[t]`` and return ``y[t] = h[t] . C[t]``.

    ``u``, ``delta`` and the result are ``(batch, L, D)``, ``A`` is ``(D, N)``, and ``B`` and ``C`` are
    ``(batch, L, N)``. ``delta * A`` must not be positive. Half-precision input is scanned in float32.
    """
    dtype = torch.promote_types(u.dtype, torch.float32)
    name = backend_for("scan", u.device).name if dtype == torch.float32 else "torch"
    inputs = (tensor.to(dtype) for tensor in (u, delta, A, B, C))
    return (selective_scan_torch(*inputs) if name == "torch" else _scan_by_kernel(name, *inputs)).to(u.dtype)


@untraced
def _scan_by_kernel(name: str, *inputs: Tensor) -> Tensor:
    return _NumbaScan.apply(*inputs) if name == "numba" else scan_mamba_ssm(*inputs)


def selective_scan_torch(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Chunk by chunk. The backward pass computes each again, since a chunk's states are held some 16 times over."""
    scan: Callable[..., tuple[Tensor, Tensor]] = _scan_chunk
    needs_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (u, delta, A, B, C))
    if needs_gradients and not under_torch_func():  # which cannot differentiate a checkpoint
        scan = partial(checkpoint, _scan_chunk, use_reentrant=False, preserve_rng_state=False)
    state, outputs = u.new_zeros(len(u), 1, *A.shape), []
    for chunk in zip(*(tensor.split(_TORCH_CHUNK, 1) for tensor in (u, delta, B, C)), strict=True):
        output, state = scan(state, A, *chunk)
        outputs.append(output)
    return torch.cat(outputs, 1)


def _scan_chunk(state: Tensor, A: Tensor, u: Tensor, delta: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs and the last state. Parallel over the steps, by doubling."""
    decay, h = (delta[..., None] * A).exp(), (delta * u)[..., None] * B[:, :, None]  # (batch, L, D, N)
    span = 1
    while span < u.shape[1]:
        h = torch.cat([h[:, :span], h[:, span:] + decay[:, span:] * h[:, :-span]], 1)
        decay = torch.cat([decay[:, :span], decay[:, span:] * decay[:, :-span]], 1)
        span *= 2
    h = h + decay * state
    return (h * C[:, :, None]).sum(-1), h[:, -1:].clone()  # a view would keep all the states alive


def _run(function: Any, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, *more: np.ndarray) -> None:
    tasks = len(u) * _blocks(u)
    inputs = (as_array(tensor) for tensor in (u, delta, A.T, B, C))
    run_split(function, tasks, *inputs, *more, grain=1 + 2000 // max(1, u.shape[1]))


def _blocks(u: Tensor) -> int:
    return -(-u.shape[2] // scan_kernels.BLOCK)


class _NumbaScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
        ctx.save_for_backward(u, delta, A, B, C)
        y = u.new_empty(u.shape)
        _run(scan_kernels.forward, u, delta, A, B, C, y.numpy())
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, ...]:
        u, _, A, B, _ = ctx.saved_tensors
        grad_u, grad_delta = u.new_empty(u.shape), u.new_empty(u.shape)
        # Each task writes its own share of these, so that threads never add to one place.
        grad_A = u.new_empty(len(u), *A.T.shape)
        grad_B, grad_C = u.new_empty(2, _blocks(u), *B.shape)
        grads = (grad.numpy() for grad in (grad_u, grad_delta, grad_A, grad_B, grad_C))
        _run(scan_kernels.backward, *ctx.saved_tensors, as_array(grad_y), *grads)
        return grad_u, grad_delta, grad_A.sum(0).T, grad_B.sum(0), grad_C.sum(0)
