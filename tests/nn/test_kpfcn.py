from dataclasses import replace

import pytest
import roma
import torch

from malca import KPFCN, BackboneConfig, Config
from malca.geometry.pyramid import seen_from, stack_pyramids
from malca.nn.kpconv import KPConv, RigidKernel

SMALL_PAPER = replace(Config.preset("paper-rigid").backbone, stem_width=8, widths=(16, 16, 32, 32))


def terrain(count):
    xy = torch.rand(count, 2) * count**0.5 / 2
    return torch.cat([xy, 2 * (xy / 2).sin().sum(1, keepdim=True)], 1)


def test_the_rigid_convolution_equals_a_loop_over_its_definition():
    (level, *_), kernel, conv = KPFCN(SMALL_PAPER).build_pyramid(terrain(200)), RigidKernel(), KPConv(4, 5, RigidKernel)
    features, weights = torch.randn(len(level.points), 4), conv.project.weight.view(5, 15, 4)
    for point, output in zip(
        level.points[:10], conv(features, kernel(level, level, level.neighbors, 1.0)), strict=False
    ):
        near = (level.points - point).norm(dim=1) <= 2.5
        influences = (1 - torch.cdist(kernel.kernel_points, level.points[near] - point) / 2).clamp(min=0)
        torch.testing.assert_close(
            output, sum(weights[:, k] @ (influences[k] @ features[near]) for k in range(15)) / near.sum()
        )


@pytest.mark.parametrize("viewpoint", [None, torch.tensor([3.0, 5, 40])])
def test_the_invariant_kernel_ignores_rotation_and_the_normals_signs(viewpoint):
    backbone, turn = KPFCN(), roma.random_rotmat()
    pyramid = backbone.build_pyramid(terrain(3000))
    turned = tuple(
        replace(
            level,
            points=level.points @ turn + 3,
            normals=level.normals @ turn * torch.randn(len(level.points), 1).sign(),
        )
        for level in pyramid
    )
    moved_viewpoint = None if viewpoint is None else viewpoint @ turn + 3
    torch.testing.assert_close(
        backbone(seen_from(turned, moved_viewpoint)), backbone(seen_from(pyramid, viewpoint)), rtol=1e-3, atol=2e-3
    )


@pytest.mark.parametrize("config", [BackboneConfig(), SMALL_PAPER])
def test_stacked_clouds_equal_each_alone(config):
    backbone = KPFCN(config)
    pyramids = [backbone.build_pyramid(terrain(count)) for count in (3000, 1500)]
    alone = [backbone(pyramid) for pyramid in pyramids]
    for depth, features in backbone(stack_pyramids(pyramids)).items():
        torch.testing.assert_close(features, torch.cat([each[depth] for each in alone]), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("config", [BackboneConfig(), SMALL_PAPER])
def test_fewer_points_than_neighbors(config):
    backbone = KPFCN(config)
    assert all(features.isfinite().all() for features in backbone(backbone.build_pyramid(torch.rand(3, 3))).values())


@pytest.mark.parametrize("config", [BackboneConfig(), SMALL_PAPER])
def test_float64_as_the_default_dtype_gives_the_same_features(config):
    backbone, points = KPFCN(config), terrain(3000)
    expected = backbone(backbone.build_pyramid(points))
    torch.set_default_dtype(torch.float64)
    try:
        doubled = KPFCN(config)
        doubled.load_state_dict(backbone.state_dict())
        found = doubled(doubled.build_pyramid(points))
    finally:
        torch.set_default_dtype(torch.float32)
    assert found[config.output_level].dtype == torch.float64
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-3, check_dtype=False)
