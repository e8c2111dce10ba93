"""A registrar's settings. A preset is only a value of `Config`; lengths are in voxels."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, get_args

from typing_extensions import Self

from malca.config.finish import FinishConfig, VerdictConfig
from malca.config.multiway import MapConfig, MultiwayConfig
from malca.config.network import ContextConfig, MatcherConfig, RematcherConfig
from malca.config.nonrigid import WarpConfig
from malca.config.scale import ScaleConfig
from malca.config.search import SearchConfig
from malca.nn.kpfcn import BackboneConfig

_INDEPENDENT_OF_WEIGHTS = ("pose_search", "finish", "verdict", "scale", "multiway", "maps", "warp")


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
    pose_search: SearchConfig = field(default_factory=SearchConfig)
    finish: FinishConfig = field(default_factory=FinishConfig)
    verdict: VerdictConfig = field(default_factory=VerdictConfig)
    multiway: MultiwayConfig = field(default_factory=MultiwayConfig)
    scale: ScaleConfig = field(default_factory=ScaleConfig)
    maps: MapConfig = field(default_factory=MapConfig)
    warp: WarpConfig = field(default_factory=WarpConfig)

    @staticmethod
    def preset(name: str) -> "Config":
        if name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
        return PRESETS[name]

    def to_dict(self) -> dict[str, Any]:
        """What a checkpoint stores. Settings that the weights do not depend on are left out unless they were changed,
        so that a stored model gains from a later release's defaults."""
        values, defaults = asdict(self), asdict(Config())
        for section in _INDEPENDENT_OF_WEIGHTS:
            values[section] = {name: own for name, own in values[section].items() if own != defaults[section][name]}
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict` and ``dataclasses.asdict``, also after JSON. Unknown keys are an error."""
        return _convert(cls, values)


def _convert(kind: Any, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_convert(next(iter(get_args(kind)), None), item) for item in value)
    if not (isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind)):
        return value
    types = {entry.name: entry.type for entry in fields(kind)}
    if unknown := value.keys() - types.keys():
        raise ValueError(f"{kind.__name__} has no setting {', '.join(sorted(unknown))}")
    return kind(**{name: _convert(types[name], item) for name, item in value.items()})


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
    context=ContextConfig(
        layers=3, width=528, heads=4, second_scan="channels", d_state=16, expand=2, mlp_input="query"
    ),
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
