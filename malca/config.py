"""A registrar's settings. A preset is only a value of `Config`; lengths are in voxels."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeVar

from malca.geometry.serialization import Curve
from malca.nn.kpfcn import BackboneConfig
from malca.nn.mamba import SecondScan
from malca.nn.mca import Mixer

_Section = TypeVar("_Section")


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


@dataclass(frozen=True)
class Config:
    """The defaults are the ``rigid`` preset."""

    points: int = 4500  # about this many voxels a cloud set the voxel size
    rotary_unit: float = 3.2
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    matcher: MatcherConfig = field(default_factory=MatcherConfig)
    rematcher: RematcherConfig = field(default_factory=RematcherConfig)
    rigid: bool = True  # whether the result is a pose or a warp field
    search: bool = True  # candidates, verification and refinement; without them the result is one fit to the matches

    @staticmethod
    def preset(name: str) -> "Config":
        if name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
        return PRESETS[name]

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Config":
        """The inverse of ``dataclasses.asdict``, also after a trip through JSON. Unknown keys are an error."""
        return _from_dict(cls, values)


def _from_dict(section: type[_Section], values: dict[str, Any]) -> _Section:
    types: dict[str, Any] = {entry.name: entry.type for entry in fields(section)}  # type: ignore[arg-type]
    if unknown := values.keys() - types.keys():
        raise ValueError(f"{section.__name__} has no setting {', '.join(sorted(unknown))}")

    def convert(kind: Any, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
            return _from_dict(kind, value)
        return tuple(value) if isinstance(value, list) else value

    return section(**{name: convert(types[name], value) for name, value in values.items()})


_PAPER = Config(
    points=18_000,
    backbone=BackboneConfig(
        kernel="rigid",
        norm="instance",
        stem_width=64,
        widths=(128, 256, 512, 1024),
        blocks=(1, 2, 2, 2),
        neighbors=(36, 36, 36, 36),
        bottleneck=True,
        pool_neighbors=36,
        upsample_neighbors=1,
        decoder_blocks=0,
        output_level=2,
    ),
    context=ContextConfig(layers=3, width=528, heads=4, second_scan="channels", d_state=16, expand=2),
    matcher=MatcherConfig(
        threshold=0.05, mutual=True, max_matches=None, temperature=0.1, normalize=False, overlap=False, rotary=True
    ),
    rematcher=RematcherConfig(tolerance=4.0, neighbors=(100, 34, 12, 4), budget=10_000),
    search=False,
)

PRESETS = {
    "rigid": Config(),
    "nonrigid": Config(
        points=2500,
        context=ContextConfig(layers=4, heads=4),
        matcher=MatcherConfig(max_matches=800),
        rematcher=RematcherConfig(neighbors=(15, 4), budget=4000),
        rigid=False,
    ),
    "paper-rigid": _PAPER,
    "paper-nonrigid": replace(
        _PAPER,
        points=10_000,
        rotary_unit=4.0,
        matcher=replace(_PAPER.matcher, threshold=0.1),
        rematcher=replace(_PAPER.rematcher, neighbors=(15, 4)),
        rigid=False,
    ),
}
