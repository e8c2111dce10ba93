"""The two back ends that move a deformation graph: GraphSCNet's solver, and non-rigid ICP."""

from collections.abc import Sequence

from torch import Tensor

from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import Attachment, NodeMotions
from malca.nonrigid.solver import Pull, mutual_pull, step, surface_pull
from malca.nonrigid.surface_pair import Deformation, SurfacePair, trust

# Each step's stiffness, and the distance at which a pull fades or is dropped.
Schedule = Sequence[tuple[float, float]]
FROM_RIGID: Schedule = ((10, 30), (3, 12), (1, 6), (0.4, 4))
SETTLE: Schedule = ((0.2, 4), (0.2, 2))
ONTO_SURFACE: Schedule = ((0.4, 2), (0.4, 1.5), (0.3, 1.5), (0.3, 1.2))
ONTO_WHOLE: Schedule = ((0.2, 3), (0.15, 2), (0.1, 1.5), (0.1, 1))
FROM_AFAR: Schedule = ((100, 20), (50, 15), (30, 12), (10, 10), (10, 8), (3, 6), (3, 4), (1, 3))
FROM_NEAR: Schedule = ((0.6, 5), (0.6, 4), (0.5, 3), (0.4, 2))
_GRIP, _LANDMARK_STRENGTH = 0.03, 10.0


def _pull(surfaces: SurfacePair, matches: Correspondences, strength: float) -> Pull:
    return Pull(surfaces.graph.attach(matches.source), matches.target, strength * trust(matches))


def _landmark_pulls(surfaces: SurfacePair) -> list[Pull]:
    return [_pull(surfaces, surfaces.landmarks, _LANDMARK_STRENGTH)._replace(fades=False)] if surfaces.landmarks else []


def follow_matches(
    surfaces: SurfacePair, correspondences: Correspondences, motions: NodeMotions, schedule: Schedule
) -> NodeMotions:
    pulls = [_pull(surfaces, correspondences, 1), *_landmark_pulls(surfaces)]
    for stiffness, tolerance in schedule:
        motions = step(surfaces.graph, motions, pulls, stiffness, tolerance)
    return motions


def fit_matches(surfaces: SurfacePair, correspondences: Correspondences, fallback: Tensor | None = None) -> NodeMotions:
    """Starts from their rigid fit or, where that is not unique, from ``fallback`` or the initial pose."""
    return follow_matches(
        surfaces, correspondences, surfaces.graph.rigid(surfaces.rigid_fit(correspondences, fallback)), FROM_RIGID
    )


def follow_surface(
    surfaces: SurfacePair, correspondences: Correspondences, motions: NodeMotions, schedule: Schedule, stride: int = 1
) -> NodeMotions:
    """Point-to-plane steps, with every ``stride``-th point. The matches hold the directions along the surface."""
    graph, normals = surfaces.graph, surfaces.source.normals[::stride]
    attachment = Attachment(*(part[::stride] for part in surfaces.attachment))
    held = [_pull(surfaces, correspondences, 0.25)] if len(correspondences.source) else []
    landmarks = _landmark_pulls(surfaces)
    for stiffness, radius in schedule:
        if surfaces.whole:
            contact = mutual_pull(
                motions, surfaces.attachment, surfaces.source.normals, surfaces.target, 2 * radius, stride
            )
        else:
            contact = surface_pull(motions, attachment, normals, surfaces.target, radius)
            contact = contact._replace(weights=stride * contact.weights)
        # Without matches, nearest points keep a smooth surface from sliding away.
        hold = held or [contact._replace(weights=_GRIP * contact.weights, normals=None)]
        motions = step(graph, motions, [*hold, *landmarks, contact], stiffness, radius)
    return motions


def graphscnet(surfaces: SurfacePair, correspondences: Correspondences) -> Deformation:
    """For matches that the `MatchFilter` has weighed."""
    return surfaces.deformation(
        follow_surface(surfaces, correspondences, fit_matches(surfaces, correspondences), ONTO_SURFACE)
    )


def nicp(surfaces: SurfacePair, correspondences: Correspondences) -> Deformation:
    """Closest points from the first step on, while the graph goes from stiff to supple."""
    start = surfaces.graph.rigid(surfaces.rigid_fit(correspondences))
    return surfaces.deformation(follow_surface(surfaces, correspondences, start, (*FROM_AFAR, *ONTO_SURFACE)))
