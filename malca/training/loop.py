"""The training loop."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import trange

from malca.config import Config
from malca.io import atomic_write
from malca.network import Network
from malca.training.examples import BatchStream, SurveySource
from malca.training.losses import matching_loss
from malca.training.muon import Muon

_LOG = logging.getLogger(__name__)
_WARMUP_STEPS, _DECAY_SHARE, _MCA_DROPOUT, _SAVE_EVERY = 100, 0.6, 0.1, 250


@dataclass(frozen=True)
class Recipe:
    steps: int
    backbone_steps: int = 0  # the first steps, which leave the MCA layers out and so cost a third less
    scorer_surveys: int = 500  # on which the verifier and the viewpoint finder are fitted
    pairs: int = 4  # in a step
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    bfloat16: bool = False  # about twice as fast on a CPU with AVX-512 BF16 or AMX, slower on others
    seed: int = 0


def train_network(
    network: Network, config: Config, sources: Sequence[tuple[SurveySource, float]], recipe: Recipe, state_path: Path
) -> int:
    """Train in place, going on from ``state_path`` if that exists. Returns how many steps were skipped as not finite."""
    optimizers = _make_optimizers(network, recipe)
    first, skipped = _restore(state_path, network, optimizers) if state_path.exists() else (0, 0)
    batches = BatchStream(sources, network.backbone, config.points, recipe.pairs, recipe.seed)
    progress = trange(first, recipe.steps, initial=first, total=recipe.steps, unit="step", disable=None)
    history = []
    for step in progress:
        batch, poses = batches[step]
        generator = torch.Generator().manual_seed(recipe.seed << 32 | step)
        mca = step >= recipe.backbone_steps and bool(torch.rand((), generator=generator) > _MCA_DROPOUT)
        with torch.autocast("cpu", enabled=recipe.bfloat16):
            features = network.features(batch, mca=mca)
        loss = matching_loss(network, batch, poses, features, generator)
        network.zero_grad()
        (loss.matching + loss.overlap).backward()
        if nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True).isfinite():
            rate = recipe.learning_rate * min((step + 1) / _WARMUP_STEPS, 1, (1 - step / recipe.steps) / _DECAY_SHARE)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = rate
                with torch.autocast("cpu", enabled=recipe.bfloat16):
                    optimizer.step()
            history.append([term.item() for term in loss])
        else:
            skipped += 1
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == recipe.steps:
            _save(state_path, network, optimizers, step + 1, skipped)
            _LOG.info(
                "step %d: matching %.3f, overlap %.3f, accuracy %.3f", step + 1, *np.reshape(history, (-1, 3)).mean(0)
            )
            history.clear()
    return skipped


def _make_optimizers(network: Network, recipe: Recipe) -> list[torch.optim.Optimizer]:
    matrices = [m.weight for m in network.modules() if isinstance(m, nn.Linear) and min(m.weight.shape) >= 16]
    others = [parameter for parameter in network.parameters() if not any(parameter is matrix for matrix in matrices)]
    return [
        Muon(matrices, recipe.learning_rate, recipe.weight_decay),
        torch.optim.AdamW(others, recipe.learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]


def _save(path: Path, network: Network, optimizers: list[torch.optim.Optimizer], step: int, skipped: int) -> None:
    state = {
        "network": network.state_dict(),
        "optimizers": [o.state_dict() for o in optimizers],
        "step": step,
        "skipped": skipped,
    }
    with atomic_write(path) as temporary:
        torch.save(state, temporary)


def _restore(path: Path, network: Network, optimizers: list[torch.optim.Optimizer]) -> tuple[int, int]:
    state = torch.load(path, weights_only=True)
    network.load_state_dict(state["network"])
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return state["step"], state["skipped"]
