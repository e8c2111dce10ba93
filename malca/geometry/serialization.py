"""Orders that turn a cloud into a sequence."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from malca._tensors import Shapes, mask_or_all, usable_rows, zero_padding
from malca.ops.threads import fork_safe

Curve = Literal["morton", "hilbert", "xyz"]
_MAX_BITS = 20


class Serialization(NamedTuple):
    """All ``(B, N)``: ``order`` lists the rows along the curve, ``inverse`` gives each row's place in that list,
    and ``codes`` is each row's position on the curve."""

    order: Tensor
    inverse: Tensor
    codes: Tensor


def morton_serialize(points: Tensor, *, bits: int = 10, mask: Tensor | None = None) -> Serialization:
    """Sort each cloud along the Z-order curve (eq. 2).

    A cloud is moved to its lowest corner, divided by its longest side and cut into ``2 ** bits`` cells an axis.
    Points in one cell keep their order. Padding and points that are not finite sort last, with the code ``8 ** bits``.

    Args:
        points: ``(B, N, 3)``.
        bits: 1 to 20.
        mask: boolean ``(B, N)``, True for a real point.

    Example:
        >>> points = torch.tensor([[[1.0, 1, 1], [0, 0, 0], [1, 0, 0]]])
        >>> order, inverse, codes = morton_serialize(points, bits=1)
        >>> order.tolist(), codes.tolist()
        ([[1, 2, 0]], [[7, 0, 4]])
    """
    return serialize(points, "morton", bits=bits, mask=mask)


@fork_safe
def serialize(points: Tensor, curve: Curve, *, bits: int = 10, mask: Tensor | None = None) -> Serialization:
    """`morton_serialize` along any of the curves."""
    shapes = Shapes()
    shapes.check("points", points, "B N 3")
    shapes.mask("mask", mask, "B N")
    if not 1 <= bits <= _MAX_BITS:
        raise ValueError(f"bits must be between 1 and {_MAX_BITS}, got {bits}")
    mask = mask_or_all(usable_rows(mask, points), points)
    codes = CURVES[curve](_quantize(points.detach(), mask, bits), bits).masked_fill(~mask, 8**bits)
    order = codes.argsort(dim=1, stable=True)
    places = torch.arange(order.shape[1], device=order.device).expand_as(order)
    return Serialization(order, torch.empty_like(order).scatter(1, order, places), codes)


def _quantize(points: Tensor, mask: Tensor, bits: int) -> Tensor:
    if not points.numel():
        return points.long()
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    shifted = zero_padding(points - torch.where(mask[..., None], points, torch.inf).amin(1, keepdim=True), mask)
    side = shifted.amax((1, 2), keepdim=True).clamp(min=torch.finfo(points.dtype).tiny)
    return (shifted / side * 2**bits).long().clamp(0, 2**bits - 1)


def _morton_codes(cells: Tensor, bits: int) -> Tensor:
    place = torch.arange(bits, device=cells.device)
    x, y, z = (((cells[..., None] >> place) & 1) << 3 * place).sum(-1).unbind(-1)
    return x << 2 | y << 1 | z


def _xyz_codes(cells: Tensor, bits: int) -> Tensor:
    x, y, z = cells.unbind(-1)
    return x << 2 * bits | y << bits | z


def _hilbert_codes(cells: Tensor, bits: int) -> Tensor:
    """Skilling's transform: undo each level's turns and mirrors, interleave, and decode the Gray code."""
    axes = list(cells.unbind(-1))
    for level in range(bits - 1, 0, -1):
        lower = (1 << level) - 1
        for axis in range(3):
            mirrored = (axes[axis] >> level) & 1
            exchanged = (axes[0] ^ axes[axis]) & lower * (1 - mirrored)
            axes[axis] = axes[axis] ^ exchanged
            axes[0] = axes[0] ^ exchanged ^ lower * mirrored
    codes = _morton_codes(torch.stack(axes, -1), bits)
    for shift in (1, 2, 4, 8, 16, 32):
        codes = codes ^ codes >> shift
    return codes


CURVES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "morton": _morton_codes,
    "hilbert": _hilbert_codes,
    "xyz": _xyz_codes,
}
