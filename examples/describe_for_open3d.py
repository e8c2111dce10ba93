"""Feed malca's features, in place of FPFH, to Open3D's RANSAC."""

import numpy as np
import open3d as o3d

from malca import MaLCARegistrar
from malca.simulation import simulate_pair

registration = o3d.pipelines.registration
source, target, truth = simulate_pair(seed=0)
registrar = MaLCARegistrar()
own = registrar.describe(source)
other = registrar.describe(target, voxel_size=own.voxel_size)

clouds, features = [], []
for description in (own, other):
    clouds.append(o3d.geometry.PointCloud(o3d.utility.Vector3dVector(description.points)))
    features.append(registration.Feature())
    features[-1].data = description.features.T.astype(float)

o3d.utility.random.seed(0)
reach = 2 * own.voxel_size
result = registration.registration_ransac_based_on_feature_matching(
    *clouds,
    *features,
    mutual_filter=True,
    max_correspondence_distance=reach,
    checkers=[registration.CorrespondenceCheckerBasedOnEdgeLength(0.9)],
)
difference = result.transformation - truth
error = np.linalg.norm(source @ difference[:3, :3].T + difference[:3, 3], axis=1).mean()
print(f"{len(own.points)} features of {own.features.shape[1]} numbers; RANSAC ends {100 * error:.1f} cm from the truth")
assert error < 0.2
