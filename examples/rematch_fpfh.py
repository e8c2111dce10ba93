"""LocalRematcher and weighted_svd on Open3D's FPFH features. Needs: pip install open3d"""

import numpy as np
import open3d
import torch
from torch import Tensor

from malca import LocalRematcher, Matches, fused_neighbor_matching, weighted_svd
from malca.simulation import simulate_pair

VOXEL = 0.05


def describe(points: np.ndarray) -> tuple[Tensor, Tensor]:
    search = open3d.geometry.KDTreeSearchParamHybrid
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(VOXEL)
    cloud.estimate_normals(search(2 * VOXEL, 30))
    cloud.orient_normals_towards_camera_location()
    features = open3d.pipelines.registration.compute_fpfh_feature(cloud, search(5 * VOXEL, 100)).data.T
    return torch.tensor(features)[None].float(), torch.tensor(np.asarray(cloud.points))[None].float()


def report(stage: str, matches: Matches) -> int:
    p, q = matches.gather(source, target)
    moved = p @ truth[:3, :3].T + truth[:3, 3]
    inliers = int(((moved - q).norm(dim=-1) < 2 * VOXEL).sum())
    error = (weighted_svd(p, q, matches.scores).apply(p) - moved).norm(dim=-1).mean()
    print(f"{stage}: {inliers} inliers of {p.shape[1]} matches; one SVD of them is off by {error:.3f} m")
    return inliers


*clouds, pose = simulate_pair(overlap=0.7)
truth = torch.tensor(pose).float()
(source_features, source), (target_features, target) = map(describe, clouds)
pairs = fused_neighbor_matching(source_features, target_features, k=1)[0].nonzero()[None]
matches = Matches(pairs, torch.ones(pairs.shape[:2]))
grown = LocalRematcher(2 * VOXEL)(source_features, target_features, source, target, matches)
assert report("before", matches) < report("after", grown)
