"""A warp field from matches of any origin."""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.pyramid import build_pyramid
from malca.geometry.surface import Surface
from malca.matches import Matches
from malca.matching.correspondences import Correspondences
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.finish import warp_field
from malca.nonrigid.match_filter import CUES, Candidates
from malca.nonrigid.search import weigh
from malca.nonrigid.surface_pair import Shape, SurfacePair
from malca.ops.threads import fork_safe
from malca.registrar import MaLCARegistrar
from malca.result import PointMatches
from malca.scans.frame import Frame, drop_strays, normalize, pose_to_working
from malca.scans.inputs import as_numpy, as_points, as_pose
from malca.scans.prepared import PreparedScan
from malca.warp_field import WarpField

_ENOUGH_TO_FILTER = 100


@fork_safe
@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_warp(
    source: Any,
    target: Any,
    matches: Any = None,
    *,
    backend: str = DEFAULT_BACKEND,
    filter: bool | None = None,
    voxel_size: float | None = None,
    initial: Any = None,
) -> WarpField:
    """Fit a deformation that takes ``source`` onto ``target``, which are anything that ``register`` takes.

    Args:
        matches: rows ``(K, 2)`` of the source and the target, `Matches` of one pair, two arrays of matched places
            ``(K, 3)``, or a result's ``matches``. Without any, the clouds must be roughly aligned.
        backend: ``graphscnet``, which needs matches, ``nicp``, ``nsfp``, ``nerfies`` or ``ndp``.
        filter: whether the learned filter weighs the matches. It judges a match by its neighbours, so by default it
            runs for ``graphscnet`` only, and only on 100 matches or more.
        voxel_size: the working resolution. By default it follows the clouds' area.
        initial: the 4x4 pose to start from, in place of matches.

    Example:
        >>> from malca.simulation import simulate_deforming_pair
        >>> source, target, truth = simulate_deforming_pair()
        >>> field = fit_warp(source, target, (source[::10], truth[::10]))
        >>> bool(np.linalg.norm(field(source) - truth, axis=1).mean() < 0.02)
        True
    """
    fit, model = backend_named(backend), _shipped_model()
    pair = model.pair(source, target, voxel_size)
    ends = _matched_places(matches, pair.source, pair.target)
    if initial is not None and len(ends[0]):
        raise ValueError("initial is for clouds without matches; the matches give the start, so leave one of them out")
    if backend == DEFAULT_BACKEND and len(ends[0]) < 3:
        raise ValueError(f"graphscnet needs at least 3 matches, got {len(ends[0])}; the other back ends need none")
    shapes, frames = zip(*(_shape(cloud, pair.voxel_size) for cloud in pair.scans), strict=True)
    start = pose_to_working(torch.eye(4) if initial is None else as_pose(initial, "initial"), *frames)
    surface_pair = SurfacePair(shapes, start)
    p, q = (frame.to_working(torch.tensor(places)) for frame, places in zip(frames, ends, strict=True))
    correspondences = Correspondences(p, q, p.new_ones(len(p)))
    if filter or (filter is None and backend == DEFAULT_BACKEND and len(p) >= _ENOUGH_TO_FILTER):
        bare = Candidates(
            _with_normals(p, surface_pair.source), _with_normals(q, surface_pair.target), p.new_zeros(len(p), len(CUES))
        )
        correspondences = weigh(bare, model.match_filter, surface_pair.graph)
        if len(correspondences.weights) < 3:
            raise ValueError(f"the filter found no consistent set among the {len(p)} matches; filter=False trusts all")
    return warp_field(surface_pair.samples[0], fit(surface_pair, correspondences), *frames)


@cache
def _shipped_model() -> MaLCARegistrar:
    return MaLCARegistrar.from_pretrained("nonrigid")


def _shape(cloud: PreparedScan, voxel_size: float) -> tuple[Shape, Frame]:
    points, frame = normalize(cloud.points, voxel_size, center=cloud.center)
    (level,) = build_pyramid(drop_strays(points), (1,))
    return Shape.of(cloud, frame, level, level.points), frame


def _with_normals(points: Tensor, surface: Surface) -> Tensor:
    return F.pad(torch.cat([points, surface.normals[surface.tree.query(points)[1][:, 0]]], 1), (0, 1))


def _matched_places(matches: Any, source: PreparedScan, target: PreparedScan) -> tuple[np.ndarray, np.ndarray]:
    if matches is None:
        matches = [], []
    elif isinstance(matches, PointMatches):
        matches = matches.source_points, matches.target_points
    elif isinstance(matches, Matches):
        if len(matches.indices) != 1:
            raise ValueError(f"matches must be of one pair, got a batch of {len(matches.indices)}")
        matches = matches.indices[matches.mask]
    if len(matches) == 2 and np.shape(matches[0]) != (2,):
        p, q = (as_points(side, "each side of matches") for side in matches)
        if len(p) != len(q):
            raise ValueError(f"both sides of matches must be equally long, got {len(p)} and {len(q)}")
    else:
        rows, clouds = as_numpy(matches), (source, target)
        if rows.shape[1:] != (2,) or rows.dtype.kind not in "iu":
            raise ValueError(f"matches must be whole numbers of shape (K, 2), got {rows.dtype} of shape {rows.shape}")
        if ((rows < 0) | (rows >= [cloud.rows for cloud in clouds])).any():
            raise ValueError(f"matches must be rows of the clouds, which have {source.rows} and {target.rows}")
        p, q = (cloud.at_rows(side) for cloud, side in zip(clouds, rows.T, strict=True))
    finite = np.isfinite(p).all(1) & np.isfinite(q).all(1)
    return p[finite], q[finite]
