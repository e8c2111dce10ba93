"""Sums over groups of rows that come out the same on every run."""

from torch import Tensor


def sum_by_label(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """The sums ``(count, ...)`` of the ``values`` ``(N, ...)`` that have each of the ``labels`` ``(N,)``.

    On CUDA ``index_add`` adds atomically, in any order, while ``index_put`` sorts first. On a CPU it is the reverse.
    """
    sums = values.new_zeros(count, *values.shape[1:])
    if values.is_cpu:
        return sums.index_add_(0, labels.long(), values)
    return sums.index_put_((labels.long(),), values, accumulate=True)
