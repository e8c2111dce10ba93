"""A checkpoint is a folder with ``config.json`` and ``model.safetensors``. Loading runs no code from it."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from malca.config import PRESETS, Config
from malca.io import atomic_write

FORMAT_VERSION = 1
_SHIPPED = Path(__file__).parent / "weights"


def write_checkpoint(folder: Path, config: Config, state: dict[str, Tensor], dtype: torch.dtype) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / "config.json") as settings, atomic_write(folder / "model.safetensors") as weights:
        weights.write_bytes(save({name: tensor.to("cpu", dtype).contiguous() for name, tensor in state.items()}))
        settings.write_text(
            json.dumps({"format_version": FORMAT_VERSION, "config": asdict(config)}, indent=2) + "\n", encoding="utf-8"
        )


def read_checkpoint(name_or_folder: str | Path) -> tuple[Config, dict[str, Tensor]]:
    folder = _locate(name_or_folder)
    try:
        stored = json.loads((folder / "config.json").read_bytes())
        if (version := stored["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}; upgrade malca")
        return Config.from_dict(stored["config"]), load_file(folder / "model.safetensors")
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
