"""The sizes of the learned stages, and of the rematcher. Lengths are in voxels."""

from dataclasses import dataclass

from malca.geometry.serialization import Curve
from malca.nn.attention import MlpInput
from malca.nn.mamba import SecondScan
from malca.nn.mca import Mixer


@dataclass(frozen=True)
class ContextConfig:
    """The MCA layers. They work on ``level`` of the pyramid, which may be coarser than the matching level."""

    layers: int = 2
    level: int = 2
    width: int = 96
    heads: int = 2
    mixer: Mixer = "mamba"
    order: Curve = "morton"
    second_scan: SecondScan = "tokens"
    d_state: int = 8
    expand: int = 1
    rotary: bool = False
    mlp_input: MlpInput = "feature"


@dataclass(frozen=True)
class MatcherConfig:
    """The arguments of `DualSoftmaxMatcher`."""

    threshold: float = 0.0
    mutual: bool = False
    max_matches: int | None = 2000
    temperature: float = 1 / 12
    normalize: bool = True
    overlap: bool = True
    rotary: bool = False


@dataclass(frozen=True)
class RematcherConfig:
    """The arguments of `LocalRematcher`."""

    tolerance: float = 1.6
    neighbors: tuple[int, ...] = (24, 10)
    budget: int = 800
    fused: bool = True
