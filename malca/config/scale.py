"""The settings of the search for an unknown scale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScaleConfig:
    rungs: tuple[float, ...] = tuple(1.35**k for k in (0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5))  # times the sizes' ratio
    enough_support: float = 0.1  # the share of the matches for which a factor is tried at once
    tries: int = 3  # factors at which the pair is registered, at most
