"""Running work on several threads.

Python threads stand in for Numba's ``parallel=True``, whose OpenMP runtime kills forked processes.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@cache
def _pool(torch_threads: int | None = None) -> ThreadPoolExecutor:
    guard_forks()
    pinning = threading.Lock()

    def pin() -> None:
        # torch keeps a count for each thread, but setting it also sets that of new ones; `restore` undoes that.
        with pinning:
            restore = threading.Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
            torch.set_num_threads(torch_threads or 1)
            restore.start()
            restore.join()

    return ThreadPoolExecutor(thread_name_prefix="malca", initializer=pin if torch_threads else None)


@cache
def guard_forks() -> None:
    """Once torch has used several threads, its OpenMP runtime hangs in a forked child that asks for more than one.

    So children get one, as DataLoader's workers do.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_pool.cache_clear)
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def run_split(function: Callable[..., None], count: int, *args: Any, grain: int = 1) -> None:
    """Call ``function(start, stop, *args)`` over ``range(count)``, on as many threads as torch uses.

    A thread gets at least ``grain`` items.
    """
    parts = max(1, min(torch.get_num_threads(), count // grain))
    bounds = [count * part // parts for part in range(parts + 1)]
    others = [_pool().submit(function, bounds[part], bounds[part + 1], *args) for part in range(1, parts)]
    function(0, bounds[1], *args)
    for other in others:
        other.result()


def side_by_side(function: Callable[[_Item], _Result], first: _Item, second: _Item) -> tuple[_Result, _Result]:
    """``function`` of both items, without gradients, each on half of torch's threads.

    For the many small operations on a pair's two clouds, this scales much better than splitting each operation.
    """
    mode = torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad

    def run(item: _Item) -> _Result:
        with mode():
            return function(item)

    if (threads := torch.get_num_threads()) < 2:
        return run(first), run(second)
    one, other = (_pool(threads // 2).submit(run, item) for item in (first, second))
    return one.result(), other.result()
