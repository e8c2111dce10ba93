"""The two back ends that move a deformation graph: GraphSCNet's solver, and non-rigid ICP."""

from collections.abc import Sequence

from torch import Tensor

from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import Attachment, NodeMotions
from malca.nonrigid.solver import Pull, step, surface_pull
from malca.nonrigid.surface_pair import Deformation, SurfacePair, trust

# Each step's stiffness, and the distance at which a pull fades or is dropped.
Schedule = Sequence[tuple[float, float]]
FROM_RIGID: Schedule = ((10, 30), (3, 12), (1, 6), (0.4, 4))
SETTLE: Schedule = ((0.2, 4), (0.2, 2))
ONTO_SURFACE: Schedule = ((0.4, 2), (0.4, 1.5), (0.3, 1.5), (0.3, 1.2))
FROM_AFAR: Schedule = ((100, 20), (50, 15), (30, 12), (10, 10), (10, 8), (3, 6), (3, 4), (1, 3))
_GRIP = 0.03


def _pull(surfaces: SurfacePair, correspondences: Correspondences, strength: float) -> Pull:
    return Pull(
        surfaces.graph.attach(correspondences.source), correspondences.target, strength * trust(correspondences)
    )


def follow_matches(
    surfaces: SurfacePair, correspondences: Correspondences, motions: NodeMotions, schedule: Schedule
) -> NodeMotions:
    pull = _pull(surfaces, correspondences, 1)
    for stiffness, tolerance in schedule:
        motions = step(surfaces.graph, motions, [pull], stiffness, tolerance)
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
    pull = _pull(surfaces, correspondences, 0.25)
    for stiffness, radius in schedule:
        contact = surface_pull(motions, attachment, normals, surfaces.target, radius)
        contact = contact._replace(weights=stride * contact.weights)
        # Without matches, nearest points keep a smooth surface from sliding away.
        hold = pull if len(correspondences.source) else contact._replace(weights=_GRIP * contact.weights, normals=None)
        motions = step(graph, motions, [hold, contact], stiffness, radius)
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
