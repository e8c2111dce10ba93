"""The invariant point convolution's work on edges. Without gradients a CPU does it in kernels, a point at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from malca._tensors import can_branch, gather
from malca.ops.edges import EDGE_CHANNELS
from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.lanes import LANES, load, repeat, store, total

HIDDEN, SCALARS = 3 * LANES, LANES
_WEIGHTS, _VECTOR_GAIN = SCALARS + 3, 4


def mean_hidden(edges: Tensor, hidden: nn.Linear) -> Tensor:
    """``(N, HIDDEN)``: the mean, over a point's ``edges`` ``(N, K, C)``, of a layer's rectified output."""
    if _suits_kernels(hidden.weight):
        return _call(_mean_hidden, (len(edges), HIDDEN), edges, hidden.weight.T, hidden.bias)
    shares = hidden.weight.new_full((edges.shape[1],), 1 / edges.shape[1])
    return (_map_channels(hidden, edges.permute(2, 0, 1)).relu_() @ shares).T


def edge_weights(edges: Tensor, offsets: Tensor, hidden: nn.Linear, output: nn.Linear) -> Tensor:
    """``(N, SCALARS + 3, K)``, from an MLP of the ``edges`` ``(N, K, C)``. Its last output scales the ``offsets``."""
    if _suits_kernels(hidden.weight):
        layers = hidden.weight.T, hidden.bias, output.weight[:-1].T, output.weight[-1], output.bias
        return _call(_edge_weights, (*edges.shape[:2], _WEIGHTS), edges, offsets, *layers).mT
    values = _map_channels(hidden, edges.permute(2, 0, 1)).relu_()
    scalars, radial = _map_channels(output, values, 1 / edges.shape[1]).split([SCALARS, 1])
    return torch.cat([scalars, radial * (2 * offsets).to(radial.dtype).permute(2, 0, 1)]).transpose(0, 1)


def pool_invariants(features: Tensor, rows: Tensor, weights: Tensor, normals: Tensor, mix: nn.Linear) -> Tensor:
    """``(N, (SCALARS + 2) * C)``: the sums of ``features[rows]`` ``(N, K, C)`` under each of the scalar `edge_weights`;
    then, of two vectors that ``mix`` makes of the vector sums, the dot product and the triple one with the normal."""
    width = features.shape[1]
    if _suits_kernels(features) and not width % LANES:
        shape = len(rows), (SCALARS + 2) * width
        return _call(_pool_invariants, shape, features, mix(features), rows, weights.mT, normals)
    scalars, vectors = (weights @ gather(features, rows)).split([SCALARS, 3], 1)
    a, b = (side.unbind() for side in mix(_VECTOR_GAIN * vectors.transpose(0, 1).contiguous()).chunk(2, -1))
    across = [torch.addcmul(b[i - 2] * a[i - 1], b[i - 1], a[i - 2], value=-1) for i in range(3)]
    return torch.cat([scalars.flatten(1), _dot(a, b), _dot(normals.split(1, 1), across)], 1)


def _suits_kernels(tensor: Tensor) -> bool:
    plain = can_branch() and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    return plain and tensor.is_cpu and tensor.dtype == torch.float32


def _map_channels(linear: nn.Linear, values: Tensor, gain: float = 1.0) -> Tensor:
    """For ``values`` ``(C, N, K)``: with so few channels, torch is several times faster when they come first."""
    flat = values.flatten(1).to(linear.weight.dtype)
    mapped = torch.addmm(linear.bias[:, None], linear.weight, flat, beta=gain, alpha=gain)
    return mapped.unflatten(1, values.shape[1:])


def _dot(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


@untraced
def _call(function: Callable[..., None], shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    out = torch.empty(shape, dtype=torch.float32)
    arrays = (as_array(each, torch.float32 if each.is_floating_point() else torch.long) for each in inputs)
    function(*arrays, out.numpy())
    return out


@subroutine
def _hidden(edges: np.ndarray, i: int, k: int, weight: np.ndarray, bias: np.ndarray) -> tuple:
    a, b, c = load(bias, 0), load(bias, LANES), load(bias, 2 * LANES)
    for channel in range(EDGE_CHANNELS):
        x, row = edges[i, k, channel], channel * HIDDEN
        a, b, c = a + x * load(weight, row), b + x * load(weight, row + LANES), c + x * load(weight, row + 2 * LANES)
    return max(0, a), max(0, b), max(0, c)


@kernel
def _mean_hidden(edges: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    share = 1 / edges.shape[1]
    for i in range(len(edges)):
        x = y = z = repeat(np.float32(0))
        for k in range(edges.shape[1]):
            a, b, c = _hidden(edges, i, k, weight, bias)
            x, y, z = x + a, y + b, z + c
        store(out, i * HIDDEN, x * share)
        store(out, i * HIDDEN + LANES, y * share)
        store(out, i * HIDDEN + 2 * LANES, z * share)


@kernel
def _edge_weights(
    edges: np.ndarray, offsets: np.ndarray, weight: np.ndarray, bias: np.ndarray, scalar_weight: np.ndarray,
    radial_weight: np.ndarray, output_bias: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    count, values = edges.shape[1], np.empty(HIDDEN, np.float32)
    share = np.float32(1 / count)
    for i in range(len(edges)):
        for k in range(count):
            a, b, c = _hidden(edges, i, k, weight, bias)
            store(values, 0, a)
            store(values, LANES, b)
            store(values, 2 * LANES, c)
            even, odd = load(output_bias, 0), repeat(np.float32(0))  # two sums, so that neither waits for the other
            for unit in range(0, HIDDEN, 2):
                even = even + values[unit] * load(scalar_weight, unit * SCALARS)
                odd = odd + values[unit + 1] * load(scalar_weight, (unit + 1) * SCALARS)
            store(out, (i * count + k) * _WEIGHTS, (even + odd) * share)
            radial = a * load(radial_weight, 0) + b * load(radial_weight, LANES) + c * load(radial_weight, 2 * LANES)
            scale = (total(radial) + output_bias[SCALARS]) * (share + share)
            for axis in range(3):
                out[i, k, SCALARS + axis] = scale * offsets[i, k, axis]


@subroutine
def _pool_three(values: np.ndarray, column: int, rows: np.ndarray, weights: np.ndarray, i: int, first: int) -> tuple:
    """The sums of eight channels under three weights, from the ``first`` on."""
    x = y = z = repeat(np.float32(0))
    for k in range(rows.shape[1]):
        value = load(values, rows[i, k] * values.shape[1] + column)
        u, v, w = weights[i, k, first], weights[i, k, first + 1], weights[i, k, first + 2]
        x, y, z = x + u * value, y + v * value, z + w * value
    return x, y, z


@kernel
def _pool_invariants(
    features: np.ndarray, mixed: np.ndarray, rows: np.ndarray, weights: np.ndarray, normals: np.ndarray, out: np.ndarray
) -> None:
    width = features.shape[1]
    for i in range(len(rows)):
        for column in range(0, width, LANES):
            place = i * out.shape[1] + column
            for first in range(0, SCALARS, 3):  # the one sum too many is overwritten below
                x, y, z = _pool_three(features, column, rows, weights, i, first)
                store(out, place + first * width, x)
                store(out, place + (first + 1) * width, y)
                store(out, place + (first + 2) * width, z)
            ax, ay, az = _pool_three(mixed, column, rows, weights, i, SCALARS)
            bx, by, bz = _pool_three(mixed, width + column, rows, weights, i, SCALARS)
            ax, ay, az = ax * _VECTOR_GAIN**2, ay * _VECTOR_GAIN**2, az * _VECTOR_GAIN**2
            cx, cy, cz = by * az - bz * ay, bz * ax - bx * az, bx * ay - by * ax
            store(out, place + SCALARS * width, ax * bx + ay * by + az * bz)
            store(out, place + (SCALARS + 1) * width, cx * normals[i, 0] + cy * normals[i, 1] + cz * normals[i, 2])
