"""A picture of a registration, drawn without a display."""

from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from malca.io import atomic_write, require

if TYPE_CHECKING:
    from malca.result import Registration

_SOURCE, _TARGET = np.array([0.95, 0.55, 0.1]), np.array([0.15, 0.5, 0.85])
_MATCHES_SHOWN = 60


def plot_registration(result: "Registration", path: str | PathLike[str] | None = None) -> Any:
    figure = require("matplotlib.figure", "matplotlib").Figure(figsize=(11, 8), layout="constrained")
    verdict = "Aligned" if result.success else "No reliable alignment"
    figure.suptitle(f"{verdict} (confidence {result.confidence:.2f})\n{result.reason}", fontsize=11, wrap=True)
    before, after, matched, residuals = panels = figure.subplots(2, 2).ravel()
    source, target = result.previews
    moved = result.warp(source)
    view = _View(np.concatenate([moved, target]))

    _draw_clouds(before, view(source), view(target))
    _draw_clouds(after, view(moved), view(target))

    apart = np.array([view(target)[:, 0].min() - view(moved)[:, 0].max() - 3 * result.voxel_size, 0, 0])
    _draw_clouds(matched, view(moved) + apart, view(target))
    shown = slice(None, None, len(result.matches) // _MATCHES_SHOWN + 1)
    ends = np.stack(
        [view(result.warp(result.matches.source_points[shown])) + apart, view(result.matches.target_points[shown])]
    )
    matched.plot(ends[..., 0], ends[..., 1], color="0.1", linewidth=0.4)

    distances, order = KDTree(target).query(moved)[0], np.argsort(view(moved)[:, 2])
    colours = require("matplotlib", "matplotlib").colormaps["viridis"].with_extremes(over="0.85")
    dots = residuals.scatter(
        *view(moved)[order, :2].T, c=distances[order], s=5, lw=0, cmap=colours, vmin=0, vmax=2 * result.voxel_size
    )
    figure.colorbar(dots, ax=residuals, extend="max", shrink=0.8)

    titles = (
        "Before: source (orange), target (blue)",
        "After",
        f"Matches ({ends.shape[1]} of {len(result.matches)})",
        "Distance to the target",
    )
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xticks=[], yticks=[])
        panel.set_aspect("equal", "datalim")
    if path is not None:
        # Pillow's encoders can miss a short write to a file.
        figure.savefig(picture := BytesIO(), format=Path(path).suffix[1:].lower() or None, dpi=100)
        with atomic_write(path) as temporary:
            temporary.write_bytes(picture.getvalue())
    return figure


class _View:
    """Looks at a cloud nearly along its thinnest axis; nothing tells which way is up."""

    def __init__(self, points: np.ndarray) -> None:
        self.center = np.median(points, 0)
        depth, up, right = np.linalg.eigh(np.cov(points.T))[1].T
        self.axes = np.array([right, 0.96 * up + 0.28 * depth, 0.96 * depth - 0.28 * up])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) @ self.axes.T


def _draw_clouds(panel: Any, source: np.ndarray, target: np.ndarray) -> None:
    """Far points first, and darker."""
    points = np.concatenate([source, target])
    order = np.argsort(points[:, 2])
    colours = (
        np.repeat([_SOURCE, _TARGET], [len(source), len(target)], 0)[order] * np.linspace(0.55, 1, len(order))[:, None]
    )
    panel.scatter(*points[order, :2].T, c=colours, s=4, linewidths=0)
