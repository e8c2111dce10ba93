"""The Mamba and cross-attention layer."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Unpack

from malca._tensors import Shapes, flag_unusable, mask_or_all, usable_rows, zero_padding
from malca.nn.attention import Attention, MlpInput
from malca.nn.mamba import BiMambaEncoder, EncoderOptions
from malca.nn.rotary import rotary_positions
from malca.ops.threads import fork_safe

Mixer = Literal["mamba", "attention"]
_FEW_POINTS = 400


class _Cloud(NamedTuple):
    features: Tensor
    positions: Tensor
    mask: Tensor | None

    def padded(self, length: int) -> tuple[Tensor, Tensor, Tensor]:
        rows = (0, length - self.features.shape[1])
        mask = F.pad(mask_or_all(self.mask, self.positions), rows)
        return F.pad(self.features, (0, 0, *rows)), F.pad(self.positions, (0, 0, *rows)), mask


class MCALayer(nn.Module):
    """Context within each cloud, then cross-attention between the two (eq. 3-8).

    Both clouds share the weights and are updated at once, so swapping the inputs swaps the outputs.

    Args:
        dim: the features' width, a multiple of ``heads``.
        heads: of the attention.
        mixer: what works within a cloud: ``"mamba"``, or ``"attention"`` for self-attention.
        mlp_input: what attention's MLP gets beside the message: the normed ``"feature"``, or its ``"query"``, as in
            eq. 8.
        rotary: whether attention sees positions, through the rotary code. It depends on the clouds' orientation.
        unit: the rotary code's length, in the points' units.
        **encoder: options of `BiMambaEncoder`, such as ``order`` and ``second_scan``.

    Shape:
        Features ``(B, N, dim)`` and ``(B, M, dim)``, points ``(B, N, 3)`` and ``(B, M, 3)``, and boolean masks
        ``(B, N)`` and ``(B, M)`` give both features, in the caller's order, with zeros for padding.

    Example:
        >>> import torch
        >>> layer = MCALayer(64)
        >>> points = torch.rand(1, 50, 3), torch.rand(1, 80, 3)
        >>> source, target = layer(torch.randn(1, 50, 64), torch.randn(1, 80, 64), *points)
        >>> source.shape, target.shape
        (torch.Size([1, 50, 64]), torch.Size([1, 80, 64]))
    """

    def __init__(
        self,
        dim: int,
        *,
        heads: int = 4,
        mixer: Mixer = "mamba",
        mlp_input: MlpInput = "feature",
        rotary: bool = False,
        unit: float = 0.08,
        **encoder: Unpack[EncoderOptions],
    ) -> None:
        super().__init__()
        if mixer not in ("mamba", "attention"):
            raise ValueError(f"mixer must be mamba or attention, got {mixer!r}")
        if mixer == "attention" and encoder:
            raise TypeError(f"self-attention takes no encoder options, got {', '.join(encoder)}")
        self.dim, self.rotary, self.unit = dim, rotary, unit
        self.within = BiMambaEncoder(dim, **encoder) if mixer == "mamba" else Attention(dim, heads, mlp_input)
        self.across = Attention(dim, heads, mlp_input)

    @fork_safe
    def forward(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        Shapes(C=self.dim).pair(
            source_features, target_features, source_points, target_points, source_mask, target_mask
        )
        source = _Cloud(source_features, source_points, usable_rows(source_mask, source_features, source_points))
        target = _Cloud(target_features, target_points, usable_rows(target_mask, target_features, target_points))
        updated = self._update(source, target)
        return flag_unusable(updated[0], source_mask, source.mask), flag_unusable(updated[1], target_mask, target.mask)

    def _update(self, source: _Cloud, target: _Cloud) -> tuple[Tensor, Tensor]:
        batch, lengths = len(source.features), (source.features.shape[1], target.features.shape[1])
        if not 0 < batch * max(lengths) <= _FEW_POINTS:
            source, target = self._encode(*source), self._encode(*target)
            return self._attend(source, target), self._attend(target, source)
        # On few points the calls cost more than the arithmetic, so both clouds go as one batch.
        both = self._encode(*map(torch.cat, zip(source.padded(max(lengths)), target.padded(max(lengths)), strict=True)))
        swapped = (
            part.roll(batch, 0) for part in (both.features, both.positions, mask_or_all(both.mask, both.positions))
        )
        updated = self._attend(both, _Cloud(*swapped))
        return updated[:batch, : lengths[0]].contiguous(), updated[batch:, : lengths[1]].contiguous()

    def _encode(self, features: Tensor, points: Tensor, mask: Tensor | None) -> _Cloud:
        positions = rotary_positions(points, mask, self.unit) if self.rotary else points
        if isinstance(self.within, BiMambaEncoder):
            return _Cloud(self.within(features, points, mask), positions, mask)
        features = zero_padding(features, mask)
        return _Cloud(self.within(features, features, mask, self._coded(positions, positions)), positions, mask)

    def _attend(self, own: _Cloud, other: _Cloud) -> Tensor:
        positions = self._coded(own.positions, other.positions)
        return zero_padding(self.across(own.features, other.features, other.mask, positions), own.mask)

    def _coded(self, own: Tensor, other: Tensor) -> tuple[Tensor, Tensor] | None:
        return (own, other) if self.rotary else None
