"""Fitting the non-rigid stages that follow the network, on what that network really gives."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.geometry.scale import shared_voxel_size
from malca.geometry.surface import Surface
from malca.io import PointCloud
from malca.nonrigid.candidates import rematched
from malca.nonrigid.embedded import ONTO_SURFACE, follow_surface
from malca.nonrigid.evidence import WarpEvidence
from malca.nonrigid.graph import DeformationGraph
from malca.nonrigid.match_filter import Candidates, MatchFilter
from malca.nonrigid.pipeline import WarpPipeline
from malca.nonrigid.search import propose_warps
from malca.nonrigid.starts import start_from
from malca.nonrigid.surface_pair import SurfacePair
from malca.nonrigid.verdict import RIGHT_WITHIN
from malca.registrar import MaLCARegistrar
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.scans.prepared import PreparedScan
from malca.simulation.posed import Mixture, PosedScan
from malca.training.scenes import draw_scene
from malca.training.scorers import fit_scorer, minimize
from malca.training.truth import TrueWarp, known_pairs

_INLIER = 1.0  # cells of the matching level
_PAIRS_PER_SCENE, _PASSES, _PROPOSALS, _POINTS_PER_WARP = 3, 3, 3, 300
_SPARSE_POINTS = (100, 4000)


class _Example(NamedTuple):
    candidates: Candidates
    graph: DeformationGraph
    labels: Tensor


def fit_match_filter(registrar: MaLCARegistrar, sources: Mixture, scenes: int, seed: int) -> None:
    """First on the rematcher's output; then also on the matches that are guided by the warps which that gives."""
    rng, examples = np.random.default_rng([seed, 4]), []
    registrar.match_filter.use_inputs(registrar.match_filter.available)
    for again in (False, True)[: 1 + registrar.config.search]:
        for _, matched, surfaces, truth in _pairs(registrar, sources, -(-scenes // 2), rng, False, whole_pairs=1):
            if truth is not None:
                examples += _filter_examples(registrar, matched, surfaces, truth, again)
        _fit(registrar.match_filter, examples, rng)


@torch.no_grad()
def _filter_examples(
    registrar: MaLCARegistrar, matched: MatchedPair, surfaces: SurfacePair, truth: TrueWarp, again: bool
) -> list[_Example]:
    met = []

    def judge(candidates: Candidates, graph: DeformationGraph) -> Tensor:
        met.append(candidates)
        return registrar.match_filter(candidates, graph)

    if again:
        list(islice(propose_warps(matched, surfaces, registrar.rematcher, judge, registrar.config.warp), 2))
    else:
        met.append(rematched(matched, registrar.rematcher))
    errors = [(truth(each.source[:, :3]) - each.target[:, :3]).norm(dim=1) / matched.cell for each in met]
    labels = [(6 * (1.1 * _INLIER - error)).sigmoid() for error in errors]
    return [_Example(each, surfaces.graph, label) for each, label in zip(met, labels, strict=True) if len(label)]


def _fit(match_filter: MatchFilter, examples: list[_Example], rng: np.random.Generator) -> None:
    def loss() -> Tensor:
        candidates, graph, labels = examples[rng.integers(len(examples))]
        if rng.random() < 0.2:
            candidates, labels = _as_from_elsewhere(candidates, labels, rng)
        return F.binary_cross_entropy_with_logits(match_filter(candidates, graph), labels)

    minimize(match_filter, loss, _PASSES * len(examples), 4e-3)


def _as_from_elsewhere(candidates: Candidates, labels: Tensor, rng: np.random.Generator) -> tuple[Candidates, Tensor]:
    """Users' own matches have no cues and no facing; they may be sparse, all right, or partly random."""
    share = np.exp(rng.uniform(np.log(min(1, 80 / len(labels))), 0))
    odds = share * torch.where(labels > 0.5, 1, rng.choice([0.0, 0.3, 1]))
    kept = torch.from_numpy(rng.random(len(labels))) < odds
    kept[labels.argmax()] = True
    (source, target, cues), labels = candidates.take(kept), labels[kept]
    swapped = torch.from_numpy(rng.random(len(labels)) < max(0, rng.uniform(-0.6, 0.6)))
    target = torch.where(swapped[:, None], target[rng.permutation(len(labels))], target)
    return Candidates(F.pad(source[:, :6], (0, 1)), F.pad(target[:, :6], (0, 1)), 0 * cues), labels * ~swapped


def fit_warp_verifier(registrar: MaLCARegistrar, sources: Mixture, scenes: int, seed: int) -> None:
    """On every proposal for pairs with a partial view; two whole shapes are judged by their bare surface."""
    evidence, labels, rng = [], [], np.random.default_rng([seed, 5])
    with torch.no_grad():
        for _, matched, surfaces, truth in _pairs(registrar, sources, scenes, rng, strangers=True, whole_pairs=0):
            warps = propose_warps(matched, surfaces, registrar.rematcher, registrar.match_filter, registrar.config.warp)
            for matches, motions in islice(warps, _PROPOSALS):
                if rng.random() < 0.5:  # it judges the finished warp too
                    motions = follow_surface(surfaces, matches, motions, ONTO_SURFACE, stride=2)
                moved = surfaces.moved(motions)
                figures = WarpEvidence(matched, surfaces, matches, moved).overall()
                evidence.append({name: figure[None] for name, figure in figures.items()})
                labels.append(0.0 if truth is None else _rightness(_errors(truth, surfaces, moved).mean()))
    loss = F.binary_cross_entropy_with_logits
    fit_scorer(registrar.verifier, evidence, torch.tensor(labels), loss, seed, steps=300)


def fit_point_verifier(registrar: MaLCARegistrar, sources: Mixture, scenes: int, seed: int) -> None:
    """On the warps that the pipeline returns, with its verdicts."""
    pipeline, evidence, labels, rng = registrar.pipeline(), [], [], np.random.default_rng([seed, 6])
    assert isinstance(pipeline, WarpPipeline)
    with torch.no_grad():
        for pair, matched, surfaces, truth in _pairs(registrar, sources, scenes, rng, strangers=True, whole_pairs=1):
            found = pipeline.find(pair, matched, surfaces, start_from(None, matched, surfaces))
            rows = torch.from_numpy(rng.integers(len(surfaces.source.points), size=_POINTS_PER_WARP))
            evidence.append({name: figure[rows] for name, figure in pipeline.judge(found, 1.0)[2].items()})
            right = 0 * rows if truth is None else _errors(truth, surfaces, found.evidence.moved)[rows] < RIGHT_WITHIN
            labels.append(right.float())
    loss = F.binary_cross_entropy_with_logits
    fit_scorer(registrar.point_verifier, evidence, torch.cat(labels), loss, seed, steps=300)


def _errors(truth: TrueWarp, surfaces: SurfacePair, moved: Surface) -> Tensor:
    return (truth(surfaces.source.points) - moved.points).norm(dim=1)


def _rightness(error: Tensor) -> float:
    """A soft label, so that the verifier also learns which of two poor warps is the better."""
    return float(1 / (1 + (error / RIGHT_WITHIN) ** 4))


def _pairs(
    registrar: MaLCARegistrar,
    sources: Mixture,
    scenes: int,
    rng: np.random.Generator,
    strangers: bool,
    whole_pairs: int,
) -> Iterator[tuple[ScanPair, MatchedPair, SurfacePair, TrueWarp | None]]:
    """Some pairs of each scene, among them at most ``whole_pairs`` of two whole shapes, which are slow.

    ``strangers`` adds some without a truth: with the scene before, and of noise.
    """
    stranger, config, encoder = None, registrar.config, registrar.encoder()
    for _ in trange(scenes, unit="scene", desc="warps", disable=None):
        scans = draw_scene(sources, rng)[:3]
        told = config.search and rng.random() < 0.9
        # Few points fit anything more easily, which the verifier must have seen.
        kept = int(np.exp(rng.uniform(*np.log(_SPARSE_POINTS)))) if strangers and rng.random() < 0.2 else None
        clouds = [_prepare(registrar, scan, kept, rng) for scan in scans]
        size = shared_voxel_size([cloud.own_size for cloud in clouds])
        pairs = [(i, j, clouds[j]) for i, j in known_pairs(scans)[:_PAIRS_PER_SCENE]]
        if strangers and stranger is not None and 0.5 < stranger.own_size / size < 2 and rng.random() < 0.4:
            pairs.append((0, -1, stranger))
        scan_pairs = [(i, j, ScanPair(clouds[i], target, size, encoder)) for i, j, target in pairs]
        if kept:
            draw, stretch = rng.normal if rng.random() < 0.5 else rng.uniform, rng.uniform(0.4, 1, 3)
            one, other = (stretch * draw(size=(int(kept * rng.uniform(0.3, 1)), 3)) for _ in range(2))
            scan_pairs.append((0, -1, registrar.pair(one, other)))
        whole = [entry for entry in scan_pairs if all(scan.outside for scan in entry[2].scans)]
        for i, j, pair in (entry for entry in scan_pairs if entry not in whole[whole_pairs:]):
            matched = pair.match_fused(config.warp.scales if config.search else (1.0,), "origin" if told else "none")
            truth = None if j < 0 else TrueWarp(scans, i, j, matched.source.frame, matched.target.frame)
            yield pair, matched, SurfacePair.of(pair, matched), truth
        stranger = clouds[0]


def _prepare(registrar: MaLCARegistrar, scan: PosedScan, kept: int | None, rng: np.random.Generator) -> PreparedScan:
    if scan.mesh is not None and kept is None and rng.random() < 0.6:
        return registrar.prepare(PointCloud(scan.mesh[0], faces=scan.mesh[1]))
    return registrar.prepare(rng.permutation(scan.points)[:kept], viewpoint=scan.viewpoint)
