"""Which implementation serves the two primitives that have optional ones, and why."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from malca.ops import accelerators
from malca.ops.jit import untraced

_OPTIONAL: dict[str, tuple[str, Callable[[torch.device], None]]] = {
    "scan": ("mamba-ssm", accelerators.try_mamba_ssm),
    "neighbors": ("pykeops", accelerators.try_pykeops),
}
PRIMITIVES = tuple(_OPTIONAL)
_named: dict[str, str | None] = {}


class Backend(NamedTuple):
    name: str
    reason: str


def set_backend(primitive: str, name: str | None) -> None:
    """Name the implementation of a primitive for the whole process; None lets the tensor's device choose again.

    ``scan`` has ``numba``, ``torch`` and ``mamba-ssm``; ``neighbors`` has ``numba``, ``torch`` and ``pykeops``.
    One that is named and cannot run raises an error when it is needed.
    """
    if primitive not in _OPTIONAL:
        raise ValueError(f"primitive must be one of {', '.join(PRIMITIVES)}, got {primitive!r}")
    if name not in (None, "numba", "torch", _OPTIONAL[primitive][0]):
        raise ValueError(f"{primitive} has the back ends numba, torch and {_OPTIONAL[primitive][0]}, got {name!r}")
    _named[primitive] = name


def backend_for(primitive: str, device: torch.device) -> Backend:
    optional = _OPTIONAL[primitive][0]
    if name := _named.get(primitive):
        if name == "numba" and device.type != "cpu":
            raise RuntimeError(f"the numba back end of {primitive} runs on the CPU only, not on {device}")
        if name == optional and (failure := _untraced_failure(primitive, device)):
            raise RuntimeError(f"{name} cannot run on {device}: {failure}")
        return Backend(name, "named by set_backend")
    if device.type != "cuda":
        return Backend("numba", "the fastest on a CPU") if device.type == "cpu" else Backend("torch", "runs anywhere")
    if failure := _untraced_failure(primitive, device):
        return Backend("torch", f"{optional} is not usable: {failure}")
    return Backend(optional, "installed, and a trial call gave the right result")


@untraced
def _untraced_failure(primitive: str, device: torch.device) -> str | None:
    return _failure(primitive, device)


@cache
def _failure(primitive: str, device: torch.device) -> str | None:
    try:
        _OPTIONAL[primitive][1](device)
    except Exception as error:  # these packages fail in many ways, at import or at the first call
        return f"{type(error).__name__}: {error}"
    return None
