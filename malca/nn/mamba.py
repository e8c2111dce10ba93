"""The Mamba block, and the two-way encoder over serialised points."""

import math
from collections.abc import Sequence
from typing import Literal, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca._tensors import Shapes, flag_unusable, mask_or_all, take_rows, usable_rows, zero_padding
from malca.geometry.serialization import CURVES, Curve, serialize
from malca.ops.scan import selective_scan
from malca.ops.threads import fork_safe

SecondScan = Literal["channels", "tokens"]

_CHUNK = 2048


def _join(chunks: Sequence[Tensor]) -> Tensor:
    return chunks[0] if len(chunks) == 1 else torch.cat(list(chunks), 1)


class Mamba(nn.Module):
    """A causal Mamba-1 mixer from ``(B, L, dim)`` to the same. State dicts of ``mamba_ssm.Mamba`` load into it."""

    def __init__(self, dim: int, d_state: int = 16, d_conv: int = 4, expand: int = 2) -> None:
        super().__init__()
        inner, rank = expand * dim, math.ceil(dim / 16)
        self.in_proj = nn.Linear(dim, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, d_conv, groups=inner)
        self.x_proj = nn.Linear(inner, rank + 2 * d_state, bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.out_proj = nn.Linear(inner, dim, bias=False)
        with torch.no_grad():
            steps = torch.empty(inner).uniform_(math.log(1e-3), math.log(1e-1)).exp()
            self.dt_proj.bias.copy_(steps.expm1().log())

    def forward(self, sequence: Tensor) -> Tensor:
        # All but the scan goes in chunks: temporaries that leave the cache make long sequences cost more per token.
        parts = [self._prepare(sequence, start) for start in range(0, max(1, sequence.shape[1]), _CHUNK)]
        xs, gates, steps, Bs, Cs = zip(*parts, strict=True)
        y = selective_scan(_join(xs), _join(steps), -self.A_log.exp(), _join(Bs), _join(Cs))
        chunks = zip(y.split(_CHUNK, 1), xs, gates, strict=True)
        return _join([self.out_proj(torch.addcmul(y, x, self.D.to(x.dtype)) * gate) for y, x, gate in chunks])

    def _prepare(self, sequence: Tensor, start: int) -> tuple[Tensor, ...]:
        """One chunk's input to the scan, its gate, and the scan's step, B and C."""
        before, states = min(start, self.conv1d.kernel_size[0] - 1), self.A_log.shape[1]
        x, gate = self.in_proj(sequence[:, start - before : start + _CHUNK]).chunk(2, -1)
        x = F.silu(self._causal_conv(x)[:, before:])
        step, B, C = self.x_proj(x).split([self.dt_proj.in_features, states, states], -1)
        return x, F.silu(gate[:, before:]), F.softplus(self.dt_proj(step)), B, C

    def _causal_conv(self, x: Tensor) -> Tensor:
        """A sum of shifted copies keeps channels innermost, which the scan wants and ``conv1d`` does not offer."""
        assert self.conv1d.bias is not None
        taps = self.conv1d.weight[:, 0].T.contiguous().to(x.dtype)
        out = self.conv1d.bias.to(x.dtype)
        for shift, tap in enumerate(taps.flip(0)):
            out = torch.addcmul(out, F.pad(x, (0, 0, shift, 0))[:, : x.shape[1]] if shift else x, tap)
        return out


class EncoderOptions(TypedDict, total=False):
    """The keywords of `BiMambaEncoder`."""

    depth: int
    order: Curve
    second_scan: SecondScan
    d_state: int
    d_conv: int
    expand: int


class BiMambaEncoder(nn.Module):
    """Gives each point the context of its own cloud, in time linear in the number of points (eq. 3-5).

    Points are sorted along a space-filling curve and scanned by two Mamba blocks, whose outputs are mixed with learned
    weights for each channel and added to the input.

    Args:
        dim: the features' width.
        depth: how many such layers follow each other.
        order: ``"morton"``, ``"hilbert"`` or ``"xyz"``.
        second_scan: ``"channels"`` flips the channels, as the paper does, so both scans run the same way along the
            curve. ``"tokens"`` runs the second one backwards, so that every point hears from every other.
        d_state, d_conv, expand: the sizes of each `Mamba` block.

    Shape:
        ``features`` ``(B, N, dim)``, ``points`` ``(B, N, 3)`` and a boolean ``mask`` ``(B, N)`` give ``(B, N, dim)``,
        in the caller's order, with zeros for padding.

    Example:
        >>> BiMambaEncoder(32)(torch.randn(2, 50, 32), torch.rand(2, 50, 3)).shape
        torch.Size([2, 50, 32])
    """

    def __init__(
        self,
        dim: int,
        *,
        depth: int = 1,
        order: Curve = "morton",
        second_scan: SecondScan = "channels",
        d_state: int = 16,
        d_conv: int = 4,
        expand: int = 2,
    ) -> None:
        super().__init__()
        if order not in CURVES:
            raise ValueError(f"order must be one of {', '.join(CURVES)}, got {order!r}")
        if second_scan not in ("channels", "tokens"):
            raise ValueError(f"second_scan must be channels or tokens, got {second_scan!r}")
        self.dim, self.order, self.second_scan = dim, order, second_scan
        self.layers = nn.ModuleList(_TwoScans(dim, d_state, d_conv, expand) for _ in range(depth))

    @fork_safe
    def forward(self, features: Tensor, points: Tensor, mask: Tensor | None = None) -> Tensor:
        Shapes(C=self.dim).cloud("", features, points, mask)
        usable = usable_rows(mask, features, points)
        order, inverse, _ = serialize(points, self.order, mask=usable)
        sequence = take_rows(zero_padding(features, usable), order)
        reversal = _reversal(mask_or_all(usable, points)) if self.second_scan == "tokens" else None
        for layer in self.layers:
            sequence = layer(sequence, reversal)
        return flag_unusable(zero_padding(take_rows(sequence, inverse), usable), mask, usable)


def _reversal(mask: Tensor) -> Tensor:
    """Reverses each sequence within its length. Padding stays last, where a causal scan cannot hear it."""
    places, lengths = torch.arange(mask.shape[1], device=mask.device), mask.sum(1, keepdim=True)
    return torch.where(places < lengths, lengths - 1 - places, places)


class _TwoScans(nn.Module):
    def __init__(self, dim: int, d_state: int, d_conv: int, expand: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.first, self.second = Mamba(dim, d_state, d_conv, expand), Mamba(dim, d_state, d_conv, expand)
        self.first_weight, self.second_weight = (nn.Parameter(torch.full((dim,), 0.5)) for _ in range(2))

    def forward(self, sequence: Tensor, reversal: Tensor | None) -> Tensor:
        def flip(values: Tensor) -> Tensor:
            return values.flip(-1) if reversal is None else take_rows(values, reversal)

        normed = self.norm(sequence)
        return sequence + self.first_weight * self.first(normed) + self.second_weight * flip(self.second(flip(normed)))
