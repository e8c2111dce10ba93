"""The settings of the non-rigid search. Lengths are in voxels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WarpConfig:
    """How warps are proposed and chosen."""

    whole_budget: float = 2.2  # how many times the voxels of a view a whole shape gets, so that its limbs are as thick
    scales: tuple[float, ...] = (1.0, 1.3)  # times the voxel size; their matching scores are fused
    guide_spreads: tuple[float, ...] = (3.0, 1.5)  # voxels, for each round of matching again under a warp
    rigid_starts: int = 4  # proposals that start from a pose which fits a large part of the shape
    # The log odds at which each proposal is the last; later ones seldom win.
    enough: tuple[float, ...] = (2.0, -1.0, -2.0, -2.0, -2.0)
    identity_prior: float = 1.0  # log odds in favour of the warp that starts from the identity
    initial_prior: float = 4.0  # the same, for the caller's initial pose
    transport_starts: int = 3  # between whole shapes, how often matching by distances along the surface starts anew
    covered: float = 0.03  # the bare share of two whole shapes, summed, below which no more warps are proposed
