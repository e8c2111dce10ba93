import numpy as np
import torch
from scipy.spatial.transform import Rotation


def pose(rotvec=(0, 0, 0), shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotvec).as_matrix(), shift
    return matrix


def move(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def misplacement(estimate, truth, points):
    """The mean distance between where two poses put the points."""
    return np.linalg.norm(move(estimate, points) - move(truth, points), axis=1).mean()


def scatter_padding(clouds, length, filler):
    """Spread each tuple of per-point tensors over ``length`` rows, in order, with ``filler`` between them."""
    mask = torch.zeros(len(clouds), length, dtype=torch.bool)
    for row, cloud in zip(mask, clouds, strict=True):
        row[torch.randperm(length)[: len(cloud[0])]] = True
    padded = []
    for parts in zip(*clouds, strict=True):
        padded.append(torch.full((*mask.shape, parts[0].shape[1]), filler))
        padded[-1][mask] = torch.cat(parts)
    return *padded, mask


def random_clouds(lengths, width):
    return [(torch.randn(length, width), torch.rand(length, 3)) for length in lengths]


def unpadded_matches(matches, item, source_mask, target_mask):
    """One pair's matches as a dict from rows among its real points to scores."""
    places = source_mask[item].cumsum(0) - 1, target_mask[item].cumsum(0) - 1
    real = matches.mask[item]
    found = zip(matches.indices[item][real].tolist(), matches.scores[item][real].tolist(), strict=True)
    return {(int(places[0][i]), int(places[1][j])): score for (i, j), score in found}


def match_dict(matches):
    return dict(zip(map(tuple, matches.indices[0].tolist()), matches.scores[0].tolist(), strict=True))


class Registered(torch.utils.data.Dataset):
    """One pose, computed in whichever process asks for it."""

    def __init__(self, registrar, pair):
        self.registrar, self.pair = registrar, pair

    def __len__(self):
        return 1

    def __getitem__(self, _):
        return self.registrar.register(*self.pair).transform


def write_log(path, matrices):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [[[*pair, 60], *matrix.tolist()] for pair, matrix in matrices.items()]
    path.write_text("".join("\t".join(map(str, line)) + "\t\n" for record in rows for line in record))
