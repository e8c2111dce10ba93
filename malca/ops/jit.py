"""Compiling the Numba kernels, and handing tensors to them."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Everything but the promise of finite values: searches compare against infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
kernel: Callable[[Callable[..., Any]], Any] = numba.njit(
    cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy"
)
exact_kernel: Callable[[Callable[..., Any]], Any] = numba.njit(cache=True, nogil=True, error_model="numpy")


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """One layout and type for every call, so that a kernel compiles once."""
    return tensor.detach().to(dtype).contiguous().numpy()
