"""The settings of the search for an unknown scale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScaleConfig:
    rungs: tuple[float, ...] = (1.0, 1 / 1.35, 1.35, 1 / 1.8, 1.8, 1 / 2.4, 2.4)  # times the ratio of the clouds' sizes
    enough_support: float = 0.1  # the share of the matches for which a factor is tried at once
    tries: int = 3  # factors at which the pair is registered, at most
