"""The settings of the finish and the verdict. Lengths are in voxels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FinishConfig:
    """The refinement after the search."""

    radii: tuple[float, ...] = (2.5, 2.0, 2.0, 2.0, 2.0, 2.0)  # voxels, for each step


@dataclass(frozen=True)
class VerdictConfig:
    """When a result is a success."""

    success_confidence: float = 0.7
    suspect_size_ratio: float = 8.0  # of the clouds' sizes, above which a failure is put down to different units
    hopeless_size_ratio: float = 30.0  # above which no search is made
