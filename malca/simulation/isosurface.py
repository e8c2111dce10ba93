"""A mesh of the place where a sampled field changes sign, by surface nets."""

import numpy as np


def extract_surface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices ``(V, 3)``, in grid steps, and faces ``(T, 3)`` that face the positive side, as the border must be."""
    inside, steps = field < 0, np.eye(3, dtype=int)
    quads, crossings = [], []
    for axis in range(3):
        edges = np.argwhere(np.diff(inside, axis=axis))
        near, far = field[tuple(edges.T)], field[tuple((edges + steps[axis]).T)]
        crossings.append(edges + (near / (near - far))[:, None] * steps[axis])
        u, v = steps[(axis + 1) % 3], steps[(axis + 2) % 3]
        cells = edges[:, None] - np.array([0 * u, u, u + v, v])
        cells[near >= 0] = cells[near >= 0, ::-1]
        quads.append(np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), field.shape))
    corners = np.unique(np.concatenate(quads).ravel(), return_inverse=True)[1]
    sums = [np.bincount(corners, np.repeat(values, 4)) for values in np.concatenate(crossings).T]
    vertices = np.column_stack(sums) / np.bincount(corners)[:, None]
    return vertices, corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
