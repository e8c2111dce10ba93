"""Compiling the Numba kernels, and handing tensors to them."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Everything but the promise of finite values: searches compare against infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
kernel: Callable[[Callable[..., Any]], Any] = numba.njit(
    cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy"
)
exact_kernel: Callable[[Callable[..., Any]], Any] = numba.njit(cache=True, nogil=True, error_model="numpy")


def untraced(function: _Function) -> _Function:
    """Keep ``torch.compile`` out of a caller of kernels. Its own ``disable`` would add seconds of imports."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=function.__name__)  # recompilations are counted by code object
    return cast(_Function, wraps(function)(call))


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """One layout and type for every call, so that a kernel compiles once."""
    return tensor.detach().to(dtype).contiguous().numpy()
