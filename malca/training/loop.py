"""The training loop."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import trange

from malca.config import Config
from malca.model.network import Network
from malca.ops.devices import has_native_bfloat16
from malca.simulation.posed import Mixture
from malca.training.batches import Batch, BatchStream
from malca.training.curves import Curves
from malca.training.losses import contrastive_loss, focal_loss, part_loss
from malca.training.muon import Muon
from malca.training.precision import BFloat16Linears
from malca.training.processes import World
from malca.training.recipe import Recipe
from malca.training.state import STATE_FILE, RunState, identify_run

WEIGHTS_FILE = "model.safetensors"
_WARMUP_STEPS, _DECAY_SHARE, _SAVE_EVERY = 100, 0.6, 250
_VALIDATION_BATCHES, _VALIDATION_STREAM = 6, 1 << 20


class _Objective(nn.Module):
    """The network and its loss as one module, so that DistributedDataParallel sees every parameter in use."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def autocast(self) -> torch.autocast:
        kind = self.network.device.type
        enabled = has_native_bfloat16(self.network.device) if kind == "cuda" else self.recipe.bfloat16
        return torch.autocast(kind, torch.bfloat16, enabled=enabled)

    def forward(self, batch: Batch, step: int, mca: bool | None = None) -> Tensor:
        network, recipe, (clouds, truths, parts) = self.network, self.recipe, batch
        generator = torch.Generator().manual_seed(recipe.seed << 32 | step)
        if mca is None:
            mca = step >= recipe.backbone_steps and bool(torch.rand((), generator=generator) >= recipe.mca_dropout)
        with BFloat16Linears() if recipe.bfloat16 and network.device.type == "cpu" else self.autocast():
            features = network.features(clouds, mca=mca)
        if recipe.loss == "focal":
            places = [truth.places.to(network.device) for truth in truths]
            return torch.stack(focal_loss(network, clouds, places, features, recipe.warp_loss))
        partners = [truth.partners for truth in truths]
        matching, overlap, accuracy = contrastive_loss(network, clouds, partners, features, generator)
        return torch.stack([matching, overlap + recipe.part_loss * part_loss(clouds, parts, features), accuracy])


def train_network(
    network: Network,
    config: Config,
    sources: Mixture,
    recipe: Recipe,
    folder: Path,
    validation: Mixture | None = None,
    world: World | None = None,
) -> int:
    """Train in place, going on from the state in ``folder``. Returns how many steps were skipped as not finite."""
    world = world or World()
    objective = _Objective(network.to(world.device), recipe)
    optimizers = _make_optimizers(network, recipe)
    identity = identify_run(network, config, sources, recipe, folder, world.size)
    state = RunState(folder / STATE_FILE, identity, network, optimizers)
    state.resume()
    if (first := state.step) < recipe.steps and (folder / WEIGHTS_FILE).exists():
        raise FileExistsError(f"{folder} already holds a checkpoint; choose another folder")
    model = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True) if world.size > 1 else objective
    stream = BatchStream(sources, config, recipe, world.rank, world.device)
    batches = stream.batches(range(first, recipe.steps), world.workers)
    held_out = BatchStream(validation or [], config, replace(recipe, scenes=1), _VALIDATION_STREAM, world.device)
    with ExitStack() as stack:
        curves, history = None if world.rank else stack.enter_context(closing(Curves(folder / "curves", first))), []
        for step in trange(
            first, recipe.steps, initial=first, total=recipe.steps, unit="step", disable=world.rank > 0 or None
        ):
            terms = model(next(batches), step)
            network.zero_grad()
            terms[:2].sum().backward()
            # The gradients are already averaged, so all processes decide alike.
            if nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True).isfinite():
                for optimizer in optimizers:
                    optimizer.param_groups[0]["lr"] = _learning_rate(recipe, step)
                    with objective.autocast():
                        optimizer.step()
                history.append(terms.tolist())
            else:
                state.skipped += 1
            state.step = step + 1
            report = state.step % _SAVE_EVERY == 0 or state.step == recipe.steps
            if curves and (report or not step):  # the first step claims the folder
                state.save()
            if curves and report:
                curves.add("train", step + 1, history)
                with torch.no_grad():
                    count = _VALIDATION_BATCHES if validation else 0
                    curves.add("validation", step + 1, (objective(held_out[k], k, True).tolist() for k in range(count)))
                history.clear()
    return state.skipped


def _learning_rate(recipe: Recipe, step: int) -> float:
    if recipe.optimizer == "adamw":
        return recipe.learning_rate
    warmup = min(_WARMUP_STEPS, recipe.steps / 5)
    return recipe.learning_rate * min((step + 1) / warmup, 1, (1 - step / recipe.steps) / _DECAY_SHARE)


def _make_optimizers(network: Network, recipe: Recipe) -> list[torch.optim.Optimizer]:
    if recipe.optimizer == "adamw":
        return [
            torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
        ]
    matrices = [m.weight for m in network.modules() if isinstance(m, nn.Linear) and min(m.weight.shape) >= 16]
    others = [parameter for parameter in network.parameters() if not any(parameter is matrix for matrix in matrices)]
    return [
        Muon(matrices, recipe.learning_rate, recipe.weight_decay),
        torch.optim.AdamW(others, recipe.learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]
