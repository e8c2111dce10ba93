"""Numbers, free of unit and frame, on how a cloud about the origin looks from any position."""

import math

import numpy as np
import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.patches import dot
from malca.geometry.pyramid import Pyramid
from malca.geometry.range_image import EMPTY, RangeImages, dilate
from malca.geometry.scale import sample_rows
from malca.ops.jit import as_array, kernel

STATISTICS = (
    "hidden", "hidden_by_neighbors", "gaps", "outline", "filled", "half_angle",
    "mean_cosine", "grazing", "concavity", "concavity_by_range", "range", "nearest", "range_spread", "cosine_by_range",
    "range_skew", "flatness_by_range", "bowl", "edge_concavity", "cosine_by_offset", "backing", "backing_area",
)  # fmt: skip
_POINTS, _SIDE = 4500, 52
_SURFACE_POINTS, _ANCHORS = 1000, 250
_F = np.float32


class Visibility:
    """``radius`` is the median distance of the cloud's points from the origin."""

    def __init__(self, pyramid: Pyramid) -> None:
        level = pyramid[1]
        self._points, everywhere = sample_rows(pyramid[0].points, _POINTS).cpu(), level.points.cpu()
        self.radius = max(1.0, float(everywhere.norm(dim=-1).median()))
        points, normals, near = (
            sample_rows(each.cpu(), _SURFACE_POINTS) for each in (everywhere, level.normals, level.neighbors[:, :9])
        )
        flatness, offsets = normals.norm(dim=-1), dot(points, normals)
        # Rooms are mostly concave and objects convex, which tells the front of a surface from its back.
        bend = (dot(gather(everywhere, near).mean(1), normals) - offsets).mul(3).tanh()
        # A view's outline looks the same from behind. But the far side is a bowl of walls, with the clutter inside it.
        inward = (normals @ points.mean(0) - offsets) / self.radius
        over = torch.addmm(offsets[:, None], normals, sample_rows(points, _ANCHORS).T, beta=-0.5, alpha=0.5)
        lopsided = over.tanh().mean(1) * flatness  # ``over`` is half of the anchors' heights over each plane
        backing_area = lopsided * over.abs_().lt_(0.5).mean(1)
        weights = flatness.square() / flatness.square().sum().clamp(min=1e-6)
        rows = torch.stack([offsets, flatness, weights, bend, inward, lopsided, backing_area])
        self._places, self._shape = as_array(points), as_array(torch.cat([normals.T, rows]))

    def statistics(self, candidates: Tensor) -> dict[str, Tensor]:
        """Each of `STATISTICS` ``(V,)``, for ``candidates`` ``(V, 3)``."""
        places = candidates.cpu()
        rows = np.concatenate([self._of_images(places), self._of_surface(places)])
        return dict(zip(STATISTICS, torch.from_numpy(rows).to(candidates), strict=True))

    def _of_images(self, candidates: Tensor) -> np.ndarray:
        views = RangeImages(self._points, candidates, max(8, round(_SIDE * math.sqrt(len(self._points) / _POINTS))))
        slopes = 3 * views.half_angles / views.side
        hidden = [
            _hidden_share(views.pixels, views.ranges, images.reshape(len(slopes), -1), slopes)
            for images in (views.nearest, dilate(views.nearest))
        ]
        filled = views.nearest < EMPTY
        gaps = ~dilate(~dilate(filled)) & ~filled
        area, down, across, gaps = (
            each.sum((1, 2)) for each in (filled, *(np.diff(filled, 1, k) for k in (1, 2)), gaps)
        )
        area = area.clip(1)
        rows = [*hidden, gaps / area, (down + across) / area, area / views.side**2, views.half_angles]
        return np.log(np.array(rows) + 0.003)

    def _of_surface(self, candidates: Tensor) -> np.ndarray:
        ranges = torch.cdist(candidates, torch.from_numpy(self._places)).clamp_(min=1e-3)
        typical = ranges.mean(1, keepdim=True)
        logs, sizes = (ranges / typical).log_().numpy(), np.log(typical.numpy()[:, 0] / self.radius)
        return _sum_over_surface(as_array(candidates), ranges.numpy(), logs, sizes, self._shape)


@kernel
def _hidden_share(pixels: np.ndarray, ranges: np.ndarray, images: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    shares = np.empty(len(pixels))
    for view in range(len(pixels)):
        count, near = 0, _F(1 - slopes[view])
        for i in range(pixels.shape[1]):
            count += ranges[view, i] * near - _F(2) > images[view, np.uint32(pixels[view, i])]
        shares[view] = count / pixels.shape[1]
    return shares


@kernel
def _sum_over_surface(
    candidates: np.ndarray, ranges: np.ndarray, logs: np.ndarray, sizes: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """The statistics from ``mean_cosine`` on. ``logs`` are of the ranges over their mean."""
    out, count = np.empty((15, len(candidates))), logs.shape[1]
    for view in range(len(candidates)):
        x, y, z, mean, nearest = candidates[view, 0], candidates[view, 1], candidates[view, 2], _F(0), _F(0)
        for i in range(count):
            mean, nearest = mean + logs[view, i], min(nearest, logs[view, i])
        mean /= _F(count)
        steep = grazing = concave = concave_far = steep_far = spread = skew = flat_far = _F(0)
        bowl = edges = facing_in = backing = area = _F(0)
        for i in range(count):
            flatness, weight, bend, inward, far = shape[4, i], shape[5, i], shape[6, i], shape[7, i], logs[view, i]
            height = x * shape[0, i] + y * shape[1, i] + z * shape[2, i] - shape[3, i]
            cosine, off = height / (ranges[view, i] * max(flatness, _F(1e-3))), far - mean
            side = _F(cosine > 0) - _F(cosine < 0)
            steep, steep_far = steep + abs(cosine) * weight, steep_far + abs(cosine) * weight * far
            grazing += np.maximum(_F(1) - _F(4) * abs(cosine), _F(0)) * weight
            concave, concave_far = concave + side * bend, concave_far + cosine * bend * far
            spread, skew, flat_far = spread + off * off, skew + off * off * off, flat_far + off * flatness
            bowl, facing_in = bowl + side * inward, facing_in + cosine * inward
            edges += side * bend * (_F(1) - flatness)
            backing, area = backing + side * shape[8, i], area + side * shape[9, i]
        deviation = math.sqrt(spread / count)
        unit = max(deviation, 1e-3)
        values: tuple = (
            steep * 1.0, math.log(grazing + 0.003), concave / count, concave_far / count, sizes[view] * 1.0,
            max(nearest, -4.0), deviation, steep_far * 1.0, skew / (count * unit * unit * unit),
            flat_far / (count * unit), bowl / count, edges / count, facing_in / count, backing / count, area / count,
        )  # fmt: skip
        for row in range(len(values)):
            out[row, view] = values[row]
    return out
