"""A scan whose true motion is known."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np


class PosedScan(NamedTuple):
    """One of a scene: a list of scans of one scene.

    If the scene deforms, ``flows[j]`` ``(N, 3)`` is how far each point has moved, in this scan's frame, by the time of
    the scene's scan ``j``. Only pairs with a flow are used.
    """

    points: np.ndarray  # (N, 3), in the scan's own frame
    pose: np.ndarray  # (4, 4), from that frame to the scene's
    viewpoint: np.ndarray | None  # the sensor's position in that frame; None for merged scans
    flows: Mapping[int, np.ndarray] | None = None
    parts: np.ndarray | None = None  # (N,), each point's body part and side
    mesh: tuple[np.ndarray, np.ndarray] | None = None  # the vertices and faces that the points were drawn from

    def transform_to(self, target: "PosedScan") -> np.ndarray:
        return np.linalg.solve(target.pose, self.pose)

    def reframed(self, frame: np.ndarray) -> "PosedScan":
        """The same scan in another frame, which the 4x4 ``frame`` takes to the present one."""
        rotation, origin = frame[:3, :3], frame[:3, 3]
        return PosedScan(
            (self.points - origin) @ rotation,
            self.pose @ frame,
            None if self.viewpoint is None else (self.viewpoint - origin) @ rotation,
            None if self.flows is None else {j: flow @ rotation for j, flow in self.flows.items()},
            self.parts,
            None if self.mesh is None else ((self.mesh[0] - origin) @ rotation, self.mesh[1]),
        )


SceneSource = Callable[[np.random.Generator], list[PosedScan]]
Mixture = list[tuple[SceneSource, float]]  # each with its share


def true_places(scene: list[PosedScan], source: int, target: int) -> np.ndarray:
    """Where the points of one scan lie in another's frame, at its time."""
    scan = scene[source]
    matrix = scan.transform_to(scene[target])
    points = scan.points if scan.flows is None else scan.points + scan.flows[target]
    return points @ matrix[:3, :3].T + matrix[:3, 3]
