"""Timing by turns, and measuring memory."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np


def race(rounds: int = 5, **methods: Callable[[], Any]) -> dict[str, float]:
    """Each method's median milliseconds, after one call to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(rounds + 1):
        for name, method in methods.items():
            start = time.perf_counter()
            method()
            seconds[name].append(time.perf_counter() - start)
    return {name: round(1000 * float(np.median(times[1:])), 2) for name, times in seconds.items()}


def megabytes(field: str) -> float:
    """``VmRSS`` is this process's memory now, ``VmHWM`` its peak. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def cost(work: Callable[[], Any]) -> dict[str, int]:
    """Of one call: its time, how far it raises the process's memory, and the peak of that."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    work()
    seconds, peak = time.perf_counter() - start, megabytes("VmHWM")
    return {"ms": round(1000 * seconds), "added MB": round(peak - before), "peak MB": round(peak)}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def emit(name: str, figures: Any) -> None:
    print(json.dumps({name: figures}), flush=True)
