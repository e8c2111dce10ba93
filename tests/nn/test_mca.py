import pytest
import torch
from helpers import random_clouds, scatter_padding

from malca import MCALayer
from malca.nn.rotary import rotary_encode


@pytest.mark.parametrize("mlp_input", ["feature", "query"])
def test_attention_follows_the_equations(mlp_input):
    block = MCALayer(12, heads=2, mlp_input=mlp_input).across
    features, context = torch.randn(5, 12), torch.randn(7, 12)
    own, other = block.norm(features), block.norm(context)
    heads = zip(block.query(own).chunk(2, 1), block.key(other).chunk(2, 1), block.value(other).chunk(2, 1), strict=True)
    message = torch.cat([(q @ k.T / 6**0.5).softmax(1) @ v for q, k, v in heads], 1)
    kept = own @ block.query.weight.T if mlp_input == "query" else own
    torch.testing.assert_close(
        block(features[None], context[None])[0], features + block.mlp(torch.cat([kept, message], 1))
    )


def test_the_rotary_code_is_a_complex_phase_and_leaves_spare_channels():
    features, positions = torch.randn(1, 9, 16), torch.randn(1, 9, 3) * 5
    angles = torch.stack([positions[..., axis] * rate for axis in range(3) for rate in (1, 0.01)], -1)
    turned = torch.view_as_complex(features[..., :12].reshape(1, 9, 6, 2)) * torch.exp(1j * angles)
    torch.testing.assert_close(
        rotary_encode(features, positions), torch.cat([torch.view_as_real(turned).flatten(2), features[..., 12:]], -1)
    )


@pytest.mark.parametrize("mixer", ["mamba", "attention"])
@pytest.mark.parametrize("rotary", [False, True])
def test_a_padded_batch_equals_its_pairs_alone(mixer, rotary):
    layer = MCALayer(64, mixer=mixer, rotary=rotary)
    sources, targets = random_clouds((50, 80), 64), random_clouds((70, 9), 64)
    (f, p, m), (g, q, n) = scatter_padding(sources, 90, torch.nan), scatter_padding(targets, 75, torch.inf)
    source, target = layer(f, g, p, q, m, n)
    for item, ((f, p), (g, q)) in enumerate(zip(sources, targets, strict=True)):
        alone = layer(f[None], g[None], p[None], q[None])
        torch.testing.assert_close((source[item, m[item]], target[item, n[item]]), (alone[0][0], alone[1][0]))
    (source.square().sum() + target.square().sum()).backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in layer.parameters())


def test_the_layer_is_symmetric_and_keeps_the_callers_order():
    layer, ((f, p), (g, q)), order = MCALayer(32), random_clouds((20, 30), 32), torch.randperm(20)
    source, target = layer(f[None], g[None], p[None], q[None])
    torch.testing.assert_close(layer(g[None], f[None, order], q[None], p[None, order]), (target, source[:, order]))


def test_an_empty_partner_gives_finite_features_under_autocast():
    (f, p), (g, q) = random_clouds((6, 4), 32)
    with torch.autocast("cpu"):
        source, target = MCALayer(32)(f[None], g[None], p[None], q[None], None, torch.zeros(1, 4, dtype=torch.bool))
    assert source.isfinite().all()
    assert not target.any()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"target_points must have shape \(1, 7, 3\), got \(1, 6, 3\)"):
        MCALayer(8)(torch.rand(1, 5, 8), torch.rand(1, 7, 8), torch.rand(1, 5, 3), torch.rand(1, 6, 3))
    with pytest.raises(TypeError, match="odrer"):
        MCALayer(8, odrer="xyz")


@pytest.mark.parametrize("options", [{}, {"mixer": "attention", "rotary": True}, {"second_scan": "tokens"}])
def test_a_few_points_get_what_they_get_in_a_large_batch(options):
    layer, inputs = MCALayer(24, **options), [torch.randn(20, count, width) for width in (24, 3) for count in (30, 45)]
    for alone, among in zip(layer(*(part[:2] for part in inputs)), layer(*inputs), strict=True):
        torch.testing.assert_close(alone, among[:2], atol=1e-4, rtol=1e-4)
        assert alone.is_contiguous()


@pytest.mark.parametrize("mixer", ["mamba", "attention"])
@pytest.mark.parametrize("count", [20, 500])
def test_the_layer_is_context_within_each_cloud_then_attention_across(mixer, count):
    layer, (f, g, p, q) = MCALayer(16, mixer=mixer), (torch.randn(1, count, width) for width in (16, 16, 3, 3))
    source, target = (layer.within(x, points if mixer == "mamba" else x) for x, points in ((f, p), (g, q)))
    assert (source - f).abs().mean() > 0.005
    torch.testing.assert_close(layer(f, g, p, q), (layer.across(source, target), layer.across(target, source)))
