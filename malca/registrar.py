"""The model that users call: it prepares the clouds, and hands them to its pipeline."""

from concurrent.futures import Executor
from dataclasses import asdict, replace
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self

from malca.config import Config
from malca.matching.rematcher import LocalRematcher
from malca.model.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from malca.model.network import Network, NetworkOutput, PairBatch
from malca.multiway.locating import holds_a_map, refine_in_map, register_in_map
from malca.multiway.pipeline import register_site
from malca.multiway.result import SiteRegistration
from malca.multiway.stations import Model
from malca.nn.scorer import Scorer
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.evidence import POINT_EVIDENCE, WARP_EVIDENCE
from malca.nonrigid.match_filter import MatchFilter
from malca.nonrigid.pipeline import PaperWarpPipeline, WarpPipeline
from malca.nonrigid.reliability import PointVerifier
from malca.nonrigid.starts import as_landmarks
from malca.ops.devices import check_device
from malca.ops.threads import fork_safe, side_by_side
from malca.outcome import report_unlike_sizes
from malca.result import Registration
from malca.rigid.evidence import EVIDENCE
from malca.rigid.paper import PaperRigidPipeline
from malca.rigid.pipeline import RigidPipeline
from malca.rigid.search import search_poses
from malca.scaling import register_scaled
from malca.scans.description import Description, describe_scan
from malca.scans.encoder import Encoder
from malca.scans.inputs import as_directions, as_length, as_pose
from malca.scans.pair import ScanPair, pair_voxel_size
from malca.scans.prepared import PreparedScan, as_whole, check_voxel_size, prepare_cloud
from malca.scans.viewpoint import ViewpointFinder
from malca.warp_field import WarpField

Pipeline = RigidPipeline | WarpPipeline | PaperRigidPipeline | PaperWarpPipeline
_NEEDS = {
    "up": 'a rigid model with a search, such as "rigid"',
    "backend": 'a non-rigid model, such as "nonrigid"',
    "landmarks": 'a non-rigid model with a search, such as "nonrigid"',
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
                self.point_verifier = PointVerifier(POINT_EVIDENCE)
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
        return self._prepare(cloud, "cloud", voxel_size, viewpoint).kept(voxel_size)

    @fork_safe
    @torch.inference_mode()
    def describe(self, cloud: Any, *, voxel_size: float | None = None, viewpoint: Any = None) -> Description:
        """``points``, ``rows`` and ``features`` of one cloud, whatever its partner: a descriptor in place of FPFH.

        Give clouds of unlike extent the same ``voxel_size``, such as the first one's.
        """
        voxel_size = as_length(voxel_size, "voxel_size")
        scan = self._prepare(cloud, "cloud", voxel_size, viewpoint)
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
        landmarks: Any = None,
        scale: bool = False,
        up: Any = None,
    ) -> Registration:
        """Find the pose with ``target ≈ R @ source + t``, or a warp field. The same input gives the same result.

        Args:
            source, target: ``(N, 3)`` arrays, tensors or lists, Open3D or trimesh clouds, paths, or prepared scans.
            voxel_size: the working resolution, in the clouds' units. By default it follows their area.
            initial: a 4x4 guess, or for a non-rigid model a `WarpField`, such as the last frame's. It competes with the
                other candidates, and wins a tie.
            source_viewpoint, target_viewpoint: the sensor's position in each cloud's frame. By default it comes from
                the file, or from the cloud's own visibility.
            backend: what fits a non-rigid model's warp: ``graphscnet``, ``nicp``, ``nsfp``, ``nerfies`` or ``ndp``.
            landmarks: for a non-rigid model, two arrays ``(K, 3)`` of places that correspond; the warp keeps them.
            scale: whether to fit one uniform scale too. ``voxel_size`` is then in the target's unit.
            up: the vertical, as one vector for both clouds or one for each. Only poses that keep it are weighed.
        """
        pipeline = self.pipeline()
        options = _options_for(pipeline, initial, landmarks, backend, scale, up)
        pair = self.pair(source, target, voxel_size, (source_viewpoint, target_viewpoint), up, scale)
        with torch.autocast(self.network.device.type, enabled=False):
            if scale:
                return register_scaled(pipeline.register, pair, options, self.config)
            if isinstance(pipeline, RigidPipeline) and holds_a_map(pair, self.config):
                return register_in_map(pipeline, pair, **options)
            if pinned := voxel_size or pair.source.pinned_size or pair.target.pinned_size:
                check_voxel_size(max(pair.scans, key=lambda scan: scan.own_size), "the larger cloud", pinned)
            elif pair.size_ratio > self.config.verdict.hopeless_size_ratio:
                return report_unlike_sizes(pair, options.get("initial"), self.config.verdict)
            return pipeline.register(pair, **options)

    @fork_safe
    @torch.inference_mode()
    def register_many(
        self,
        scans: Any,
        *,
        initial: Any = None,
        up: Any = None,
        executor: Executor | None = None,
        progress: bool = False,
    ) -> SiteRegistration:
        """Put many scans, in any order, into one frame. Those that do not belong together stay in separate groups.

        Args:
            scans: any number of what `register` takes; or one path, of a folder or of a file with several scans.
            initial: rough poses ``(S, 4, 4)`` into a common frame. They choose the pairs to try, and win a tie.
            up: the vertical, as one vector for all scans or one for each.
            executor: runs the work, on threads, processes or a cluster. The result does not depend on it.
            progress: whether to show each stage's progress on the standard error.
        """
        if not isinstance(pipeline := self.pipeline(), RigidPipeline):
            raise ValueError('register_many needs a rigid model with a search, such as "rigid"')
        with torch.autocast(self.network.device.type, enabled=False):
            return register_site(Model(pipeline, self.encoder()), scans, initial, up, executor, progress)

    @fork_safe
    @torch.inference_mode()
    def refine(
        self,
        source: Any,
        target: Any,
        initial: Any,
        *,
        voxel_size: float | None = None,
        source_viewpoint: Any = None,
        target_viewpoint: Any = None,
        scale: bool = False,
        up: Any = None,
    ) -> Registration:
        """The finish and the verdict alone, from a 4x4 ``initial`` pose that is right to within a few voxels.

        The pose stays near ``initial``. If another fits better, there is no success, and ``candidates`` has it.
        """
        if not isinstance(pipeline := self.pipeline(), RigidPipeline):
            raise ValueError('refine needs a rigid model with a search, such as "rigid"; give register an initial pose')
        start = as_pose(initial, "initial", scale)
        pair = self.pair(source, target, voxel_size, (source_viewpoint, target_viewpoint), up, scale)
        with torch.autocast(self.network.device.type, enabled=False):
            if scale:
                return register_scaled(pipeline.refine, pair, {"initial": start}, self.config, search=False)
            if holds_a_map(pair, self.config):
                return refine_in_map(pipeline, pair, start)
            return pipeline.refine(pair, start)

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
        return (
            WarpPipeline(*parts, self.verifier, self.point_verifier, _rigid_poses)
            if config.search
            else PaperWarpPipeline(*parts)
        )

    def encoder(self) -> Encoder:
        check_device(self.network.device)
        return Encoder(self.network, self.viewpoint_finder)

    def pair(
        self,
        source: Any,
        target: Any,
        voxel_size: float | None = None,
        viewpoints: tuple[Any, Any] = (None, None),
        up: Any = None,
        scale: bool = False,
    ) -> ScanPair:
        """Both clouds prepared, with the voxel size that they share. Under a ``scale`` that is in the target's unit."""
        size, ups = as_length(voxel_size, "voxel_size"), as_directions(up, 2)
        own, other = side_by_side(
            lambda arguments: self._prepare(*arguments),
            (source, "source", None if scale else size, viewpoints[0]),
            (target, "target", size, viewpoints[1]),
        )
        if ups is None and own.is_2d and other.is_2d:  # a 2D scan that is turned over is a mirror image
            ups = as_directions((0, 0, 1), 2)
        if scale:
            other = replace(other, pinned_size=size or other.pinned_size)
        size = size or (other.own_size if scale else pair_voxel_size(own, other))
        return ScanPair(own, other, size, self.encoder(), None if ups is None else tuple(torch.tensor(ups).float()))  # type: ignore[arg-type]

    def _prepare(self, cloud: Any, name: str, voxel_size: float | None, viewpoint: Any) -> PreparedScan:
        config = self.config
        scan = prepare_cloud(cloud, name, config.points, voxel_size, viewpoint)
        if config.rigid or not config.search or scan is cloud:
            return scan
        return as_whole(scan, round(config.points * config.warp.whole_budget))


