"""From a preset and data to a finished checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import torch

from malca.registrar import MaLCARegistrar
from malca.training.examples import SurveySource
from malca.training.loop import Recipe, train_network
from malca.training.verifier import fit_verifier
from malca.training.viewpoints import fit_viewpoint_finder


def train(preset: str, sources: Sequence[tuple[SurveySource, float]], recipe: Recipe, folder: Path) -> int:
    """Train the network, then fit the two scorers on its output. Returns the number of steps skipped as not finite.

    The network's progress is kept in ``folder``, and the same call goes on from there.
    """
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        registrar = MaLCARegistrar.from_config(preset)
    state_path, config = folder / "training_state.pt", registrar.config
    if (folder / "model.safetensors").exists() and not state_path.exists():
        raise FileExistsError(f"{folder} already holds a checkpoint; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    skipped = train_network(registrar.network, config, sources, recipe, state_path)
    if config.search:
        surveys = recipe.scorer_surveys
        fit_viewpoint_finder(
            registrar.viewpoint_finder, registrar.network.backbone, config.points, sources, surveys, recipe.seed
        )
        fit_verifier(registrar, sources, surveys, recipe.seed)
    registrar.save_pretrained(folder)
    return skipped
