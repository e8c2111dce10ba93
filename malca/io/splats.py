"""Gaussian splats, in the fields that 3D Gaussian Splatting gave them: each has an orientation, sizes and harmonics."""

import math
from collections.abc import Collection, Mapping
from functools import cache

import numpy as np

from malca.io.motion import nearest_rotations

_QUATERNION = [f"rot_{index}" for index in range(4)]  # w, x, y, z; not of unit length
_LOG_SIZES = [f"scale_{index}" for index in range(3)]  # Flat splats have two.


def splat_fields(names: Collection[str]) -> list[str]:
    """The fields that a motion changes."""
    has_shape = all(name in names for name in _QUATERNION)
    return [*(name for name in (*_QUATERNION, *_LOG_SIZES) if has_shape and name in names), *_harmonics(names)]


def move_splats(fields: Mapping[str, np.ndarray], jacobians: np.ndarray) -> dict[str, np.ndarray]:
    from scipy.spatial.transform import Rotation

    moved: dict[str, np.ndarray] = {}
    rotations = nearest_rotations(jacobians)
    if _QUATERNION[0] in fields:
        quaternions = np.column_stack([fields[name] for name in _QUATERNION]).astype(np.float64)
        lengths = np.linalg.norm(quaternions, axis=1, keepdims=True)
        is_usable = np.isfinite(lengths) & (lengths > 0)
        before = Rotation.from_quat(np.where(is_usable, quaternions, [1, 0, 0, 0]), scalar_first=True)
        after = (Rotation.from_matrix(rotations) * before).as_quat(scalar_first=True)
        moved |= dict(zip(_QUATERNION, np.where(is_usable, after * lengths, quaternions).T, strict=True))
        growths = np.log(np.linalg.norm(jacobians @ before.as_matrix(), axis=1))  # (N, 3), along each splat's axes
        growths[~(np.abs(growths) > 1e-6)] = 0  # A rigid motion changes no digit.
        moved |= {name: fields[name] + growths[:, axis] for axis, name in enumerate(_LOG_SIZES) if name in fields}
    if names := _harmonics(fields):
        coefficients = np.column_stack([fields[name] for name in names]).reshape(-1, 3, len(names) // 3)  # (N, rgb, K)
        degrees = range(1, math.isqrt(len(names) // 3 + 1))
        turned = [coefficients[..., d * d - 1 : d * d + 2 * d] @ _band_rotation(rotations, d) for d in degrees]
        moved |= dict(zip(names, np.concatenate(turned, axis=2).reshape(-1, len(names)).T, strict=True))
    return moved


def _harmonics(names: Collection[str]) -> list[str]:
    """The coefficients above degree 0: all of red, then of green, then of blue."""
    wanted = [f"f_rest_{index}" for index in range(sum(name.startswith("f_rest_") for name in names))]
    whole_bands = len(wanted) == 3 * (math.isqrt(len(wanted) // 3 + 1) ** 2 - 1)
    return wanted if whole_bands and all(name in names for name in wanted) else []


def _band_rotation(rotations: np.ndarray, degree: int) -> np.ndarray:
    """(N, 2d + 1, 2d + 1), for row vectors: the colour seen from R v afterwards is that seen from v before."""
    directions, fit = _probes(degree)
    return (fit @ _basis(directions @ rotations, degree)).transpose(0, 2, 1)


@cache
def _probes(degree: int) -> tuple[np.ndarray, np.ndarray]:
    directions = np.random.default_rng(0).normal(size=(4 * degree + 2, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions, np.linalg.pinv(_basis(directions, degree))


def _basis(directions: np.ndarray, degree: int) -> np.ndarray:
    """Real harmonics of orders -degree to degree, with the Condon-Shortley sign, up to a factor that they share."""
    azimuths, values = directions[..., 0] + 1j * directions[..., 1], []
    for order in range(-degree, degree + 1):
        m = abs(order)
        weight = (-1) ** m * math.sqrt((2 if m else 1) * math.factorial(degree - m) / math.factorial(degree + m))
        wave = azimuths**m
        legendre = np.polynomial.Legendre.basis(degree).deriv(m)(directions[..., 2])
        values.append(weight * legendre * (wave.imag if order < 0 else wave.real))
    return np.stack(values, axis=-1)
