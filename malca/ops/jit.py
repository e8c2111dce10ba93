"""Compiling the Numba kernels, and handing tensors to them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from torch import Tensor
from typing_extensions import override

from malca.ops.threads import disguised

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Everything but the promise of finite values: searches compare against infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _OptionalCache(FunctionCache):
    """A kernel that cannot be saved, as on a full disk, still runs."""

    @override
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(**options, **_OPTIONS)(function)
    # As ``cache=True`` does. Where no folder can be written, each process compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _OptionalCache(function)
    return compiled


kernel: Callable[[Callable[..., Any]], Any] = partial(_compile, fastmath=_FAST_MATH)
exact_kernel: Callable[[Callable[..., Any]], Any] = _compile
# For what only kernels call. It needs no entry from Python, and so compiles sooner. Unless it is inlined, a process
# uses the first kernel's copy of it, and the rounding depends on which kernels were compiled and which were cached.
subroutine: Callable[[Callable[..., Any]], Any] = register_jitable(
    fastmath=_FAST_MATH, error_model="numpy", forceinline=True
)


def untraced(function: _Function) -> _Function:
    """Keep ``torch.compile`` out of a caller of kernels. Its own ``disable`` would add seconds of imports."""
    disabled = None

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal disabled
        if disabled is None and "torch._dynamo" in sys.modules:
            disabled = torch.compiler.disable(function)
        return (function if disabled is None else disabled)(*args, **kwargs)

    return disguised(call, function)


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """One layout and type for every call, so that a kernel compiles once."""
    tensor = tensor if tensor.dtype == dtype else tensor.to(dtype)
    return np.ascontiguousarray(tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu))
