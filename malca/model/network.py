"""The learned stages joined: backbone, MCA layers and matcher."""

from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from malca._tensors import pad, real_rows
from malca.config import Config
from malca.geometry.pyramid import Pyramid, stack_pyramids
from malca.matches import Matches
from malca.nn.attention import Attention
from malca.nn.kpfcn import KPFCN, upsample
from malca.nn.mamba import Mamba
from malca.nn.matcher import DualSoftmaxMatcher
from malca.nn.mca import MCALayer


class Encoding(NamedTuple):
    """What the backbone makes of one cloud, whatever its partner."""

    pyramid: Pyramid
    features: Tensor  # at the matching level
    context: Tensor  # at the MCA layers' level


class PairBatch(NamedTuple):
    """Pairs may share clouds, each of which goes through the backbone once."""

    pyramids: list[Pyramid]
    pairs: list[tuple[int, int]]  # source and target, as places in ``pyramids``

    def to(self, device: torch.device) -> "PairBatch":
        return PairBatch([tuple(level.to(device) for level in pyramid) for pyramid in self.pyramids], self.pairs)


class NetworkOutput(NamedTuple):
    """Padded, at the matching level, with points in voxels. The first six are `DualSoftmaxMatcher`'s arguments."""

    source_features: Tensor
    target_features: Tensor
    source_points: Tensor
    target_points: Tensor
    source_mask: Tensor | None
    target_mask: Tensor | None
    matches: Matches


class Network(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        context, widths = config.context, config.backbone.widths
        self.level, self.context_level, width = config.backbone.output_level, context.level, context.width
        if not self.level <= self.context_level < len(widths):
            raise ValueError(f"context.level must be from {self.level} to {len(widths) - 1}, got {self.context_level}")
        options = {name: value for name, value in asdict(context).items() if name not in ("layers", "level", "width")}
        if context.mixer == "attention":
            options = {name: options[name] for name in ("heads", "mixer", "rotary", "mlp_input")}
        self.backbone = KPFCN(config.backbone)
        self.context_head = nn.Linear(widths[self.context_level], width)
        self.layers = nn.ModuleList(MCALayer(width, unit=config.rotary_unit, **options) for _ in range(context.layers))
        self.fusion = _Fusion(widths[self.level], width) if self.context_level > self.level else None
        self.matcher = DualSoftmaxMatcher(width, unit=config.rotary_unit, **asdict(config.matcher))
        for module in self.layers.modules():
            _start_as_identity(module)

    @property
    def device(self) -> torch.device:
        return self.context_head.weight.device

    def forward(self, batch: PairBatch) -> NetworkOutput:
        (source, source_mask), (target, target_mask) = map(pad, self.features(batch))
        source_points, target_points = (
            pad([batch.pyramids[pair[side]][self.level].points for pair in batch.pairs])[0] for side in (0, 1)
        )
        arguments = source, target, source_points, target_points, source_mask, target_mask
        return NetworkOutput(*arguments, self.matcher(*arguments))

    def features(self, batch: PairBatch, *, mca: bool = True) -> tuple[list[Tensor], list[Tensor]]:
        """The source's and the target's features of each pair, without padding."""
        encodings = self.encode(batch.pyramids)
        return self.interact([encodings[i] for i, _ in batch.pairs], [encodings[j] for _, j in batch.pairs], mca=mca)

    def encode(self, pyramids: list[Pyramid]) -> list[Encoding]:
        stack = stack_pyramids(pyramids)
        decoded = self.backbone(stack)
        features = decoded[self.level].split(stack[self.level].lengths)
        contexts = self.context_head(decoded[self.context_level]).split(stack[self.context_level].lengths)
        return [Encoding(*parts) for parts in zip(pyramids, features, contexts, strict=True)]

    def interact(
        self, sources: list[Encoding], targets: list[Encoding], *, mca: bool = True
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each pair's features at the matching level, after the MCA layers have let its clouds see each other."""
        source, source_mask = pad([side.context for side in sources])
        target, target_mask = pad([side.context for side in targets])
        points = (pad([side.pyramid[self.context_level].points for side in sides])[0] for sides in (sources, targets))
        places = (*points, source_mask, target_mask)
        for layer in self.layers if mca else ():
            source, target = layer(source, target, *places)
        return self._descend(sources, source), self._descend(targets, target)

    def alone(self, encoding: Encoding) -> Tensor:
        """A cloud's features at the matching level with no partner, as the steps without MCA layers train them."""
        return self._descend([encoding], encoding.context[None])[0]

    def _descend(self, sides: list[Encoding], context: Tensor) -> list[Tensor]:
        """From the padded ``context`` ``(B, N, C)`` to each side's features at the matching level."""
        features = real_rows(context, [side.context.shape[0] for side in sides])
        if self.fusion is not None:
            stack, own = stack_pyramids([side.pyramid for side in sides]), torch.cat([side.features for side in sides])
            features = self.fusion(stack, own, features, self.level, self.context_level)
        return list(features.split([side.features.shape[0] for side in sides]))


@torch.no_grad()
def _start_as_identity(module: nn.Module) -> None:
    """The MCA layers join a trained backbone: at first they add nothing, and attend to features like their own."""
    if isinstance(module, Mamba):
        module.out_proj.weight.zero_()
    if isinstance(module, Attention):
        module.key.weight.copy_(nn.init.orthogonal_(module.query.weight))
        for parameter in module.mlp[-1].parameters():
            parameter.zero_()


class _Fusion(nn.Module):
    """Brings coarse context down to the matching level and mixes it with the features there."""

    def __init__(self, in_dim: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(in_dim, width)
        self.mlp = nn.Sequential(nn.Linear(in_dim + width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def forward(self, pyramid: Pyramid, features: Tensor, context: Tensor, level: int, context_level: int) -> Tensor:
        context = self.norm(context).to(features.dtype)
        for depth in range(context_level - 1, level - 1, -1):
            context = upsample(context, pyramid, depth)
        return self.head(features) + self.mlp(torch.cat([features, context], -1))
