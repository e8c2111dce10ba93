"""Running tasks on any executor, with the same result on each."""

import pickle
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

import torch
from tqdm import tqdm

from malca.ops.threads import on_one_thread

_Value = TypeVar("_Value")
_Result = TypeVar("_Result")
_BATCH = 8  # tasks that travel together, since each journey carries the model


class _Parcel(Generic[_Value]):
    """Reaches a thread as it is, and a process as plain bytes: torch would hold a file open for each tensor."""

    def __init__(self, value: _Value) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (pickle.dumps(self.value),)


class _Constant(_Parcel[_Value]):
    """Packed once, and unpacked once in each process."""

    @cached_property
    def _packed(self) -> tuple[uuid.UUID, bytes]:
        return uuid.uuid4(), pickle.dumps(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_once, self._packed


def _unpack(data: bytes) -> _Parcel[Any]:
    return _Parcel(on_one_thread(pickle.loads, data))


@lru_cache(maxsize=1)
def _unpack_once(_: uuid.UUID, data: bytes) -> _Parcel[Any]:
    return _unpack(data)


def _run_batch(function: Callable[..., _Result], context: _Parcel[Any], tasks: _Parcel[Any]) -> _Parcel[list[_Result]]:
    @torch.inference_mode()
    def run() -> list[_Result]:
        return [function(context.value, *task) for task in tasks.value]

    # Sums are rounded differently on different numbers of threads.
    return _Parcel(on_one_thread(run))


class Workers:
    """Calls ``function(context, *task)`` on the caller's executor, or else on as many threads as torch uses."""

    def __init__(self, context: Any, executor: Executor | None, progress: bool) -> None:
        self._context, self._executor, self._progress = _Constant(context), executor, progress

    def call_here(self, function: Callable[..., _Result], *task: Any) -> _Result:
        """For a task that should not travel."""
        return _run_batch(function, self._context, _Parcel([task])).value[0]

    def map(
        self, function: Callable[..., _Result], tasks: Sequence[tuple[Any, ...]], title: str, at_once: int = sys.maxsize
    ) -> list[_Result]:
        """The results in the order of ``tasks``. ``at_once`` limits the threads used without an executor."""
        with ExitStack() as stack:
            executor, size = self._executor, min(_BATCH, len(tasks) // 32 + 1)
            if executor is None:
                executor, size = stack.enter_context(ThreadPoolExecutor(min(at_once, torch.get_num_threads()))), 1
            futures: list[Future[_Parcel[list[_Result]]]] = []
            stack.callback(lambda: [future.cancel() for future in futures if not future.done()])
            for start in range(0, len(tasks), size):
                batch = _Parcel(tasks[start : start + size])
                futures.append(executor.submit(_run_batch, function, self._context, batch))
            results: list[_Result] = []
            with tqdm(desc=title, total=len(tasks), mininterval=0.5, disable=not (self._progress and tasks)) as bar:
                for future in futures:
                    results += future.result().value
                    bar.update(len(results) - bar.n)
            return results
