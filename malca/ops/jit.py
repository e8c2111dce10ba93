"""Compiling and running the Numba kernels.

Kernels are serial, release the GIL and share a thread pool. Numba's own ``parallel=True`` may pick GNU OpenMP,
which kills forked DataLoader workers.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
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


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="malca")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_split(function: Callable[..., None], count: int, *args: Any, grain: int = 1) -> None:
    """Call ``function(start, stop, *args)`` over ``range(count)``, on as many threads as torch uses.

    A thread gets at least ``grain`` items.
    """
    parts = max(1, min(torch.get_num_threads(), count // grain))
    bounds = [count * part // parts for part in range(parts + 1)]
    others = [_pool().submit(function, bounds[part], bounds[part + 1], *args) for part in range(1, parts)]
    function(0, bounds[1], *args)
    for other in others:
        other.result()


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """One layout and type for every call, so that a kernel compiles once."""
    return tensor.detach().to(dtype).contiguous().numpy()
