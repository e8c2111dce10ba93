"""A cloud's learned features, for use in place of a hand-made descriptor."""

from dataclasses import dataclass, field

import numpy as np
import torch.nn.functional as F

from malca.ops.neighbors import NeighborIndex
from malca.scans.encoder import Encoder
from malca.scans.prepared import PreparedScan


@dataclass(frozen=True)
class Description:
    """What `MaLCARegistrar.describe` returns. Partners have near features, by Euclidean distance or by cosine."""

    points: np.ndarray = field(repr=False)  # (K, 3) float64: points of the cloud, about two voxels apart
    rows: np.ndarray = field(repr=False)  # (K,): their rows in the caller's cloud; for a mesh, the nearest vertex
    features: np.ndarray = field(repr=False)  # (K, C) float32, of unit length
    voxel_size: float  # features compare best between clouds of one voxel size


def describe_scan(scan: PreparedScan, encoder: Encoder, voxel_size: float) -> Description:
    """Without the MCA layers, which need a partner."""
    encoded, network = encoder.encode(scan, voxel_size, "best"), encoder.network
    vectors = network.matcher.embed(network.alone(encoded.encoding)[None], encoded.level.points[None])[0]
    working = ((scan.points - scan.center) / voxel_size).float()
    nearest = NeighborIndex(working).query(encoded.level.points.cpu())[1][:, 0].numpy()
    rows, kept = np.unique(nearest, return_index=True)
    features = F.normalize(vectors, dim=1).numpy(force=True)[kept]
    return Description(scan.points[rows].double().numpy(), scan.caller_rows(rows), features, voxel_size)
