"""Padded batches, whose padding may sit anywhere and hold anything."""

import torch
from torch import Tensor


def mask_or_all(mask: Tensor | None, like: Tensor) -> Tensor:
    """The mask, or one that keeps every row of ``like`` ``(B, N, C)``."""
    return torch.ones(like.shape[:-1], dtype=torch.bool, device=like.device) if mask is None else mask


def zero_padding(values: Tensor, mask: Tensor | None) -> Tensor:
    """Replace padded rows by zeros. Multiplying by the mask would let NaN through."""
    return values if mask is None else torch.where(mask[..., None], values, 0)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Rows ``(B, ...)`` of ``values`` ``(B, N, C)``, as ``(B, ..., C)``."""
    batch, length, _ = values.shape
    first = torch.arange(batch, device=rows.device).view(-1, *[1] * (rows.ndim - 1)) * length
    return gather(values.flatten(0, 1), rows + first)


def gather(values: Tensor, rows: Tensor) -> Tensor:
    """``values[rows]`` for rows that are not negative; several times faster than indexing on a CPU."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])


def pad(items: list[Tensor], value: float = 0) -> tuple[Tensor, Tensor | None]:
    """Stack tensors of different lengths. The mask is None when nothing was padded."""
    padded = torch.nn.utils.rnn.pad_sequence(items, batch_first=True, padding_value=value)
    lengths = [len(item) for item in items]
    if min(lengths) == max(lengths):
        return padded, None
    return padded, torch.arange(max(lengths), device=padded.device) < padded.new_tensor(lengths, dtype=torch.long)[
        :, None
    ]
