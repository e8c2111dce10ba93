"""Mamba's selective scan."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from malca.ops import scan_kernels
from malca.ops.accelerators import scan_mamba_ssm
from malca.ops.backends import backend_for
from malca.ops.jit import as_array, untraced
from malca.ops.threads import run_split

_TORCH_CHUNK = 256


@untraced
def selective_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run ``h[t] = exp(delta[t] A) h[t-1] + delta[t] u[t] B[t]`` and return ``y[t] = h[t] . C[t]``.

    ``u``, ``delta`` and the result are ``(batch, L, D)``, ``A`` is ``(D, N)``, and ``B`` and ``C`` are
    ``(batch, L, N)``. ``delta * A`` must not be positive. Half-precision input is scanned in float32.
    """
    dtype = torch.promote_types(u.dtype, torch.float32)
    name = backend_for("scan", u.device).name if dtype == torch.float32 else "torch"
    scan = {"numba": _NumbaScan.apply, "mamba-ssm": scan_mamba_ssm, "torch": selective_scan_torch}[name]
    return scan(*(tensor.to(dtype) for tensor in (u, delta, A, B, C))).to(u.dtype)


def selective_scan_torch(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Parallel over the steps of a chunk, by doubling."""
    state = u.new_zeros(len(u), 1, *A.shape)
    outputs = []
    for x, dt, b, c in zip(*(tensor.split(_TORCH_CHUNK, 1) for tensor in (u, delta, B, C)), strict=True):
        decay, h = (dt[..., None] * A).exp(), (dt * x)[..., None] * b[:, :, None]
        span = 1
        while span < x.shape[1]:
            h = torch.cat([h[:, :span], h[:, span:] + decay[:, span:] * h[:, :-span]], 1)
            decay = torch.cat([decay[:, :span], decay[:, span:] * decay[:, :-span]], 1)
            span *= 2
        h = h + decay * state
        state = h[:, -1:]
        outputs.append((h * c[:, :, None]).sum(-1))
    return torch.cat(outputs, 1)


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
