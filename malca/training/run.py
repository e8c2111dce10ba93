"""From a config and data to a finished checkpoint."""

from pathlib import Path

import torch

from malca.config import Config
from malca.nn.scorer import NamedInputs
from malca.registrar import MaLCARegistrar
from malca.simulation.posed import Mixture
from malca.training.loop import WEIGHTS_FILE, train_network
from malca.training.processes import World
from malca.training.recipe import Recipe
from malca.training.verifier import fit_verifier
from malca.training.viewpoints import fit_viewpoint_finder
from malca.training.warps import fit_match_filter, fit_point_verifier, fit_warp_verifier


def starting_point(config: Config, init: MaLCARegistrar | None = None, seed: int = 0) -> MaLCARegistrar:
    """A new registrar that takes from ``init`` every weight whose name and shape it shares."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        registrar = MaLCARegistrar.from_config(config)
    if init is not None:
        if init.config.backbone != config.backbone:
            raise ValueError("the initial weights are of another backbone than the preset's")
        other_task, parts = init.config.rigid != config.rigid, dict(init.named_modules())
        for name, part in list(registrar.named_modules()):
            if isinstance(part, NamedInputs) and name in parts and not (other_task and name == "verifier"):
                part.use_inputs(parts[name].inputs)
        own = registrar.state_dict()
        shared = {
            name: weight
            for name, weight in init.state_dict().items()
            if name in own and own[name].shape == weight.shape and not (other_task and name.startswith("verifier"))
        }
        registrar.load_state_dict(shared, strict=False)
    return registrar


def train(
    registrar: MaLCARegistrar,
    sources: Mixture,
    recipe: Recipe,
    folder: str | Path,
    validation: Mixture | None = None,
    world: World | None = None,
) -> int:
    """Train the network in place, fit the scorers on its output, and save all in ``folder``.

    The same call goes on from the state that it keeps there; any other is refused, and nothing there is changed.
    Returns the number of steps skipped as not finite.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    skipped = train_network(registrar.network, registrar.config, sources, recipe, folder, validation, world)
    registrar.cpu()
    if world is not None and world.rank:
        return skipped
    if (folder / WEIGHTS_FILE).exists():
        _take_finished(registrar, folder)
    else:
        if recipe.scorer_surveys:
            fit_scorers(registrar, sources, recipe.scorer_surveys, recipe.seed)
        registrar.save_pretrained(folder)
    return skipped


def _take_finished(registrar: MaLCARegistrar, folder: Path) -> None:
    """A run that has ended is not written again. The checkpoint must be its own, at any precision."""
    stored = MaLCARegistrar.from_pretrained(folder)
    weights = zip(stored.network.parameters(), registrar.network.parameters(), strict=True)
    if stored.config != registrar.config or not all(torch.allclose(*both, rtol=0.01, atol=1e-6) for both in weights):
        raise FileExistsError(f"{folder} already holds a checkpoint of another run; choose another folder")
    registrar.load_state_dict(stored.state_dict())


def fit_scorers(registrar: MaLCARegistrar, sources: Mixture, scenes: int, seed: int) -> None:
    config = registrar.config
    if config.search:
        fit_viewpoint_finder(
            registrar.viewpoint_finder, registrar.network.backbone, config.points, sources, scenes, seed
        )
    if not config.rigid:
        fit_match_filter(registrar, sources, scenes, seed)
    if config.search:
        (fit_verifier if config.rigid else fit_warp_verifier)(registrar, sources, scenes, seed)
    if config.search and not config.rigid:
        fit_point_verifier(registrar, sources, -(-scenes // 2), seed)
