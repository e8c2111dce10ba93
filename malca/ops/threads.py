"""Running work on several threads.

Python threads stand in for Numba's ``parallel=True``, whose OpenMP runtime kills forked processes.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_IMPORTING_PROCESS = os.getpid()


def fork_safe(function: _Function) -> _Function:
    """In a forked process, run ``function`` on one torch thread, and restore the count afterwards.

    Once torch has used several threads, its OpenMP runtime hangs in a forked child that asks for more than one.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not _forked() or (threads := torch.get_num_threads()) == 1:
            return function(*args, **kwargs)
        torch.set_num_threads(1)
        try:
            return function(*args, **kwargs)
        finally:
            torch.set_num_threads(threads)

    return disguised(call, function)


def disguised(wrapper: Callable[..., Any], function: _Function) -> _Function:
    """``wraps``, and a code object of its own, since ``torch.compile`` counts recompilations by code object."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    return cast(_Function, wraps(function)(wrapper))


def _forked() -> bool:
    # A worker may be the first to import this module.
    worker = multiprocessing.parent_process() is not None
    return os.getpid() != _IMPORTING_PROCESS or (worker and multiprocessing.get_start_method(True) == "fork")


@cache
def _pool(process: int, torch_threads: int | None = None) -> ThreadPoolExecutor:
    """One for each ``process``: a fork copies a pool, but not its threads."""
    pinning = threading.Lock()

    def pin() -> None:
        # torch keeps a count for each thread, but setting it also sets that of new ones; `restore` undoes that.
        with pinning:
            restore = threading.Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
            torch.set_num_threads(torch_threads or 1)
            restore.start()
            restore.join()

    return ThreadPoolExecutor(thread_name_prefix="malca", initializer=pin if torch_threads else None)


def run_split(function: Callable[..., None], count: int, *args: Any, grain: int = 1) -> None:
    """Call ``function(start, stop, *args)`` over ``range(count)``, on as many threads as torch uses.

    A thread gets at least ``grain`` items.
    """
    if count < 2 * grain or (parts := min(torch.get_num_threads(), count // grain)) == 1:
        return function(0, count, *args)
    bounds = [count * part // parts for part in range(parts + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(function, bounds[part], bounds[part + 1], *args) for part in range(1, parts)]
    function(0, bounds[1], *args)
    for other in others:
        other.result()
    return None


def on_one_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """``function(*args)`` with torch on one thread, whatever the caller's count, which stays as it is."""
    return _pool(os.getpid(), 1).submit(function, *args).result()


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
    one, other = (_pool(os.getpid(), threads // 2).submit(run, item) for item in (first, second))
    return one.result(), other.result()
