"""The whole pipeline."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from malca.checkpoint import read_checkpoint, write_checkpoint
from malca.config import Config
from malca.frame import pose_to_caller
from malca.geometry.scale import sample_rows, voxel_size_for
from malca.inputs import as_length, as_pose, as_position, clean_cloud
from malca.matches import Matches
from malca.matching.rematcher import LocalRematcher
from malca.network import Network, NetworkOutput, PairBatch
from malca.nn.scorer import Scorer
from malca.prepared import PreparedScan, pair_voxel_size, warn_of_lost_precision
from malca.result import PointMatches, Registration
from malca.rigid.evidence import EVIDENCE_SIZE
from malca.rigid.finish import fit_matches, refine, rematch
from malca.rigid.pairing import Pairing
from malca.rigid.search import Choice, Guess, search_pose
from malca.rigid.verdict import HOPELESS_SIZE_RATIO, Fit, measure_fit, reach_verdict
from malca.rigid.viewpoint import ViewpointFinder, ViewpointRule

_IDENTITY_BELIEF, _INITIAL_BELIEF = 1.0, 4.0


class MaLCARegistrar(nn.Module):
    """Aligns two point clouds in any relative pose, frame and unit. ``MaLCARegistrar()`` has the shipped rigid weights.

    Example:
        >>> from malca.simulation import simulate_pair
        >>> source, target, truth = simulate_pair(seed=0)
        >>> result = MaLCARegistrar().register(source, target)
        >>> result.success, np.allclose(result.transform, truth, atol=0.05)
        (True, True)
    """

    def __init__(self, *, _config: Config | None = None) -> None:
        super().__init__()
        config, state = (_config, None) if _config else read_checkpoint("rigid")
        self.config = config
        # Weights about to be overwritten should not use up the caller's random numbers.
        with torch.random.fork_rng([], enabled=state is not None):
            self.network = Network(config)
            self.rematcher = LocalRematcher(**asdict(config.rematcher))
            self.viewpoint_finder = ViewpointFinder()
            self.verifier = Scorer(EVIDENCE_SIZE)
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
            *clouds, size = self._prepare_pair(source, target, voxel_size)
            pyramids += [
                cloud.scan(self.network, self.viewpoint_finder, size, "origin").encoding.pyramid for cloud in clouds
            ]
        return PairBatch(pyramids, [(2 * i, 2 * i + 1) for i in range(len(pairs))])

    def prepare(self, cloud: Any, *, voxel_size: float | None = None, viewpoint: Any = None) -> PreparedScan:
        """A copy of ``cloud`` that keeps its encodings from one `register` to the next.

        It is encoded once for each voxel size that its partners call for. Give all scans one ``voxel_size`` to pin that.
        """
        prepared = self._prepare(cloud, "cloud", voxel_size, viewpoint)
        prepared.points = prepared.points.clone()
        return prepared

    @torch.no_grad()
    def register(
        self,
        source: Any,
        target: Any,
        *,
        voxel_size: float | None = None,
        initial: Any = None,
        source_viewpoint: Any = None,
        target_viewpoint: Any = None,
    ) -> Registration:
        """Find the pose with ``target ≈ R @ source + t``. The same input gives the same result.

        Args:
            source, target: ``(N, 3)`` arrays, tensors or lists, Open3D or trimesh clouds, paths, or prepared scans.
            voxel_size: the working resolution, in the clouds' units. By default it follows their area.
            initial: a 4x4 guess. It competes with the other candidates, and wins a tie.
            source_viewpoint, target_viewpoint: the sensor's position in each cloud's frame. By default it comes from
                the file, or from the cloud's own visibility.
        """
        guesses = [Guess(torch.eye(4), _IDENTITY_BELIEF)]
        if initial is not None:
            guesses.append(Guess(as_pose(initial, "initial"), _INITIAL_BELIEF))
        source, target, voxel_size = self._prepare_pair(source, target, voxel_size, source_viewpoint, target_viewpoint)
        size_ratio = math.exp(abs(math.log(source.own_size / target.own_size)))
        if size_ratio > HOPELESS_SIZE_RATIO and not (source.pinned_size or target.pinned_size):
            return _unregistered(source, target, guesses[-1].pose, voxel_size, size_ratio)
        with torch.autocast(self.network.device.type, enabled=False):
            choice, matches = self._find_pose(partial(self.pair_at, source, target, voxel_size), guesses)
            return _describe(choice, matches, (source.dropped, target.dropped), size_ratio)

    def pair_at(
        self, source: PreparedScan, target: PreparedScan, voxel_size: float, scale: float, rule: ViewpointRule
    ) -> Pairing:
        """One look at a pair: both clouds encoded at ``scale * voxel_size``, and matched."""
        scans = (
            cloud.scan(self.network, self.viewpoint_finder, scale * voxel_size, rule) for cloud in (source, target)
        )
        return Pairing(self.network, *scans)

    def _find_pose(self, pair_at: Any, guesses: list[Guess]) -> tuple[Choice, Matches]:
        if self.config.search:
            choice = search_pose(pair_at, self.verifier, guesses)
            matches = rematch(choice.pairing, self.rematcher, choice.pose)
            return choice._replace(pose=refine(choice.pairing, choice.pose, matches)), matches
        pairing = pair_at(1.0, "none")
        matches = rematch(pairing, self.rematcher, None)
        pose = fit_matches(pairing, matches)
        return Choice(pairing, pose, pairing.vote_of_confidence(pose), 0.0), matches

    def _prepare_pair(
        self,
        source: Any,
        target: Any,
        voxel_size: float | None,
        source_viewpoint: Any = None,
        target_viewpoint: Any = None,
    ) -> tuple[PreparedScan, PreparedScan, float]:
        anchor_on_source = isinstance(source, PreparedScan) and not isinstance(target, PreparedScan)
        source = self._prepare(source, "source", voxel_size, source_viewpoint)
        target = self._prepare(target, "target", voxel_size, target_viewpoint)
        return (
            source,
            target,
            voxel_size or (pair_voxel_size(source, target) if anchor_on_source else pair_voxel_size(target, source)),
        )

    def _prepare(self, cloud: Any, name: str, voxel_size: float | None, viewpoint: Any) -> PreparedScan:
        voxel_size = as_length(voxel_size, "voxel_size")
        if isinstance(cloud, PreparedScan):
            if viewpoint is not None:
                raise ValueError(f"{name} is already prepared; give its viewpoint to prepare()")
            cloud.forget_unless(self.network.fingerprint())
            return cloud
        points, stated, dropped = clean_cloud(cloud, name)
        viewpoint = stated if viewpoint is None else viewpoint
        position = None if viewpoint is None else as_position(viewpoint, f"the viewpoint of {name}")
        prepared = PreparedScan(points, position, voxel_size_for(points, self.config.points), voxel_size, dropped)
        warn_of_lost_precision(prepared, name)
        return prepared


def _describe(choice: Choice, matches: Matches, dropped: tuple[int, int], size_ratio: float) -> Registration:
    scans = source, target = choice.pairing.source, choice.pairing.target

    def for_caller(*points: Tensor) -> list[np.ndarray]:
        return [scan.frame.to_caller(side).numpy(force=True) for scan, side in zip(scans, points, strict=True)]

    def located(found: Matches) -> PointMatches:
        ends = for_caller(*(side[0] for side in found.gather(*choice.pairing.points)))
        return PointMatches(ends[0], ends[1], found.scores[0].numpy(force=True))

    fit, voxel_size = measure_fit(choice.pose, source, target), source.frame.voxel_size
    previews = for_caller(source.surface.index.points, target.surface.index.points)
    return Registration(
        pose_to_caller(choice.pose, source.frame, target.frame).numpy(force=True),
        *reach_verdict(choice.confidence, choice.rival, fit, size_ratio),
        choice.rival, fit.overlap, fit.residual * voxel_size, voxel_size, dropped,
        located(matches), located(choice.pairing.matches), (previews[0], previews[1]),
    )  # fmt: skip


def _unregistered(
    source: PreparedScan, target: PreparedScan, pose: Tensor, voxel_size: float, size_ratio: float
) -> Registration:
    """For clouds so unlike in size that the smaller would fill only a few voxels."""
    nothing = PointMatches(np.empty((0, 3)), np.empty((0, 3)), np.empty(0))
    previews = [sample_rows(cloud.points, 5000).double().numpy().copy() for cloud in (source, target)]
    verdict = reach_verdict(0.0, 0.0, Fit(0.0, math.nan, 0.0), size_ratio)
    dropped = source.dropped, target.dropped
    return Registration(
        pose.double().numpy(),
        *verdict,
        0.0,
        0.0,
        math.nan,
        voxel_size,
        dropped,
        nothing,
        nothing,
        (previews[0], previews[1]),
    )
