"""The same calls on the CPU and on CUDA, on simulated input: median and mean milliseconds.

python benchmarks/gpu.py
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import emit

import malca
from malca.simulation import simulate_deforming_pair, simulate_pair

DEVICES = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)


def milliseconds(calls: Sequence[Callable[[], Any]]) -> list[float]:
    """The first call warms up."""
    times = []
    for call in calls:
        start = time.perf_counter()
        call()
        if "cuda" in DEVICES:
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return [round(float(average(times[1:])), 1) for average in (np.median, np.mean)]


def registering(model: str, pairs: list[tuple[np.ndarray, ...]], device: str) -> list[float]:
    registrar = malca.MaLCARegistrar.from_pretrained(model).to(device)
    return milliseconds([partial(registrar.register, *pair[:2]) for pair in pairs])


def layer_step(batch: int, count: int, device: str) -> list[float]:
    layer = malca.MCALayer(96).to(device)
    features, points = torch.randn(2, batch, count, 96, device=device), torch.rand(2, batch, count, 3, device=device)
    return milliseconds([lambda: torch.cat(layer(*features, *points)).sum().backward()] * 4)


if __name__ == "__main__":
    emit("machine", {"threads": torch.get_num_threads(), "torch": torch.__version__})
    for model, simulate in (("rigid", simulate_pair), ("nonrigid", simulate_deforming_pair)):
        pairs = [simulate(seed) for seed in range(9)]
        emit(f"register, {model}", {device: registering(model, pairs, device) for device in DEVICES})
    for batch, count in ((1, 1000), (16, 1000), (1, 8000)):
        figures = {device: layer_step(batch, count, device) for device in DEVICES}
        emit(f"MCALayer forward and backward, {batch} x {count}", figures)
