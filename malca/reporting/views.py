"""From where to look at clouds, and where to cut them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from malca.geometry.normals import fit_normals
from malca.ops.threads import fork_safe

_PARALLEL = np.cos(np.radians(12))
_SLAB_POINTS = 300
_SLAB_SHARES = 0.015, 0.08  # of the overlap's width
_STRAY_SHARE = 0.004


class View(NamedTuple):
    """Coordinates to draw in: rightwards, away and up. They are the caller's own wherever z seems to be up."""

    axes: np.ndarray  # (3, 3), one in each row
    origin: np.ndarray  # (3,)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.axes.T

    @property
    def is_callers(self) -> bool:
        return np.array_equal(self.axes, np.eye(3)) and not self.origin.any()

    @property
    def names(self) -> tuple[str, str, str]:
        return ("x", "y", "z") if self.is_callers else ("along", "across", "height")


class Section(NamedTuple):
    """An upright slab."""

    view: View  # from one end: rightwards along the slab, and away across it
    length: float
    half_width: float

    def holds(self, points: np.ndarray) -> np.ndarray:
        along, across, _ = self.view(points).T
        return (np.abs(across) <= self.half_width) & (np.abs(along - self.length / 2) <= 0.6 * self.length)


def move(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def thin(points: np.ndarray, count: int) -> np.ndarray:
    """At most ``count`` rows, the same on every call."""
    return points[np.random.default_rng(0).permutation(len(points))[:count]]


def bounds(*clouds: np.ndarray) -> np.ndarray:
    """The lowest and highest corner ``(2, D)`` of a box round the clouds, less their farthest points."""
    corners = np.concatenate(
        [np.quantile(cloud, [_STRAY_SHARE, 1 - _STRAY_SHARE], 0) for cloud in clouds if len(cloud)]
    )
    return np.array([corners.min(0), corners.max(0)])


@fork_safe
def normals_of(points: np.ndarray) -> np.ndarray:
    """``(N, 3)``, of either sign, and short where no plane fits."""
    if not len(points):
        return points
    centred = points - np.median(points, 0)
    centred /= np.abs(centred).mean() or 1
    rows = KDTree(centred).query(centred, range(1, min(16, len(points)) + 1))[1]
    return fit_normals(torch.from_numpy(centred).float(), torch.from_numpy(rows)).double().numpy()


def is_flat(points: np.ndarray) -> bool:
    """Whether the points lie in one plane, as a 2D scan's do."""
    spread = _principal_axes(points)[0]
    return bool(spread[0] <= 1e-4 * spread[2])


def view_from_above(points: np.ndarray, normals: np.ndarray, up: np.ndarray | None = None) -> View:
    """Without ``up``: z if a main face is level, or else the face on which the cloud would stand lowest."""
    if up is None:
        levels = _principal_axes(points)[1][:1] if is_flat(points) else _face_directions(points, normals)
        up = np.eye(3)[2]
        if np.abs(levels[:, 2]).max() < _PARALLEL:
            up = levels[np.ptp(bounds(points @ levels.T), axis=0).argmin()]
            heights = (points - points.mean(0)) @ up
            up = up if heights @ (normals @ up) ** 4 <= 0 else -up  # more level surface lies below: the floor
    up = up / np.linalg.norm(up)
    if up[2] > 0.9999:
        return View(np.eye(3), np.zeros(3))
    return View(_square_axes(points, normals, up), np.median(points, 0))


def view_broadside(points: np.ndarray) -> View:
    """Along the thinnest axis, with the longest upright: a body has no floor."""
    away, _, upright = _principal_axes(points)[1]
    return View(np.array([np.cross(upright, away), upright, away]), np.median(points, 0))


def view_obliquely(points: np.ndarray, normals: np.ndarray) -> View:
    """From above a corner, so that both floors and walls show. z is up."""
    along, across, up = _square_axes(points, normals, np.eye(3)[2])
    right, ahead = 0.8 * along + 0.6 * across, 0.8 * across - 0.6 * along
    return View(np.array([right, 0.6 * ahead + 0.8 * up, 0.6 * up - 0.8 * ahead]), np.median(points, 0))


def best_section(points: np.ndarray, normals: np.ndarray, others: np.ndarray) -> Section:
    """The slab that cuts the most outline shared by ``points`` and ``others``, and lies in no wall. z is up."""
    axes, center = _square_axes(points, normals, np.eye(3)[2]), np.median(points, 0)
    share = np.clip(_SLAB_POINTS / len(points), *_SLAB_SHARES)
    best, most = Section(View(axes, center), 0.0, 0.0), -np.inf
    for turned in (axes, np.array([axes[1], -axes[0], axes[2]])):
        own, other = (View(turned, center)(cloud) for cloud in (points, others))
        size = np.ptp(bounds(own), axis=0)
        half_width, facing = share * size[1] / 2, np.abs(normals @ turned[1]) > 0.8
        cells, other_cells = ((cloud[:, ::2] // (size.max() / 60 or 1)) @ [1, 1j] for cloud in (own, other))
        for offset in np.quantile(own[:, 1], np.linspace(0.1, 0.9, 25), method="nearest"):
            inside, other_inside = (np.abs(cloud[:, 1] - offset) <= half_width for cloud in (own, other))
            shared = np.intersect1d(cells[inside & ~facing], other_cells[other_inside])
            if (outline := len(shared) - len(np.unique(cells[inside & facing]))) > most:
                start, end = bounds(own[inside])[:, 0]
                origin = center + [start, offset, -center[2]] @ turned
                best, most = Section(View(turned, origin), end - start, half_width), outline
    return best


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standard deviations ``(3,)`` and their directions ``(3, 3)`` in rows, thinnest first."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    return np.sqrt(variances.clip(0)), axes.T


def _face_directions(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """``(K, 3)``: the commonest normal, and up to two that are square to it and common too.

    The cloud's thinnest axis stands in for the ground where that gives no normals, as a lidar's rings do not.
    """
    units = thin(normals[np.linalg.norm(normals, axis=1) > 0.9], 1500)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    alike = np.abs(units @ units.T) > _PARALLEL
    votes, found = alike.sum(1), []
    while len(units) and votes.max() > 0.07 * len(units):
        members = units[alike[votes.argmax()]]
        found.append(np.linalg.eigh(members.T @ members)[1][:, 2])
        votes[np.abs(units @ found[-1]) > 0.3] = 0
    spread, (thinnest, _, _) = _principal_axes(points)
    is_sheet = spread[0] < 0.4 * spread[1] and all(abs(face @ thinnest) < 0.8 for face in found)
    return np.array([*found, thinnest] if is_sheet or not found else found)


def _square_axes(points: np.ndarray, normals: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Right-handed axes ``(3, 3)`` that follow any walls: the longer way, the shorter way and ``up``."""
    first = np.cross(np.eye(3)[np.abs(up).argmin()], up)
    first /= np.linalg.norm(first)
    plane = first + 1j * np.cross(up, first)
    places, headings = (points - points.mean(0)) @ plane, normals @ plane
    degrees = np.degrees(np.angle(headings)).round().astype(int) % 90  # walls at right angles agree
    walls = gaussian_filter1d(np.bincount(degrees, np.abs(headings) ** 4, 90), 2, mode="wrap")
    has_walls = walls.max() > 1.7 * walls.mean()
    turn = np.exp(1j * (np.radians(walls.argmax()) if has_walls else np.angle((places**2).sum()) / 2))
    if (places / turn).imag.std() > (places / turn).real.std():
        turn *= 1j
    along = (plane / turn).real
    along = along if along[np.abs(along).argmax()] > 0 else -along
    return np.array([along, np.cross(up, along), up])
