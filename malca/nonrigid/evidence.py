"""What speaks for and against a warp, as a few numbers free of unit and frame."""

import torch
from torch import Tensor

from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.problem import Problem
from malca.ops.neighbors import NeighborIndex
from malca.rigid.refinement import Anchors
from malca.scans.pair import Pairing

WARP_EVIDENCE_SIZE = 15


def gather_warp_evidence(pairing: Pairing, problem: Problem, anchors: Anchors, motions: NodeMotions) -> Tensor:
    source, target, places = pairing.source, pairing.target, motions.move(problem.attachment)
    points, targets = problem.source.points, problem.target.points
    gaps, partners = (part[:, 0] for part in problem.target.tree.query(places))
    target_gaps = NeighborIndex(places).query(targets)[0][:, 0]
    touching, own = (gaps < 1.2).float(), source.nearest_feature
    scores = (pairing.vectors[0][own] * pairing.vectors[1][target.nearest_feature[partners]]).sum(1)
    likeness = (scores - pairing.log_partitions[0][own]).clamp(min=-12)
    expected = pairing.overlap_logits[0][own].sigmoid(), pairing.overlap_logits[1][target.nearest_feature].sigmoid()
    unheld = (
        NeighborIndex(anchors.source).query(points, 1, 40)[0].clamp(max=40) if len(anchors.source) else gaps * 0 + 40
    )
    links = source.encoding.pyramid[0].neighbors.long()
    strain = ((places[links] - places[:, None]).norm(dim=-1) - (points[links] - points[:, None]).norm(dim=-1)).abs()
    seen_through = 0 * gaps
    if target.free_space is not None:
        seen_through = (target.free_space.classify(places[None])[0][0] & (gaps > 2)).float()

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum() / (weights.sum() + 1)

    figures = [
        anchors.weights.sum() / len(source.level.points), mean(anchors.weights, anchors.weights),
        touching.mean(), (target_gaps < 1.2).float().mean(), mean(gaps, touching),
        mean(likeness, touching), mean((likeness < -7).float(), touching),
        mean(gaps.clamp(max=6), expected[0]), mean(target_gaps.clamp(max=6), expected[1]),
        unheld.mean().log(), (unheld > 8).float().mean(), (strain.mean() + 1e-3).log(), strain.max().log1p(),
        (seen_through.mean() + 0.003).log(), gaps.new_tensor(target.viewpoint is not None),
    ]  # fmt: skip
    return torch.stack(figures).nan_to_num(0, 0, 0)
