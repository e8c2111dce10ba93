"""How to train."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from malca.config import Config


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of the shipped weights. Use `Recipe.of` for a config's own."""

    steps: int
    backbone_steps: int = 0  # the first steps, which leave the MCA layers out and so cost a third less
    scorer_surveys: int = 500  # on which the verifier, the viewpoint finder and the match filter are fitted
    scenes: int = 1  # in a step, in each process; a GPU wants dozens
    pairs: int = 4  # of each of those scenes
    uses_per_scene: int = 5  # how often a scene is drawn, on average
    optimizer: Literal["muon", "adamw"] = "muon"  # Muon warms up, then decays; AdamW keeps its rate
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    loss: Literal["contrastive", "focal"] = "contrastive"
    warp_loss: float = 0.0  # its weight beside the focal loss
    mca_dropout: float = 0.1  # the share of steps that leave the MCA layers out
    augment: bool = True  # turn the scans, and vary the voxel size
    jitter: float = 0.0  # the full width of uniform noise, in voxels
    bfloat16: bool = False  # on the CPU: about a sixth faster with AVX-512 BF16, slower without
    seed: int = 0
    coarse_share: float = 0.6  # of the augmented scenes, those at about the voxel size of the rigid search's first look
    sensor_shares: tuple[float, ...] = (0.3, 0.2, 0.5)  # of steps in which no, some and all sensors' places are told
    whole_budget: float = 1.0  # as in `WarpConfig`
    part_loss: float = 0.0  # the weight of the loss on body part and side, where the data has such labels

    @classmethod
    def of(cls, config: Config, steps: int, *, fine_tuning: bool = False, **changes: Any) -> "Recipe":
        """The paper's recipe for a config with the paper's steps. Fine-tuning is gentler, and keeps the scorers."""
        recipe = cls(steps, scorer_surveys=0 if fine_tuning else min(500, 2 + steps // 20))
        if not (config.rigid and config.search):
            recipe = replace(recipe, coarse_share=0.0)
        if not config.search:
            recipe = replace(
                recipe, pairs=1, optimizer="adamw", learning_rate=1e-4, weight_decay=1e-4, loss="focal",
                warp_loss=0.0 if config.rigid else 0.1, mca_dropout=0.0, jitter=0.2,
            )  # fmt: skip
        elif not config.rigid:  # its pipeline always looks for the sensor
            recipe = replace(
                recipe, sensor_shares=(0.06, 0.06, 0.88), whole_budget=config.warp.whole_budget, part_loss=0.3
            )
        if config.search and fine_tuning:
            recipe = replace(recipe, learning_rate=1e-3)
        return replace(recipe, **changes)
