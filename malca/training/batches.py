"""Draws training batches from scenes. Each is a pure function of the seed and the step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from malca.config import Config
from malca.model.network import PairBatch
from malca.simulation.posed import Mixture
from malca.training.recipe import Recipe
from malca.training.scenes import PairTruth, Scene, Scenes

# With one scene a step. They grow with the root of that number, since the window must fit in the device's memory.
_FIRST_WINDOW, _WINDOW = 20, 200


class Batch(NamedTuple):
    clouds: PairBatch
    truths: list[PairTruth]  # for each pair
    parts: list[Tensor | None]  # for each scan


class BatchStream:
    """Draws from a sliding window of scenes: making one costs as much as a step on it, so each is used a few times."""

    def __init__(
        self, sources: Mixture, config: Config, recipe: Recipe, stream: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        self.recipe, self.seed, self.device = recipe, recipe.seed + (stream << 32), torch.device(device)
        self.scenes = Scenes(sources, config.backbone, config.points, recipe, self.seed)
        self._made: dict[int, Scene] = {}

    def __getitem__(self, step: int) -> Batch:
        return self._draw(step, None)

    def batches(self, steps: range, workers: int = 0) -> Iterator[Batch]:
        """The same batches, whatever the number of ``workers`` that make their scenes."""
        coming = self.scenes.made_ahead(self._window(steps.start).start, workers) if workers else None
        return (self._draw(step, coming) for step in steps)

    def _window(self, step: int) -> range:
        """The numbers of the scenes in use."""
        growth, newest = int(self.recipe.scenes**0.5), step * self.recipe.scenes // self.recipe.uses_per_scene
        stop = newest + _FIRST_WINDOW * growth
        return range(max(0, stop - _WINDOW * growth), stop)

    def _draw(self, step: int, coming: Iterator[tuple[int, Scene]] | None) -> Batch:
        rng, window = np.random.default_rng([self.seed, 0, step]), self._window(step)
        self._made = {number: scene for number, scene in self._made.items() if number in window}
        batch = Batch(PairBatch([], []), [], [])
        for number in rng.integers(window.start, window.stop, self.recipe.scenes).tolist():
            while number not in self._made:
                made, scene = next(coming) if coming else (number, self.scenes[number])
                self._made[made] = scene.to(self.device)
            self._add_pairs(batch, self._made[number], rng)
        return batch

    def _add_pairs(self, batch: Batch, scene: Scene, rng: Generator) -> None:
        pairs = self._choose_pairs(rng, scene.pairs)
        scans = sorted({scan for pair in pairs for scan in pair})
        places = {scan: place for place, scan in enumerate(scans, len(batch.parts))}
        # The weights must serve scans with a known sensor position, without one, and one of each.
        told = rng.random(len(scans)) < rng.choice([0, 0.5, 1], p=self.recipe.sensor_shares)
        batch.clouds.pyramids.extend(map(scene.pyramid, scans, told))
        batch.clouds.pairs.extend((places[source], places[target]) for source, target in pairs)
        batch.truths.extend(scene.pairs[pair] for pair in pairs)
        batch.parts.extend(scene.parts[scan] for scan in scans)

    def _choose_pairs(self, rng: Generator, truths: dict[tuple[int, int], PairTruth]) -> list[tuple[int, int]]:
        """Pairs among at most as many scans (two for one pair), with a leaning to low overlap."""
        waiting = sorted(truths, key=lambda pair: rng.exponential() * (0.25 + truths[pair].overlap))
        chosen, scans = [waiting.pop(0)], set()
        while len(chosen) < self.recipe.pairs:
            scans |= set(chosen[-1])
            linked = [pair for pair in waiting if scans & set(pair) and len(scans | set(pair)) <= self.recipe.pairs]
            if not linked:
                break
            chosen.append(min(linked, key=lambda pair: not scans >= set(pair)))
            waiting.remove(chosen[-1])
        return chosen
