"""Reporting a run's progress, to the log and to TensorBoard."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from malca.training.losses import Loss

_LOG = logging.getLogger(__name__)


class Curves:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._writer = None
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            _LOG.info('no curves are written; for TensorBoard, run: pip install "malca[train]"')
        else:
            self._writer = SummaryWriter(str(folder), purge_step=first_step + 1)

    def add(self, split: str, step: int, losses: Iterable[Iterable[float]]) -> None:
        if not (rows := [list(terms) for terms in losses]):
            return
        means = dict(zip(Loss._fields, np.mean(rows, 0), strict=True))
        _LOG.info("step %d, %s: %s", step, split, ", ".join(f"{name} {mean:.3f}" for name, mean in means.items()))
        if self._writer:
            for name, mean in means.items():
                self._writer.add_scalar(f"{name}/{split}", mean, step)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
