"""The calls into mamba-ssm and PyKeOps. Neither is imported before it is asked for."""

import torch
from torch import Tensor


def scan_mamba_ssm(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    u, delta, B, C = (tensor.mT.contiguous() for tensor in (u, delta, B, C))
    return selective_scan_fn(u, delta, A.contiguous(), B, C).mT


def nearest_pykeops(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    from pykeops.torch import LazyTensor

    offsets = LazyTensor(queries[:, None].contiguous()) - LazyTensor(points[None].contiguous())
    squares, rows = offsets.sqnorm2().Kmin_argKmin(k, dim=1)
    return squares.sqrt(), rows


def try_mamba_ssm(device: torch.device) -> None:
    ones = torch.ones(1, 8, 4, device=device)
    counted = scan_mamba_ssm(ones, ones, torch.zeros(4, 4, device=device), ones, ones)
    torch.testing.assert_close(counted, 4 * ones.cumsum(1))


def try_pykeops(device: torch.device) -> None:
    points = torch.eye(3, device=device)
    torch.testing.assert_close(nearest_pykeops(points, points, 1)[1][:, 0], torch.arange(3, device=device))
