"""What speaks for and against a warp, as a few numbers free of unit and frame."""

from torch import Tensor

from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.surface_pair import SurfacePair
from malca.ops.neighbors import NeighborIndex
from malca.scans.matched import MatchedPair

WARP_EVIDENCE = (
    "matched_share", "mean_match_chance", "source_overlap", "target_overlap", "mean_gap", "mean_likeness",
    "unlike_share", "expected_source_gap", "expected_target_gap", "mean_distance_to_match", "unmatched_share",
    "mean_strain", "max_strain", "violation_rate", "has_viewpoint",
)  # fmt: skip


def gather_warp_evidence(
    matched: MatchedPair, surfaces: SurfacePair, correspondences: Correspondences, motions: NodeMotions
) -> dict[str, Tensor]:
    source, target, places = matched.source, matched.target, motions.move(surfaces.attachment)
    points, targets = surfaces.source.points, surfaces.target.points
    gaps, partners = (part[:, 0] for part in surfaces.target.tree.query(places))
    target_gaps = NeighborIndex(places).query(targets)[0][:, 0]
    touching, own = (gaps < 1.2).float(), source.nearest_feature
    scores = (matched.vectors[0][own] * matched.vectors[1][target.nearest_feature[partners]]).sum(1)
    likeness = (scores - matched.log_partitions[0][own]).clamp(min=-12)
    expected = matched.overlap_logits[0][own].sigmoid(), matched.overlap_logits[1][target.nearest_feature].sigmoid()
    unheld = (
        NeighborIndex(correspondences.source).query(points, 1, 40)[0].clamp(max=40)
        if len(correspondences.source)
        else gaps * 0 + 40
    )
    links = source.encoding.pyramid[0].neighbors.long()
    strain = ((places[links] - places[:, None]).norm(dim=-1) - (points[links] - points[:, None]).norm(dim=-1)).abs()
    seen_through = 0 * gaps
    if target.free_space is not None:
        seen_through = (target.free_space.classify(places[None])[0][0] & (gaps > 2)).float()

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum() / (weights.sum() + 1)

    figures = {
        "matched_share": correspondences.weights.sum() / len(source.level.points),
        "mean_match_chance": mean(correspondences.weights, correspondences.weights),
        "source_overlap": touching.mean(),
        "target_overlap": (target_gaps < 1.2).float().mean(),
        "mean_gap": mean(gaps, touching),
        "mean_likeness": mean(likeness, touching),
        "unlike_share": mean((likeness < -7).float(), touching),
        "expected_source_gap": mean(gaps.clamp(max=6), expected[0]),
        "expected_target_gap": mean(target_gaps.clamp(max=6), expected[1]),
        "mean_distance_to_match": unheld.mean().log(),
        "unmatched_share": (unheld > 8).float().mean(),
        "mean_strain": (strain.mean() + 1e-3).log(),
        "max_strain": strain.max().log1p(),
        "violation_rate": (seen_through.mean() + 0.003).log(),
        "has_viewpoint": gaps.new_tensor(target.viewpoint is not None),
    }
    return {name: figure.nan_to_num(0, 0, 0) for name, figure in figures.items()}
