"""The whole pipeline."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from malca.config import Config
from malca.geometry.procrustes import weighted_svd
from malca.matching.rematcher import LocalRematcher
from malca.model.checkpoint import read_checkpoint, write_checkpoint
from malca.model.network import Network, NetworkOutput, PairBatch
from malca.nn.scorer import Scorer
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.embedded import ONTO_SURFACE, follow_surface
from malca.nonrigid.evidence import WARP_EVIDENCE_SIZE
from malca.nonrigid.match_filter import MatchFilter
from malca.nonrigid.search import fit_once, likely, look_at, problem_of, search_warp
from malca.ops.memory import prime_allocator
from malca.ops.threads import guard_forks, side_by_side
from malca.reporting.report import Outcome, report, report_unlike_sizes
from malca.result import Registration
from malca.rigid.evidence import EVIDENCE_SIZE
from malca.rigid.finish import refine, rematch
from malca.rigid.search import Guess, PairAt, search_pose
from malca.rigid.verdict import HOPELESS_SIZE_RATIO
from malca.scans.encoded import Scan
from malca.scans.inputs import as_length, as_pose
from malca.scans.pair import Pairing
from malca.scans.prepared import PreparedScan, prepare_cloud, prepare_pair
from malca.scans.viewpoint import ViewpointFinder, ViewpointRule

_IDENTITY_BELIEF, _INITIAL_BELIEF = 1.0, 4.0


class MaLCARegistrar(nn.Module):
    """Aligns two point clouds in any relative pose, frame and unit. ``MaLCARegistrar()`` has the shipped rigid weights.

    Example:
        >>> import numpy as np
        >>> from malca.simulation import simulate_pair
        >>> source, target, truth = simulate_pair(seed=0)
        >>> result = MaLCARegistrar().register(source, target)
        >>> result.success, np.allclose(result.transform, truth, atol=0.05)
        (True, True)
    """

    def __init__(self, *, _config: Config | None = None) -> None:
        super().__init__()
        guard_forks()
        prime_allocator()
        config, state = (_config, None) if _config else read_checkpoint("rigid")
        self.config = config
        # Weights about to be overwritten should not use up the caller's random numbers.
        with torch.random.fork_rng([], enabled=state is not None):
            self.network = Network(config)
            self.rematcher = LocalRematcher(**asdict(config.rematcher), rigid=config.rigid)
            self.viewpoint_finder = ViewpointFinder()
            self.verifier = Scorer(EVIDENCE_SIZE if config.rigid else WARP_EVIDENCE_SIZE)
            if not config.rigid:
                self.match_filter = MatchFilter()
        if state is not None:
            self.load_state_dict(state)

    @classmethod
    def from_config(cls, config: Config | str) -> "MaLCARegistrar":
        """An untrained registrar, from a `Config` or the name of a preset."""
        return cls(_config=Config.preset(config) if isinstance(config, str) else config)

    @classmethod
    def from_pretrained(cls, name_or_folder: str | Path = "rigid") -> "MaLCARegistrar":
        """Shipped weights by name, or a folder written by `save_pretrained`."""
        config, state = read_checkpoint(name_or_folder)
        with torch.random.fork_rng([]):
            registrar = cls.from_config(config)
        registrar.load_state_dict(state)
        return registrar

    def save_pretrained(self, folder: str | Path, *, dtype: torch.dtype = torch.float32) -> None:
        write_checkpoint(Path(folder), self.config, self.state_dict(), dtype)

    def forward(self, batch: PairBatch) -> NetworkOutput:
        """The network's differentiable features and `Matches` for a batch of pairs, such as `make_batch` gives."""
        return self.network(batch)

    @torch.no_grad()
    def make_batch(self, pairs: list[tuple[Any, Any]], *, voxel_size: float | None = None) -> PairBatch:
        """The input of `forward` for pairs of anything that `register` takes."""
        pyramids = []
        for source, target in pairs:
            *clouds, size = prepare_pair(source, target, self.config.points, voxel_size)
            pyramids += [
                cloud.scan(self.network, self.viewpoint_finder, size, "origin").encoding.pyramid for cloud in clouds
            ]
        return PairBatch(pyramids, [(2 * i, 2 * i + 1) for i in range(len(pairs))])

    def prepare(self, cloud: Any, *, voxel_size: float | None = None, viewpoint: Any = None) -> PreparedScan:
        """A copy of ``cloud`` that keeps its encodings from one `register` to the next.

        It is encoded once for each voxel size that its partners call for. One ``voxel_size`` for all scans pins that.
        """
        prepared = prepare_cloud(cloud, "cloud", self.config.points, as_length(voxel_size, "voxel_size"), viewpoint)
        prepared.points = prepared.points.clone()
        return prepared

    @torch.inference_mode()
    def register(
        self,
        source: Any,
        target: Any,
        *,
        voxel_size: float | None = None,
        initial: Any = None,
        source_viewpoint: Any = None,
        target_viewpoint: Any = None,
        backend: str = DEFAULT_BACKEND,
    ) -> Registration:
        """Find the pose with ``target ≈ R @ source + t``, or a warp field. The same input gives the same result.

        Args:
            source, target: ``(N, 3)`` arrays, tensors or lists, Open3D or trimesh clouds, paths, or prepared scans.
            voxel_size: the working resolution, in the clouds' units. By default it follows their area.
            initial: a 4x4 guess. It competes with the other candidates, and wins a tie.
            source_viewpoint, target_viewpoint: the sensor's position in each cloud's frame. By default it comes from
                the file, or from the cloud's own visibility.
            backend: what fits a non-rigid model's warp: ``graphscnet``, ``nicp``, ``nsfp``, ``nerfies`` or ``ndp``.
        """
        if backend_named(backend) is not backend_named(DEFAULT_BACKEND) and self.config.rigid:
            raise ValueError(f'backend {backend!r} needs a non-rigid model, such as "nonrigid"')
        guesses = [Guess(torch.eye(4), _IDENTITY_BELIEF)]
        if initial is not None:
            guesses.append(Guess(as_pose(initial, "initial"), _INITIAL_BELIEF))
        source, target, voxel_size = prepare_pair(
            source, target, self.config.points, voxel_size, source_viewpoint, target_viewpoint
        )
        size_ratio = math.exp(abs(math.log(source.own_size / target.own_size)))
        if size_ratio > HOPELESS_SIZE_RATIO and not (source.pinned_size or target.pinned_size):
            return report_unlike_sizes(source, target, guesses[-1].pose, voxel_size, size_ratio)
        pair_at = partial(self.pair_at, source, target, voxel_size)
        with torch.autocast(self.network.device.type, enabled=False):
            rigid = self.config.rigid
            outcome = (
                self._find_pose(pair_at, guesses, voxel_size)
                if rigid
                else self._find_warp(pair_at, guesses[-1], backend)
            )
            return report(outcome, voxel_size, (source.dropped, target.dropped), size_ratio)

    @torch.no_grad()
    def pair_at(
        self, source: PreparedScan, target: PreparedScan, voxel_size: float, scale: float, rule: ViewpointRule
    ) -> Pairing:
        """One look at a pair: both clouds encoded at ``scale * voxel_size``, and matched."""

        def scan(cloud: PreparedScan) -> Scan:
            return cloud.scan(self.network, self.viewpoint_finder, scale * voxel_size, rule)

        scans = (
            side_by_side(scan, source, target) if self.network.device.type == "cpu" else (scan(source), scan(target))
        )
        return Pairing.of(self.network, *scans)

    def _find_pose(self, pair_at: PairAt, guesses: list[Guess], voxel_size: float) -> Outcome:
        if self.config.search:
            pairing, pose, confidence, rival = search_pose(pair_at, self.verifier, guesses)
            matches = rematch(pairing, self.rematcher, pose, pairing.source.frame.voxel_size / voxel_size)
            return Outcome(pairing, refine(pairing, pose, matches), confidence, rival, matches)
        pairing = pair_at(1.0, "none")
        matches = rematch(pairing, self.rematcher, None)
        pose = weighted_svd(*matches).matrix
        return Outcome(pairing, pose, pairing.vote_of_confidence(pose), 0.0, matches)

    def _find_warp(self, pair_at: PairAt, guess: Guess, backend: str) -> Outcome:
        search = self.config.search
        pairing = look_at(pair_at, "best") if search else pair_at(1.0, "none")
        problem = problem_of(pairing, guess)
        stages = pairing, problem, self.rematcher, self.match_filter
        (matches, motions), confidence = search_warp(*stages, self.verifier, guess) if search else fit_once(*stages)
        if backend == DEFAULT_BACKEND:
            deformation = problem.deformation(
                follow_surface(problem, matches, motions, ONTO_SURFACE) if search else motions
            )
        else:
            deformation = backend_named(backend)(problem, matches)
        pose = weighted_svd(problem.source.points, deformation.places).matrix
        return Outcome(pairing, pose, confidence, 0.0, likely(matches), deformation)
