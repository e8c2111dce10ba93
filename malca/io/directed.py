"""The per-point fields that have a direction or a place, and so follow a motion."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from malca.io.motion import Motion, carry, turn, turn_normals
from malca.io.splats import move_splats, splat_fields

# Three fields that differ in an axis, or one of shape (N, 3), are known by the rest of their name.
_NORMALS = ("n", "normal", "normals", "norm")
_DIRECTIONS = ("dir", "direction", "ray", "tangent", "tangents", "principalcurvature", "gradient")
_VECTORS = ("t", "v", "vel", "velocity", "flow", "displacement")  # x_t, y_t, z_t is a LAS waveform's.
_PLACES = ("vp", "viewpoint", "sensor", "origin")
_STEMS = (*_NORMALS, *_DIRECTIONS, *_VECTORS, *_PLACES)


def spelling_of(name: str) -> str:
    """Names are compared in lower case, without punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


class DirectedFields:
    def __init__(self, fields: Mapping[str, np.ndarray]) -> None:
        numeric = {name: values for name, values in fields.items() if values.dtype.kind in "fiu"}
        scalars = [name for name, values in numeric.items() if values.ndim == 1]
        self.groups = [(stem, names) for stem in _STEMS for names in _triples(stem, scalars)]
        self.groups += [
            (spelling_of(name), [name])
            for name, values in numeric.items()
            if values.shape[1:] == (3,) and spelling_of(name) in _STEMS
        ]
        self.splats = splat_fields(scalars)
        self.names = [*(name for _, names in self.groups for name in names), *self.splats]

    def moved(self, fields: Mapping[str, np.ndarray], motion: Motion, jacobians: np.ndarray) -> dict[str, np.ndarray]:
        moved = move_splats({name: fields[name] for name in self.splats}, jacobians) if self.splats else {}
        for stem, names in self.groups:
            values = np.column_stack([fields[name] for name in names]).astype(np.float64)
            values = motion(values)[0] if stem in _PLACES else _rule(stem)(jacobians, values)
            moved |= dict(zip(names, values.T if len(names) == 3 else [values], strict=True))
        return moved

    def dtype_of(self, name: str, values: np.ndarray) -> np.dtype:
        is_place = any(stem in _PLACES and name in names for stem, names in self.groups)
        return np.result_type(values.dtype, np.float64 if is_place else np.float32)


def _rule(stem: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return turn_normals if stem in _NORMALS else turn if stem in _DIRECTIONS else carry


def _triples(stem: str, names: Iterable[str]) -> list[list[str]]:
    by_spelling = {spelling_of(name).removeprefix("scalar"): name for name in names}
    spellings = [[axis + stem for axis in "xyz"]]
    if stem != "t":  # tx, ty, tz may be anything.
        spellings.append([stem + axis for axis in "xyz"])
    if len(stem) > 2 and stem + "3" not in by_spelling:
        spellings.append([stem + index for index in "012"])
    return [[by_spelling[word] for word in words] for words in spellings if all(word in by_spelling for word in words)]
