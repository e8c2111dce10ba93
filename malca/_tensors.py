"""Padded batches, whose padding may sit anywhere and hold anything, and shape checks with clear errors."""

import math

import numpy as np
import torch
from torch import Tensor


def mask_or_all(mask: Tensor | None, like: Tensor) -> Tensor:
    """The mask, or one that keeps every row of ``like`` ``(B, N, C)``."""
    return torch.ones(like.shape[:-1], dtype=torch.bool, device=like.device) if mask is None else mask


def zero_padding(values: Tensor, mask: Tensor | None) -> Tensor:
    """Replace padded rows by zeros. Multiplying by the mask would let NaN through."""
    return values if mask is None else torch.where(mask[..., None], values, 0)


def under_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def can_branch() -> bool:
    """Whether code may branch on a tensor's values: not while ``torch.compile`` or ``torch.func`` traces it."""
    return not (torch.compiler.is_compiling() or under_torch_func())


def surely_finite(*tensors: Tensor) -> bool:
    """A quick test, which may say no to finite values."""
    return can_branch() and math.isfinite(sum(float(tensor.detach().sum()) for tensor in tensors))


def usable_rows(mask: Tensor | None, *tensors: Tensor) -> Tensor | None:
    """The mask, less the rows that are not finite in one of ``tensors`` ``(B, N, C)``."""
    if surely_finite(*tensors):
        return mask
    return torch.stack([mask_or_all(mask, tensors[0]), *(tensor.isfinite().all(-1) for tensor in tensors)]).all(0)


def flag_unusable(values: Tensor, mask: Tensor | None, usable: Tensor | None) -> Tensor:
    """NaN in the real rows that `usable_rows` left out, so that a fault before a block still shows after it."""
    if usable is None or usable is mask:
        return values
    return values.masked_fill((mask_or_all(mask, values) & ~usable)[..., None], torch.nan)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Rows ``(B, ...)`` of ``values`` ``(B, N, C)``, as ``(B, ..., C)``."""
    batch, length, _ = values.shape
    first = torch.arange(batch, device=rows.device).view(batch, *[1] * (rows.ndim - 1)) * length
    return gather(values.flatten(0, 1), rows + first)


def gather(values: Tensor, rows: Tensor) -> Tensor:
    """``values[rows]`` for rows that are not negative; several times faster than indexing on a CPU."""
    if rows.ndim == 1:
        return values.index_select(0, rows)
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])


def pad(items: list[Tensor], value: float = 0) -> tuple[Tensor, Tensor | None]:
    """Stack tensors of different lengths. The mask is None when nothing was padded."""
    return pad_rows(torch.cat(items), [item.shape[0] for item in items], value)


def pad_rows(rows: Tensor, lengths: list[int], value: float = 0) -> tuple[Tensor, Tensor | None]:
    """`pad` of ``rows.split(lengths)``, in a few calls however many items there are."""
    shape = len(lengths), max(lengths), *rows.shape[1:]
    if min(lengths) == max(lengths):
        return rows.view(shape), None
    mask, places = _padded_places(lengths, rows.device)
    return rows.new_full((mask.numel(), *shape[2:]), value).index_copy(0, places, rows).view(shape), mask


def real_rows(padded: Tensor, lengths: list[int]) -> Tensor:
    """The inverse of `pad_rows`."""
    rows = padded.flatten(0, 1)
    return rows if min(lengths) == max(lengths) else gather(rows, _padded_places(lengths, rows.device)[1])


def _padded_places(lengths: list[int], device: torch.device) -> tuple[Tensor, Tensor]:
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return torch.as_tensor(mask).to(device), torch.as_tensor(np.flatnonzero(mask)).to(device)


class Shapes:
    """Checks one call's tensors against patterns such as ``"B N 3"``. A letter keeps the size it first had."""

    def __init__(self, **sizes: int) -> None:
        self.sizes = sizes

    def check(self, name: str, tensor: Tensor, pattern: str) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch tensor, got {type(tensor).__name__}")
        axes = pattern.split()
        expected = [int(axis) if axis.isdigit() else self.sizes.get(axis, axis) for axis in axes]
        fits = tensor.ndim == len(axes) and all(
            isinstance(want, str) or want == got for want, got in zip(expected, tensor.shape, strict=True)
        )
        if not fits:
            raise ValueError(f"{name} must have shape ({', '.join(map(str, expected))}), got {tuple(tensor.shape)}")
        self.sizes.update(zip(axes, tensor.shape, strict=True))

    def mask(self, name: str, mask: Tensor | None, pattern: str) -> None:
        if mask is not None:
            self.check(name, mask, pattern)
            if mask.dtype != torch.bool:
                raise TypeError(f"{name} must be boolean, with True for a real point, got {mask.dtype}")

    def cloud(self, prefix: str, features: Tensor, points: Tensor, mask: Tensor | None, length: str = "N") -> None:
        self.check(f"{prefix}features", features, f"B {length} C")
        self.check(f"{prefix}points", points, f"B {length} 3")
        self.mask(f"{prefix}mask", mask, f"B {length}")

    def pair(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        source_mask: Tensor | None,
        target_mask: Tensor | None,
    ) -> None:
        self.cloud("source_", source_features, source_points, source_mask, "N")
        self.cloud("target_", target_features, target_points, target_mask, "M")
