"""The model that users call: it prepares the clouds, and hands them to its pipeline."""

from dataclasses import asdict
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn
from typing_extensions import Self

from malca.config import Config
from malca.matching.rematcher import LocalRematcher
from malca.model.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from malca.model.network import Network, NetworkOutput, PairBatch
from malca.nn.scorer import Scorer
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.evidence import WARP_EVIDENCE
from malca.nonrigid.match_filter import MatchFilter
from malca.nonrigid.pipeline import PaperWarpPipeline, WarpPipeline
from malca.ops.devices import check_device
from malca.ops.threads import fork_safe, side_by_side
from malca.outcome import report_unlike_sizes
from malca.result import Registration
from malca.rigid.evidence import EVIDENCE
from malca.rigid.paper import PaperRigidPipeline
from malca.rigid.pipeline import RigidPipeline
from malca.scans.description import Description, describe_scan
from malca.scans.encoder import Encoder
from malca.scans.inputs import as_length, as_pose
from malca.scans.pair import ScanPair, pair_voxel_size
from malca.scans.prepared import PreparedScan, prepare_cloud
from malca.scans.viewpoint import ViewpointFinder

Pipeline = RigidPipeline | WarpPipeline | PaperRigidPipeline | PaperWarpPipeline
_NEEDS = {
    "backend": 'a non-rigid model, such as "nonrigid"',
    "initial": "a model with a search, which the paper's presets do not have",
}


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

    @fork_safe
    def __init__(self, *, _config: Config | None = None, _checkpoint: Checkpoint | None = None) -> None:
        super().__init__()
        if _config is None:
            _checkpoint = _checkpoint or read_checkpoint("rigid")
            _config = _checkpoint.config
        self.config = config = _config
        # Weights about to be overwritten should not use up the caller's random numbers.
        with torch.random.fork_rng([], enabled=_checkpoint is not None):
            self.network = Network(config)
            self.rematcher = LocalRematcher(**asdict(config.rematcher), rigid=config.rigid)
            self.viewpoint_finder = ViewpointFinder()
            self.verifier = Scorer(EVIDENCE if config.rigid else WARP_EVIDENCE)
            if not config.rigid:
                self.match_filter = MatchFilter()
            if _checkpoint:
                _checkpoint.restore(self)
        self.float()  # whatever torch's default

    @classmethod
    def from_config(cls, config: Config | str) -> Self:
        """An untrained registrar, from a `Config` or the name of a preset."""
        return cls(_config=Config.preset(config) if isinstance(config, str) else config)

    @classmethod
    def from_pretrained(cls, name_or_folder: str | Path = "rigid") -> Self:
        """Shipped weights by name, or a folder written by `save_pretrained`."""
        return cls(_checkpoint=read_checkpoint(name_or_folder))

    @fork_safe
    def save_pretrained(self, folder: str | Path, *, dtype: torch.dtype = torch.float32) -> None:
        write_checkpoint(Path(folder), Checkpoint.of(self.config, self), dtype)

    @fork_safe
    def forward(self, batch: PairBatch) -> NetworkOutput:
        """The network's differentiable features and `Matches` for a batch of pairs, such as `make_batch` gives."""
        return self.network(batch)

    @fork_safe
    @torch.no_grad()
    def make_batch(self, pairs: list[tuple[Any, Any]], *, voxel_size: float | None = None) -> PairBatch:
        """The input of `forward` for pairs of anything that `register` takes."""
        pyramids = []
        with torch.autocast(self.network.device.type, enabled=False):  # half precision is too coarse for geometry
            for pair in (self.pair(source, target, voxel_size) for source, target in pairs):
                pyramids += [pair.encoder.pyramid(scan, pair.voxel_size, "origin") for scan in pair.scans]
        return PairBatch(pyramids, [(2 * i, 2 * i + 1) for i in range(len(pairs))])

    @fork_safe
    def prepare(self, cloud: Any, *, voxel_size: float | None = None, viewpoint: Any = None) -> PreparedScan:
        """A copy of ``cloud`` that keeps its encodings from one `register` to the next.

        It is encoded once for each voxel size that its partners call for. One ``voxel_size`` for all scans pins that.
        """
        voxel_size = as_length(voxel_size, "voxel_size")
        return prepare_cloud(cloud, "cloud", self.config.points, voxel_size, viewpoint).kept(voxel_size)

    @fork_safe
    @torch.inference_mode()
    def describe(self, cloud: Any, *, voxel_size: float | None = None, viewpoint: Any = None) -> Description:
        """``points``, ``rows`` and ``features`` of one cloud, whatever its partner: a descriptor in place of FPFH.

        Give clouds of unlike extent the same ``voxel_size``, such as the first one's.
        """
        voxel_size = as_length(voxel_size, "voxel_size")
        scan = prepare_cloud(cloud, "cloud", self.config.points, voxel_size, viewpoint)
        with torch.autocast(self.network.device.type, enabled=False):
            return describe_scan(scan, self.encoder(), voxel_size or scan.pinned_size or scan.own_size)

    @fork_safe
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
        backend_named(backend)
        given: dict[str, Any] = {
            "initial": None if initial is None else as_pose(initial, "initial"),
            "backend": None if backend == DEFAULT_BACKEND else backend,
        }
        pipeline, options = self.pipeline(), {name: value for name, value in given.items() if value is not None}
        for name in options.keys() - signature(pipeline.register).parameters:
            raise ValueError(f"{name} needs {_NEEDS[name]}")
        pair = self.pair(source, target, voxel_size, (source_viewpoint, target_viewpoint))
        pinned = voxel_size or pair.source.pinned_size or pair.target.pinned_size
        if pair.size_ratio > self.config.verdict.hopeless_size_ratio and not pinned:
            return report_unlike_sizes(pair, options.get("initial"), self.config.verdict)
        with torch.autocast(self.network.device.type, enabled=False):
            return pipeline.register(pair, **options)

    def pipeline(self) -> Pipeline:
        """The method that the config selects, on this model's parts."""
        config = self.config
        if config.rigid:
            return (
                RigidPipeline(config, self.rematcher, self.verifier)
                if config.search
                else PaperRigidPipeline(config, self.rematcher)
            )
        parts = config, self.rematcher, self.match_filter
        return WarpPipeline(*parts, self.verifier) if config.search else PaperWarpPipeline(*parts)

    def encoder(self) -> Encoder:
        check_device(self.network.device)
        return Encoder(self.network, self.viewpoint_finder)

    def pair(
        self, source: Any, target: Any, voxel_size: float | None = None, viewpoints: tuple[Any, Any] = (None, None)
    ) -> ScanPair:
        """Both clouds prepared, with the voxel size that they share."""
        size = as_length(voxel_size, "voxel_size")
        scans = side_by_side(
            lambda arguments: prepare_cloud(*arguments),
            (source, "source", self.config.points, size, viewpoints[0]),
            (target, "target", self.config.points, size, viewpoints[1]),
        )
        return ScanPair(*scans, size or pair_voxel_size(*scans), self.encoder())
