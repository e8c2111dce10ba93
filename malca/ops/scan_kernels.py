"""The selective scan's CPU kernels. A task is one block of channels of one sequence; channels are the vector lanes."""

import numpy as np

from malca.ops.jit import kernel, subroutine

BLOCK = 128
_CHUNK = 16
_F = np.float32


@subroutine
def fast_exp(x: float) -> float:
    """exp for x <= 0 from a polynomial and the exponent's bits; a call to libm would stop vectorisation."""
    power = max(x * _F(1.4426950408889634), _F(-60))  # the floor keeps products clear of slow denormals
    whole = np.floor(power + _F(0.5))
    f = power - whole
    tail = _F(0.009618437357674640) + f * (_F(0.001339887440266574) + f * _F(0.0001535336188319500))
    mantissa = _F(1) + f * (
        _F(0.6931472028550421) + f * (_F(0.2402264791363012) + f * (_F(0.05550332471162809) + f * tail))
    )
    return mantissa * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@subroutine
def _locate(task: int, channels: int) -> tuple[int, int, int, int]:
    batch, block = divmod(task, -(-channels // BLOCK))
    return batch, block, block * BLOCK, min(channels, (block + 1) * BLOCK)


@kernel
def forward(
    start: int, stop: int, u: np.ndarray, delta: np.ndarray, A: np.ndarray, B: np.ndarray, C: np.ndarray, y: np.ndarray
) -> None:
    states = len(A)
    for task in range(start, stop):
        batch, _, low, high = _locate(task, u.shape[2])
        width, rates = high - low, A[:, low:high].copy()
        h, total = np.zeros((states, width), _F), np.empty(width, _F)
        for t in range(u.shape[1]):
            x, dt, out = u[batch, t, low:high], delta[batch, t, low:high], y[batch, t, low:high]
            total[:] = 0
            for n in range(states):
                b, c = B[batch, t, n], C[batch, t, n]
                for d in range(width):
                    state = fast_exp(dt[d] * rates[n, d]) * h[n, d] + dt[d] * x[d] * b
                    h[n, d] = state
                    total[d] += state * c
            for d in range(width):
                out[d] = total[d]


@subroutine
def _replay(
    u: np.ndarray, delta: np.ndarray, B: np.ndarray, rates: np.ndarray, low: int, first: int, last: int,
    h: np.ndarray, decay: np.ndarray,
) -> None:  # fmt: skip
    """Fill ``h[1:]`` and ``decay`` for steps ``first`` to ``last``, from the state in ``h[0]``."""
    states, width = rates.shape
    for t in range(first, last):
        x, dt = u[t, low : low + width], delta[t, low : low + width]
        for n in range(states):
            b, before, after, factor = B[t, n], h[t - first, n], h[t - first + 1, n], decay[t - first, n]
            for d in range(width):
                factor[d] = fast_exp(dt[d] * rates[n, d])
                after[d] = factor[d] * before[d] + dt[d] * x[d] * b


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for n in range(source.shape[0]):
        for d in range(source.shape[1]):
            target[n, d] = source[n, d]


@kernel
def backward(
    start: int, stop: int, u: np.ndarray, delta: np.ndarray, A: np.ndarray, B: np.ndarray, C: np.ndarray,
    grad_y: np.ndarray, grad_u: np.ndarray, grad_delta: np.ndarray, grad_A: np.ndarray, grad_B: np.ndarray,
    grad_C: np.ndarray,
) -> None:  # fmt: skip
    """Keeps one state a chunk and replays the chunk, so that the states in use stay in cache."""
    states, length = len(A), u.shape[1]
    chunks = -(-length // _CHUNK)
    for task in range(start, stop):
        batch, block, low, high = _locate(task, u.shape[2])
        width, rates = high - low, A[:, low:high].copy()
        saved = np.zeros((chunks + 1, states, width), _F)
        h, decay = np.empty((_CHUNK + 1, states, width), _F), np.empty((_CHUNK, states, width), _F)
        for chunk in range(chunks - 1):
            _copy(saved[chunk], h[0])
            _replay(u[batch], delta[batch], B[batch], rates, low, chunk * _CHUNK, (chunk + 1) * _CHUNK, h, decay)
            _copy(h[_CHUNK], saved[chunk + 1])
        carry, grad_rates = np.zeros((states, width), _F), np.zeros((states, width), _F)
        by_input, by_decay, grad_h = np.empty(width, _F), np.empty(width, _F), np.empty(width, _F)
        for chunk in range(chunks - 1, -1, -1):
            first, last = chunk * _CHUNK, min(length, (chunk + 1) * _CHUNK)
            _copy(saved[chunk], h[0])
            _replay(u[batch], delta[batch], B[batch], rates, low, first, last, h, decay)
            for t in range(last - 1, first - 1, -1):
                x, dt, g = u[batch, t, low:high], delta[batch, t, low:high], grad_y[batch, t, low:high]
                by_input[:] = 0
                by_decay[:] = 0
                for n in range(states):
                    b, c = B[batch, t, n], C[batch, t, n]
                    before, after, factor = h[t - first, n], h[t - first + 1, n], decay[t - first, n]
                    sum_b, sum_c = _F(0), _F(0)
                    for d in range(width):
                        grad_h[d] = carry[n, d] + g[d] * c
                        sum_b += grad_h[d] * dt[d] * x[d]
                        sum_c += g[d] * after[d]
                    for d in range(width):
                        by_input[d] += grad_h[d] * b
                        carry[n, d] = grad_h[d] * factor[d]
                    for d in range(width):
                        grad_exponent = carry[n, d] * before[d]
                        by_decay[d] += grad_exponent * rates[n, d]
                        grad_rates[n, d] += grad_exponent * dt[d]
                    grad_B[block, batch, t, n], grad_C[block, batch, t, n] = sum_b, sum_c
                out_u, out_delta = grad_u[batch, t, low:high], grad_delta[batch, t, low:high]
                for d in range(width):
                    out_u[d] = by_input[d] * dt[d]
                    out_delta[d] = by_input[d] * x[d] + by_decay[d]
        for n in range(states):
            for d in range(width):
                grad_A[batch, n, low + d] = grad_rates[n, d]
