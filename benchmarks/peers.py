"""Other registrars, as their documentation sets them up. A rigid one maps (source, target, voxel size) to a 4x4."""

from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist


def open3d_features(points: np.ndarray, voxel: float) -> tuple[Any, Any]:
    """The thinned cloud and its FPFH, with normals facing the origin."""
    import open3d

    search = open3d.geometry.KDTreeSearchParamHybrid
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(voxel)
    cloud.estimate_normals(search(2 * voxel, 30))
    cloud.orient_normals_towards_camera_location()
    return cloud, open3d.pipelines.registration.compute_fpfh_feature(cloud, search(5 * voxel, 100))


def open3d_global(source: tuple[Any, Any], target: tuple[Any, Any], voxel: float) -> Any:
    """RANSAC + point-to-plane ICP, on what `open3d_features` gives."""
    import open3d

    pipeline, (clouds, features) = open3d.pipelines.registration, zip(source, target, strict=True)
    checks = [
        pipeline.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        pipeline.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
    ]
    coarse = pipeline.registration_ransac_based_on_feature_matching(
        *clouds, *features, True, 1.5 * voxel, pipeline.TransformationEstimationPointToPoint(False), 3, checks,
        pipeline.RANSACConvergenceCriteria(100_000, 0.999),
    )  # fmt: skip
    return pipeline.registration_icp(
        *clouds, voxel, coarse.transformation, pipeline.TransformationEstimationPointToPlane()
    )


def open3d_ransac(source: np.ndarray, target: np.ndarray, voxel: float) -> np.ndarray:
    """FPFH + RANSAC + point-to-plane ICP."""
    return open3d_global(open3d_features(source, voxel), open3d_features(target, voxel), voxel).transformation.copy()


def gicp(source: np.ndarray, target: np.ndarray, voxel: float, start: np.ndarray) -> np.ndarray:
    import small_gicp

    options = {
        "downsampling_resolution": voxel,
        "max_correspondence_distance": 2 * voxel,
        "num_threads": torch.get_num_threads(),
    }
    return small_gicp.align(
        target, source, init_T_target_source=start, registration_type="GICP", **options
    ).T_target_source


def kiss_matcher_gicp(source: np.ndarray, target: np.ndarray, voxel: float) -> np.ndarray:
    import kiss_matcher

    unit = min(1.0, 100 * voxel)  # it refuses voxels of 0.005 and less
    found = kiss_matcher.KISSMatcher(kiss_matcher.KISSMatcherConfig(voxel / unit)).estimate(
        (source / unit).astype("f4"), (target / unit).astype("f4")
    )
    start = np.eye(4)
    start[:3, :3], start[:3, 3] = found.rotation, unit * np.asarray(found.translation)
    return gicp(source, target, voxel, start)


def coherent_point_drift(source: np.ndarray, target: np.ndarray, count: int = 2000) -> np.ndarray:
    """The source, moved by pycpd's default deformable fit to ``count`` points of each centred cloud."""
    import pycpd

    rng, source, center = np.random.default_rng(0), source - source.mean(0), target.mean(0)
    fit = pycpd.DeformableRegistration(X=rng.permutation(target - center)[:count], Y=rng.permutation(source)[:count])
    fit.register()
    return center + source + np.exp(cdist(source, fit.Y, "sqeuclidean") / (-2 * fit.beta**2)) @ fit.W


PEERS = {"Open3D": open3d_ransac, "KISS-Matcher + small_gicp": kiss_matcher_gicp}
