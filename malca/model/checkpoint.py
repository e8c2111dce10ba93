"""A checkpoint is a folder with ``config.json`` and ``model.safetensors``. Loading runs no code from it."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from malca.config import PRESETS, Config
from malca.io import atomic_write
from malca.model.migrations import MIGRATIONS
from malca.nn.scorer import NamedInputs

FORMAT_VERSION = 2
_SHIPPED = Path(__file__).parent / "weights"


class Checkpoint(NamedTuple):
    config: Config
    inputs: dict[str, list[str]]  # of each small network, by its path in the model
    state: dict[str, Tensor]

    @classmethod
    def of(cls, config: Config, model: nn.Module) -> "Checkpoint":
        inputs = {name: list(part.inputs) for name, part in model.named_modules() if isinstance(part, NamedInputs)}
        return cls(config, inputs, model.state_dict())

    def restore(self, model: nn.Module) -> None:
        try:
            for name, part in list(model.named_modules()):
                if isinstance(part, NamedInputs):
                    part.use_inputs(self.inputs.get(name, ()))  # none, for a part that is newer than the checkpoint
            model.load_state_dict(self.state)
        except (KeyError, RuntimeError, ValueError) as error:
            raise ValueError(f"cannot load the checkpoint: {error}") from error


def write_checkpoint(folder: Path, checkpoint: Checkpoint, dtype: torch.dtype) -> None:
    config, inputs, state = checkpoint
    stored = {"format_version": FORMAT_VERSION, "config": config.to_dict(), "inputs": inputs}
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / "config.json") as settings, atomic_write(folder / "model.safetensors") as weights:
        weights.write_bytes(save({name: tensor.to("cpu", dtype).contiguous() for name, tensor in state.items()}))
        settings.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")


def read_checkpoint(name_or_folder: str | Path) -> Checkpoint:
    folder = _locate(name_or_folder)
    try:
        stored = json.loads((folder / "config.json").read_bytes())
        if (version := stored["format_version"]) not in (*MIGRATIONS, FORMAT_VERSION):
            raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}; upgrade malca")
        for older in range(version, FORMAT_VERSION):
            stored = MIGRATIONS[older](stored)
        return Checkpoint(Config.from_dict(stored["config"]), stored["inputs"], load_file(folder / "model.safetensors"))
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        cause = f"config.json has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load the checkpoint in {folder}: {cause}") from error


def _locate(name_or_folder: str | Path) -> Path:
    shipped = [name for name in PRESETS if (_SHIPPED / name).is_dir()]
    if name_or_folder in shipped:
        return _SHIPPED / name_or_folder
    if not Path(name_or_folder).is_dir():
        hint = "that preset ships without weights, so train it first" if name_or_folder in PRESETS else "no such folder"
        raise FileNotFoundError(
            f"no checkpoint {str(name_or_folder)!r}: {hint} (shipped weights: {', '.join(shipped)})"
        )
    return Path(name_or_folder)
