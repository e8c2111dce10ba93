"""Training in bfloat16 on the CPU.

Autocast is slower than float32 there: oneDNN compiles a kernel for each new shape, and no two clouds have the same
size. So only the linear layers go in bfloat16, with their rows padded to one of a few counts.
"""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LEAST_WIDTH, _COUNTS_PER_OCTAVE = 16, 4


class BFloat16Linears(TorchFunctionMode):
    """Within it, linear layers multiply in bfloat16. They take and return float32."""

    def __init__(self) -> None:
        super().__init__()
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")  # a step has more shapes than the usual 1024

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not F.linear or kwargs or min(args[1].shape) < _LEAST_WIDTH:
            return func(*args, **kwargs or {})
        values, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        product = _PaddedProduct.apply(values.reshape(-1, weight.shape[1]), weight)
        return (product if bias is None else product + bias).view(*values.shape[:-1], -1)


class _PaddedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor) -> Tensor:
        padded, weight = _padded(values), weight.bfloat16()
        ctx.save_for_backward(padded, weight)
        return (padded @ weight.T)[: len(values)].float()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        (values, weight), padded = ctx.saved_tensors, _padded(gradient)
        return (padded @ weight)[: len(gradient)].float(), (padded.T @ values).float()


def _padded(values: Tensor) -> Tensor:
    step = max(128, (1 << len(values).bit_length()) // (2 * _COUNTS_PER_OCTAVE))
    padded = values.new_empty((len(values) // step + 1) * step, values.shape[1], dtype=torch.bfloat16)
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded
