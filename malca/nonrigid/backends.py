"""The back ends by name."""

from collections.abc import Callable

from malca.matching.correspondences import Correspondences
from malca.nonrigid import embedded, neural
from malca.nonrigid.surface_pair import Deformation, SurfacePair

Backend = Callable[[SurfacePair, Correspondences], Deformation]

DEFAULT_BACKEND = "graphscnet"
BACKENDS: dict[str, Backend] = {
    DEFAULT_BACKEND: embedded.graphscnet,
    "nicp": embedded.nicp,
    "nsfp": neural.nsfp,
    "nerfies": neural.nerfies,
    "ndp": neural.ndp,
}


def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, got {name!r}")
    return BACKENDS[name]
