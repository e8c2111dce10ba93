"""The KPFCN backbone: an encoder over the whole pyramid, and a decoder that stops at the matching level."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca._tensors import gather
from malca.geometry.pyramid import Level, Pyramid, build_pyramid
from malca.nn.kpconv import KERNELS, Influence, KPConv
from malca.ops.threads import fork_safe

_SLOPE = 0.1


@dataclass(frozen=True)
class BackboneConfig:
    """The tuples have one entry for each level of the pyramid."""

    kernel: Literal["invariant", "rigid"] = "invariant"
    norm: Literal["layer", "instance"] = "layer"
    stem_width: int = 32
    widths: tuple[int, ...] = (32, 96, 128, 192)
    blocks: tuple[int, ...] = (0, 2, 2, 2)  # besides the strided one
    neighbors: tuple[int, ...] = (12, 16, 16, 16)
    bottleneck: bool = False  # whether a convolution's output is as narrow as its input
    pool_neighbors: int = 4  # of a strided block's shortcut
    upsample_neighbors: int = 3
    decoder_blocks: int = 1
    output_level: int = 1

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.blocks) == len(self.neighbors) > self.output_level > 0:
            raise ValueError(
                "widths, blocks and neighbors need one entry a level, and output_level a level above the first"
            )


class KPFCN(nn.Module):
    """Features for the points of a pyramid, at ``config.output_level`` and every level above it.

    Several clouds go through together as one `stack_pyramids`; each gets the features that it would get alone.

    Example:
        >>> backbone = KPFCN()
        >>> pyramid = backbone.build_pyramid(torch.rand(2000, 3) * 20)  # coordinates in voxels
        >>> features = backbone(pyramid)
        >>> features[1].shape == (len(pyramid[1].points), backbone.config.widths[1])
        True
    """

    def __init__(self, config: BackboneConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or BackboneConfig()
        kernel, widths = KERNELS[config.kernel], config.widths
        self.stem_kernel = kernel(summary_only=True)
        self.stem = _Unary(kernel.summary_size, config.stem_width, config)
        self.stages = nn.ModuleList(_Stage(depth, config) for depth in range(len(widths)))
        self.decoders = nn.ModuleDict(
            {str(depth): _Decoder(depth, config) for depth in range(config.output_level, len(widths) - 1)}
        )

    @fork_safe
    def build_pyramid(self, points: Tensor) -> Pyramid:
        """The pyramid that this backbone expects, for ``points`` ``(N, 3)`` in voxels."""
        return build_pyramid(points, self.config.neighbors, self.config.upsample_neighbors)

    @fork_safe
    def forward(self, pyramid: Pyramid) -> dict[int, Tensor]:
        """Maps each decoded level to its features ``(N, config.widths[level])``."""
        features = F.leaky_relu_(self.stem(self.stem_kernel.summarize(pyramid[0]), pyramid[0]), _SLOPE)
        encoded = []
        for stage in self.stages:
            features, influence = stage(features, pyramid)
            encoded.append((features, influence))
        decoded = {len(pyramid) - 1: features}
        for depth in range(len(pyramid) - 2, self.config.output_level - 1, -1):
            above = upsample(decoded[depth + 1], pyramid, depth)
            decoded[depth] = self.decoders[str(depth)](above, *encoded[depth], pyramid[depth])
        return decoded


def upsample(features: Tensor, pyramid: Pyramid, depth: int) -> Tensor:
    """Carry features from the level above ``depth`` down to it, weighted by inverse squared distance."""
    level, rows = pyramid[depth], pyramid[depth].coarser.long()
    offsets = gather(pyramid[depth + 1].points, rows) - level.points[:, None]
    weights = 1 / (offsets.square().sum(-1) + 4.0**depth / 4)
    weights = (weights / weights.sum(-1, keepdim=True)).to(features.dtype)
    return F.embedding_bag(rows, features, mode="sum", per_sample_weights=weights)


class _Norm(nn.LayerNorm):
    """Over a point's channels, or over a cloud's points."""

    def __init__(self, width: int, config: BackboneConfig) -> None:
        super().__init__(width, elementwise_affine=config.norm == "layer")

    def forward(self, features: Tensor, level: Level) -> Tensor:  # type: ignore[override]
        if self.elementwise_affine:
            return super().forward(features)
        return torch.cat([F.layer_norm(cloud.T, cloud.shape[:1]).T for cloud in features.split(list(level.lengths))])


class _Unary(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, config: BackboneConfig) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(in_dim, out_dim, bias=False), _Norm(out_dim, config)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        return self.norm(self.linear(features), level)


class _Residual(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, config: BackboneConfig) -> None:
        super().__init__()
        self.pool_neighbors, narrow = config.pool_neighbors, out_dim // 4
        hidden = narrow if config.bottleneck else out_dim
        self.reduce = _Unary(in_dim, narrow, config)
        self.conv, self.norm = KPConv(narrow, hidden, KERNELS[config.kernel]), _Norm(hidden, config)
        self.expand = _Unary(hidden, out_dim, config)
        self.shortcut = _Unary(in_dim, out_dim, config) if in_dim != out_dim else None

    def forward(self, features: Tensor, influence: Influence, centers: Level, supports: Level) -> Tensor:
        update = self.conv(F.leaky_relu_(self.reduce(features, supports), _SLOPE), influence)
        update = self.expand(F.leaky_relu_(self.norm(update, centers), _SLOPE), centers)
        if centers is not supports:
            features = gather(features, influence.rows[:, : self.pool_neighbors].long()).amax(1)
        if self.shortcut is not None:
            features = self.shortcut(features, centers)
        return F.leaky_relu_(features + update, _SLOPE)


class _Stage(nn.Module):
    """A level of the encoder: a strided block from the level below, if there is one, then plain blocks."""

    def __init__(self, depth: int, config: BackboneConfig) -> None:
        super().__init__()
        self.depth = depth
        kernel, width = KERNELS[config.kernel], config.widths[depth]
        entry = config.widths[depth - 1] if depth else config.stem_width
        if depth:
            # As in the paper's KPFCN, a bottleneck network widens after the strided block.
            strided_width = entry if config.bottleneck else width
            self.strided_kernel, self.strided = kernel(), _Residual(entry, strided_width, config)
            entry = strided_width
        self.kernel = kernel() if config.blocks[depth] else None
        self.blocks = nn.ModuleList(
            _Residual(width if i else entry, width, config) for i in range(config.blocks[depth])
        )

    def forward(self, features: Tensor, pyramid: Pyramid) -> tuple[Tensor, Influence | None]:
        level, voxel = pyramid[self.depth], 2.0**self.depth
        if self.depth:
            below = pyramid[self.depth - 1]
            features = self.strided(features, self.strided_kernel(level, below, level.finer, voxel / 2), level, below)
        influence = None if self.kernel is None else self.kernel(level, level, level.neighbors, voxel)
        for block in self.blocks:
            features = block(features, influence, level, level)
        return features, influence


class _Decoder(nn.Module):
    def __init__(self, depth: int, config: BackboneConfig) -> None:
        super().__init__()
        width = config.widths[depth]
        self.join = _Unary(config.widths[depth + 1] + width, width, config)
        self.blocks = nn.ModuleList(_Residual(width, width, config) for _ in range(config.decoder_blocks))

    def forward(self, above: Tensor, skip: Tensor, influence: Influence, level: Level) -> Tensor:
        features = F.leaky_relu_(self.join(torch.cat([above, skip], -1), level), _SLOPE)
        for block in self.blocks:
            features = block(features, influence, level, level)
        return features
