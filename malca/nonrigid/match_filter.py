"""GraphSCNet's learned match filter (Qin et al. 2023), made small and independent of the frames.

A right match keeps its distances to the right matches that share its nodes of the deformation graph. Each layer sums
the other matches' states under that relation, and under wider ones that expose a whole limb matched to its twin.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from malca.matching.hypotheses import MatchSet
from malca.nn.scorer import NamedInputs
from malca.nonrigid.graph import DeformationGraph

# What the matcher knows about a match, and how well it fits the rigid motion of its surroundings.
CUES = (
    "source_log_share", "target_log_share", "source_overlap", "target_overlap", "feature_cosine", "rematched",
    "guide_spread", "guide_distance", "guide_normal_cosine",
)  # fmt: skip
_LOCAL_FIT = ("normal_cosine", "signed_normal_cosine", "has_facing", "local_residual")
_RELATIONS = 10
_HALVED_ABOVE, _MOST_VOTERS = 480, 1600


class Candidates(NamedTuple):
    """An end ``(K, 7)`` is position, normal and facing. ``cues`` ``(K, len(CUES))`` may be zeros."""

    source: Tensor
    target: Tensor
    cues: Tensor

    def take(self, rows: Tensor | slice) -> "Candidates":
        return Candidates(*(part[rows] for part in self))


class MatchFilter(NamedInputs):
    def __init__(self, width: int = 48, layers: int = 4) -> None:
        self.width, self.depth = width, layers
        super().__init__((*CUES, *_LOCAL_FIT))

    @override
    def build(self, inputs: int) -> None:
        width, layers = self.width, self.depth
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
        nn.init.constant_(self.get_parameter("head.1.bias"), -3)  # until it is fitted, it keeps nothing

    def forward(self, candidates: Candidates, graph: DeformationGraph) -> Tensor:
        """The log odds ``(K,)`` that each match is right.

        Many are judged in interleaved parts, each of which stands for the whole: in half the time, and linear memory.
        """
        count = len(candidates.cues)
        parts, logits = max(-(-count // _MOST_VOTERS), 2 * (count > _HALVED_ABOVE)), candidates.cues.new_empty(count)
        for part in range(parts):
            own = candidates.take(slice(part, None, parts))
            logits[part::parts] = self._judge(own, graph, min(count, _MOST_VOTERS) / len(own.cues))
        return logits

    def _judge(self, candidates: Candidates, graph: DeformationGraph, votes_each: float) -> Tensor:
        relations, own = _relate(candidates, graph)
        states = self.embed(self.select(dict(zip(self.available, (*candidates.cues.T, *own.T), strict=True))))
        for layer in self.layers:
            states = layer(states, relations, votes_each)
        return self.head(states)[:, 0]


class _Layer(nn.Module):
    """Sums are passed on as logarithms, so that a linear map can take their ratios."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.votes = nn.LayerNorm(width), nn.Linear(width, 4 * _RELATIONS)
        self.mlp = nn.Sequential(nn.Linear(width + 8 * _RELATIONS, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, states: Tensor, relations: Tensor, votes_each: float) -> Tensor:
        normed = self.norm(states)
        votes = self.votes(normed).sigmoid().T.unflatten(0, (_RELATIONS, -1))
        own = votes * relations.diagonal(dim1=1, dim2=2)[:, None]
        sums = torch.lerp(own, votes @ relations.mT, votes_each).flatten(0, 1).T
        return states + self.mlp(torch.cat([normed, sums.log1p() - 2, (sums + 1) / (sums.amax(0) + 1) - 0.5], 1))


@torch.no_grad()
def _relate(candidates: Candidates, graph: DeformationGraph) -> tuple[Tensor, Tensor]:
    """Relations ``(R, K, K)`` between the matches, and the columns of `_LOCAL_FIT`."""
    (p, n, own_facing), (q, m, facing) = (end.split([3, 3, 1], 1) for end in candidates[:2])
    apart, target_apart = torch.cdist(p, p), torch.cdist(q, q)
    stretch = target_apart - apart
    members = graph.membership(*graph.attach(p)[:2]).sqrt()
    relations = p.new_empty(_RELATIONS, len(p), len(p))
    kept, linked, follows, near, roughly_follows, loosely_kept, competes, tears, turns_alike, near_alike = relations
    torch.mm(members, members.T, out=linked)
    _window(apart, 14, near)
    _window(stretch, 2, kept).mul_(linked)
    matches = MatchSet(p, q, torch.ones_like(p[:, 0]), False)
    poses = matches.refit(matches.fit(kept).matrix, 2.5)
    torch.mul(linked, matches.inliers(poses, 2.5), out=follows)
    torch.mul(near, matches.inliers(poses, 5), out=roughly_follows)
    _window(stretch / (apart + 10), 0.2, loosely_kept)
    _window(target_apart, 4, competes).addcmul_(competes, loosely_kept, value=-1)
    torch.mul(near, stretch.div_(8).clamp_(0, 1), out=tears)
    # A patch that is matched to another side of its limb keeps its distances, but turns unlike the rest.
    rotations = poses[:, :3, :3].flatten(1)
    torch.addmm(p.new_tensor(-1.5), rotations, rotations.T, alpha=2.5 / 3, out=turns_alike).clamp_(min=0)
    torch.mul(turns_alike, _window(apart, 40, near_alike), out=near_alike)
    cosine = ((poses[:, :3, :3] @ n[..., None])[..., 0] * m).sum(1, keepdim=True)
    gap = ((poses[:, :3] @ F.pad(p, (0, 1), value=1)[..., None])[..., 0] - q).norm(dim=1, keepdim=True)
    own = cosine.abs(), cosine * own_facing * facing, (own_facing * facing).abs(), gap.log1p()
    return relations, torch.cat(own, 1)


def _window(values: Tensor, radius: float, out: Tensor) -> Tensor:
    return torch.addcmul(values.new_ones(()), values, values, value=-(radius**-2), out=out).clamp_(min=0)
