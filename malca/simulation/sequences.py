"""Partial views and whole surfaces of a mesh sequence, with the true flow between them."""

from itertools import combinations

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from malca.simulation.bodies import MeshSequence, make_body
from malca.simulation.posed import PosedScan, true_places
from malca.simulation.raycast import cast_rays
from malca.simulation.scenes import UNSEEN_STREAM, overlap_of
from malca.simulation.shapes import waves

_DIAGONAL, _LEAST_POINTS, _MOST_POINTS, _WHOLE_POINTS = 2.3, 600, 20_000, 14_000
_WHOLE_SHARES = {0.0: 0.78, 0.4: 0.11, 1.0: 0.11}  # of a scene's scans, and how often


def view_sequence(
    rng: Generator,
    sequence: MeshSequence,
    spread: float | None = None,
    whole: float = 0.0,
    parts: np.ndarray | None = None,
) -> list[PosedScan]:
    """One depth view of each frame, in its camera's frame and with flows to the later ones.

    The shape is scaled to about 2.3 across. The cameras' azimuths scatter by ``spread`` radians. A share ``whole`` of
    the frames give their whole surface instead. ``parts`` ``(V,)`` are labels that the points inherit.
    """
    u, (vertices, faces) = rng.uniform, sequence
    vertices = vertices * (_DIAGONAL / np.median(np.linalg.norm(np.ptp(vertices, axis=1), axis=-1)))
    side, spread = u(0, 2 * np.pi), u(0.4, 1.2) if spread is None else spread
    pixel, noise, share, scans = u(0.0022, 0.0042), max(0, u(-0.004, 0.003)), min(1, u(0.5, 1.5)), []
    for number, frame in enumerate(vertices):
        if whole and rng.random() < whole:
            scan, hits, corners = _whole_surface(rng, frame, faces, noise)
        else:
            for _ in range(20):
                pose = _camera(frame, rng.normal(side, spread), rng.normal(0.2, 0.3 * min(1, 2 * spread)), u(2.2, 3))
                triangles = ((frame - pose[:3, 3]) @ pose[:3, :3])[faces]
                points, hits = _render(triangles, pixel)
                if len(points) >= _LEAST_POINTS:
                    break
            else:
                raise ValueError(f"frame {number} of the mesh sequence has almost no surface to see")
            kept = rng.random(len(points)) < min(share, _MOST_POINTS / len(points))
            points, hits = points[kept], hits[kept]
            corners = _barycentric(triangles[hits], points)
            points = points * (1 + noise * rng.standard_normal((len(points), 1)) / points[:, 2:])
            scan = PosedScan(points, pose, np.zeros(3))
        blend = csr_array((corners.ravel(), faces[hits].ravel(), 3 * np.arange(len(hits) + 1)), (len(hits), len(frame)))
        flows = {j: blend @ ((vertices[j] - frame) @ scan.pose[:3, :3]) for j in range(number + 1, len(vertices))}
        scans.append(scan._replace(flows=flows, parts=None if parts is None else parts[faces[hits, 0]]))
    return scans


def scene_sequence(rng: Generator, sequence: MeshSequence, parts: np.ndarray | None = None) -> list[PosedScan]:
    """For training: depth views, whole surfaces, or some of each."""
    whole = rng.choice(list(_WHOLE_SHARES), p=list(_WHOLE_SHARES.values()))
    return view_sequence(rng, sequence, whole=whole, parts=parts)


def simulate_body_scene(rng: Generator, kind: str | None = None, count: int = 8) -> list[PosedScan]:
    """``count`` scans of a new body, each in another pose; sometimes of as many subjects of one kind."""
    postures, variety = rng.choice([0, 0.5, 0.9], p=[0.2, 0.35, 0.45]), max(0, rng.uniform(-0.2, 0.1))
    return scene_sequence(rng, *make_body(rng, count, kind, postures, variety))


def simulate_deforming_pair(
    seed: int = 0, kind: str = "quadruped", overlap: float = 0.75, *, postures: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two views ``(N, 3)`` of a shape in different poses, and the first's true places.

    The kinds are ``biped``, ``quadruped``, ``sheet``, ``organ``, and ``centaur``, which training leaves out.
    ``postures`` is the chance that a body sits, lies, curls up or the like. No seed gives a body that the shipped
    weights have seen.
    """
    rng = np.random.default_rng([seed, UNSEEN_STREAM])
    scans = view_sequence(rng, make_body(rng, 6, kind, postures)[0])
    pairs = ((scans[i].points, scans[j].points, true_places(scans, i, j)) for i, j in combinations(range(6), 2))
    return min(pairs, key=lambda pair: abs(overlap_of(pair[2], pair[1], 0.02) - overlap))


def simulate_specimens(
    seed: int = 0, kind: str = "biped", count: int = 2, *, postures: float = 0.5, variety: float = 0.05
) -> MeshSequence:
    """Whole meshes of ``count`` subjects of one kind, each with its own build, pose and frame.

    The kinds and ``postures`` are as in `simulate_deforming_pair`. Lengths and girths vary by the share ``variety``.
    """
    rng = np.random.default_rng([seed, UNSEEN_STREAM])
    (vertices, faces), _ = make_body(rng, count, kind, postures, variety)
    return MeshSequence(vertices @ Rotation.random(count, rng=rng).as_matrix() + rng.normal(size=(count, 1, 3)), faces)


def _whole_surface(
    rng: Generator, vertices: np.ndarray, faces: np.ndarray, noise: float
) -> tuple[PosedScan, np.ndarray, np.ndarray]:
    """A mesh, often with holes, and samples of it; the faces ``(N,)`` that they lie on, and their place in them."""
    vertices = vertices + rng.normal(0, 0.5 * noise, vertices.shape)
    a, b, c = vertices[faces.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    if rng.random() < 0.3:
        areas *= waves(rng, a, rng.uniform(0.2, 0.8), 8) < rng.uniform(1.3, 2.2)
    hits = np.searchsorted(areas.cumsum(), (np.arange(_WHOLE_POINTS) + rng.random()) * (areas.sum() / _WHOLE_POINTS))
    corners = rng.dirichlet(np.ones(3), len(hits))
    points = np.einsum("nk,nkd->nd", corners, vertices[faces[hits]])
    return PosedScan(points, np.eye(4), None, mesh=(vertices, faces[areas > 0])), hits, corners


def _camera(vertices: np.ndarray, azimuth: float, elevation: float, distance: float) -> np.ndarray:
    """From the camera's frame (x right, y down, z forward) to the scene's."""
    forward = -np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right, pose = np.array([-np.sin(azimuth), np.cos(azimuth), 0]), np.eye(4)
    center = (vertices.min(0) + vertices.max(0)) / 2
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, center - distance * forward])
    return pose


def _render(triangles: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray]:
    image = (triangles[..., :2] / triangles[..., 2:].clip(0.1)).reshape(-1, 2).clip(-1, 1)
    x, y = np.meshgrid(*(np.arange(side.min(), side.max() + pixel, pixel) for side in image.T))
    directions = np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)]) / np.sqrt(1 + x**2 + y**2).reshape(-1, 1)
    distances, hits = cast_rays(triangles, np.zeros(3), directions)
    return directions[hits >= 0] * distances[hits >= 0, None], hits[hits >= 0]


def _barycentric(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    arms = triangles - points[:, None]
    areas = np.linalg.norm(np.cross(np.roll(arms, 1, 1), np.roll(arms, 2, 1)), axis=-1) + 1e-30
    return areas / areas.sum(1, keepdims=True)
