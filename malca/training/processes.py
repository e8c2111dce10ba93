"""The processes that ``torchrun`` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")
    workers: int = 0  # the processes that make scenes for each; they do not change the result


@contextmanager
def join_world(device: str | None = None, workers: int = 0) -> Iterator[World]:
    """Each process takes its own GPU, if there are any. Without ``torchrun`` the world is this process."""
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if not distributed.is_available() or "WORLD_SIZE" not in os.environ:
        yield World(device=chosen, workers=workers)
        return
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield World(distributed.get_rank(), distributed.get_world_size(), chosen, workers)
    finally:
        distributed.destroy_process_group()
