"""The file from which a run resumes, and what tells one run from another."""

import hashlib
import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from malca.config import Config
from malca.datasets.scans import LinkedScans
from malca.io import atomic_write
from malca.simulation.posed import Mixture, SceneSource
from malca.training.recipe import Recipe

STATE_FILE = "training_state.pt"
_DIGESTED_BYTES = 1 << 15  # at each end of a file: a training set can be too large to read whole at every start
# Training changes a network in place, and an interrupted call may be repeated with it.
_started: WeakKeyDictionary[nn.Module, tuple[Path, str]] = WeakKeyDictionary()


@dataclass
class RunState:
    """How far a run has come. It keeps that in a folder, with the network's and the optimisers' state."""

    path: Path
    identity: dict[str, Any]
    network: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    step: int = 0
    skipped: int = 0

    def save(self) -> None:
        state = {"identity": self.identity, "step": self.step, "skipped": self.skipped}
        state |= {"network": self.network.state_dict(), "optimizers": [each.state_dict() for each in self.optimizers]}
        torch.save(state, buffer := io.BytesIO())  # to a file, it reports a full disk as a RuntimeError
        with atomic_write(self.path) as temporary:
            temporary.write_bytes(buffer.getvalue())

    def resume(self) -> None:
        """Go on from the folder's state, if there is one. It must be this very run's."""
        if self.path.exists():
            try:
                state = torch.load(io.BytesIO(self.path.read_bytes()), map_location="cpu", weights_only=True)
            except (RuntimeError, ValueError, EOFError, KeyError, pickle.UnpicklingError) as error:
                raise ValueError(
                    f"{self.path} is damaged; delete it to start again, or choose another folder"
                ) from error
            known = "identity" in state
            found = list(_differences(state["identity"], self.identity)) if known else ["an earlier release began it"]
            if found:
                more = f"; and {len(found) - 4} more" * (len(found) > 4)
                raise ValueError(
                    f"{self.path.parent} holds another run ({'; '.join(found[:4])}{more}). Choose another folder"
                )
            self.network.load_state_dict(state["network"])
            for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)
            self.step, self.skipped = state["step"], state["skipped"]
        _started[self.network] = self.path.parent.resolve(), self.identity["initial weights"]


def identify_run(
    network: nn.Module, config: Config, sources: Mixture, recipe: Recipe, folder: Path, processes: int
) -> dict[str, Any]:
    """All that decides the weights with which a run ends."""
    earlier, weights = _started.get(network, (None, ""))
    if earlier != folder.resolve() or not (folder / STATE_FILE).exists():
        weights = _digest(part.float().cpu().numpy().tobytes() for part in network.state_dict().values())
    total = sum(share for _, share in sources)
    return {
        **asdict(recipe),
        "shares": [round(float(share / total), 9) for _, share in sources],
        "data": {f"source {k + 1}": _identify_source(source) for k, (source, _) in enumerate(sources)},
        "initial weights": weights,
        "processes": processes,
        "model": asdict(config),
    }


def _identify_source(source: SceneSource) -> str:
    """By its files' contents, so that the folder may move. Without files, by what it gives."""
    if not (paths := getattr(source, "paths", None)):
        spreads = [scan.points.std() for scan in source(np.random.default_rng(0))]
        return _digest(f"{spread:.3g}".encode() for spread in spreads)  # roughly, since machines round differently
    poses = (
        [pose for links in source.partners.values() for pose in links.values()]
        if isinstance(source, LinkedScans)
        else []
    )
    return _digest(iter([*map(_digest_file, paths), *((pose.round(4) + 0.0).tobytes() for pose in poses)]))


def _digest_file(path: Path) -> bytes:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_DIGESTED_BYTES)
        file.seek(max(0, size - _DIGESTED_BYTES))
        return hashlib.sha256(b"%d" % size + head + file.read()).digest()


def _digest(parts: Iterator[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:10]


def _differences(stored: dict[str, Any], given: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name in {**given, **stored}:
        old, new = stored.get(name), given.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{name} ")
        elif old != new:
            yield f"{prefix}{name.replace('_', ' ')}: {old} there, {new} here"
