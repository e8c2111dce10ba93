"""The two back ends that move a deformation graph: GraphSCNet's solver, and non-rigid ICP."""

from collections.abc import Sequence

from torch import Tensor

from malca.nonrigid.graph import Attachment, NodeMotions
from malca.nonrigid.problem import Deformation, Problem, trust
from malca.nonrigid.solver import Pull, step, surface_pull
from malca.rigid.refinement import Anchors

# Each step's stiffness, and the distance at which a pull fades or is dropped.
Schedule = Sequence[tuple[float, float]]
FROM_RIGID: Schedule = ((10, 30), (3, 12), (1, 6), (0.4, 4))
SETTLE: Schedule = ((0.2, 4), (0.2, 2))
ONTO_SURFACE: Schedule = ((0.4, 2), (0.4, 1.5), (0.3, 1.5), (0.3, 1.2))
FROM_AFAR: Schedule = ((100, 20), (50, 15), (30, 12), (10, 10), (10, 8), (3, 6), (3, 4), (1, 3))
_GRIP = 0.03


def _pull(problem: Problem, anchors: Anchors, strength: float) -> Pull:
    return Pull(problem.graph.attach(anchors.source), anchors.target, strength * trust(anchors))


def follow_matches(problem: Problem, anchors: Anchors, motions: NodeMotions, schedule: Schedule) -> NodeMotions:
    pull = _pull(problem, anchors, 1)
    for stiffness, tolerance in schedule:
        motions = step(problem.graph, motions, [pull], stiffness, tolerance)
    return motions


def fit_matches(problem: Problem, anchors: Anchors, fallback: Tensor | None = None) -> NodeMotions:
    """Starts from their rigid fit or, where that is not unique, from ``fallback`` or the problem's guess."""
    return follow_matches(problem, anchors, problem.graph.rigid(problem.rigid_fit(anchors, fallback)), FROM_RIGID)


def follow_surface(
    problem: Problem, anchors: Anchors, motions: NodeMotions, schedule: Schedule, stride: int = 1
) -> NodeMotions:
    """Point-to-plane steps, with every ``stride``-th point. The matches hold the directions along the surface."""
    graph, normals = problem.graph, problem.source.normals[::stride]
    attachment = Attachment(*(part[::stride] for part in problem.attachment))
    pull = _pull(problem, anchors, 0.25)
    for stiffness, radius in schedule:
        contact = surface_pull(motions, attachment, normals, problem.target, radius)
        contact = contact._replace(weights=stride * contact.weights)
        # Without matches, nearest points keep a smooth surface from sliding away.
        hold = pull if len(anchors.source) else contact._replace(weights=_GRIP * contact.weights, normals=None)
        motions = step(graph, motions, [hold, contact], stiffness, radius)
    return motions


def graphscnet(problem: Problem, anchors: Anchors) -> Deformation:
    """For matches that the `MatchFilter` has weighed."""
    return problem.deformation(follow_surface(problem, anchors, fit_matches(problem, anchors), ONTO_SURFACE))


def nicp(problem: Problem, anchors: Anchors) -> Deformation:
    """Closest points from the first step on, while the graph goes from stiff to supple."""
    start = problem.graph.rigid(problem.rigid_fit(anchors))
    return problem.deformation(follow_surface(problem, anchors, start, (*FROM_AFAR, *ONTO_SURFACE)))