def _options_for(
    pipeline: Pipeline, initial: Any, landmarks: Any, backend: str, scale: bool, up: Any
) -> dict[str, Any]:
    """The options that were given, checked. One that the pipeline cannot use is refused, and never dropped."""
    options: dict[str, Any] = {}
    if isinstance(initial, WarpField) and pipeline.config.rigid:
        raise ValueError(f"a warp field as initial needs {_NEEDS['backend']}")
    if initial is not None:
        options["initial"] = initial if isinstance(initial, WarpField) else as_pose(initial, "initial", scale)
    if landmarks is not None:
        options["landmarks"] = as_landmarks(landmarks)
    if backend_named(backend) is not backend_named(DEFAULT_BACKEND):
        options["backend"] = backend
    for name in options.keys() - signature(pipeline.register).parameters:
        raise ValueError(f"{name} needs {_NEEDS[name]}")
    if up is not None and not isinstance(pipeline, RigidPipeline):
        raise ValueError(f"up needs {_NEEDS['up']}")
    return options


@cache
def _shipped_rigid_model() -> MaLCARegistrar:
    with torch.inference_mode(False):
        return MaLCARegistrar()


def _rigid_poses(pair: ScanPair) -> Tensor:
    """The rigid search's likely poses ``(H, 4, 4)``, from which a warp between shapes that hardly bend may start."""
    model = _shipped_rigid_model()
    source, target = (replace(scan, outside=None, reused=False, encodings={}) for scan in pair.scans)
    config = replace(model.config.pose_search, attempts=model.config.pose_search.attempts[:2])
    found = search_poses(ScanPair(source, target, pair.voxel_size, model.encoder()), model.verifier, None, config)
    return found.matched.to_caller(found.poses[:2][found.chances[:2] >= 0.2 * found.chances[0]])
