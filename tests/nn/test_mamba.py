import mambapy.mamba
import pytest
import torch
from helpers import random_clouds, scatter_padding

from malca import BiMambaEncoder, morton_serialize
from malca.nn.mamba import Mamba


def reference_for(block, dim):
    """An independent implementation with mamba-ssm's parameter names, loaded strictly."""
    reference = mambapy.mamba.MambaBlock(mambapy.mamba.MambaConfig(d_model=dim, n_layers=1, pscan=False))
    reference.load_state_dict(block.state_dict())
    return reference


@pytest.mark.parametrize("length", [1, 3, 40])
def test_block_equals_mambapy_on_values_and_gradients(length, monkeypatch):
    monkeypatch.setattr("malca.nn.mamba._CHUNK", 16)
    block, x = Mamba(24), torch.randn(2, length, 24)
    results = []
    for module in (block, reference_for(block, 24)):
        y = module(x)
        y.square().sum().backward()
        results.append((y, {name: parameter.grad for name, parameter in module.named_parameters()}))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("second_scan", "axis"), [("channels", 2), ("tokens", 1)])
def test_encoder_follows_the_equations(second_scan, axis):
    encoder, features, points = (
        BiMambaEncoder(16, second_scan=second_scan),
        torch.randn(1, 30, 16),
        torch.rand(1, 30, 3),
    )
    (layer,) = encoder.layers
    torch.nn.init.normal_(layer.second_weight)
    order = morton_serialize(points).order[0]
    normed = layer.norm(features[:, order])
    forward, backward = (
        reference_for(layer.first, 16)(normed),
        reference_for(layer.second, 16)(normed.flip(axis)).flip(axis),
    )
    torch.testing.assert_close(
        encoder(features, points)[:, order], features[:, order] + 0.5 * forward + layer.second_weight * backward
    )


@pytest.mark.parametrize("order", ["morton", "hilbert", "xyz"])
@pytest.mark.parametrize("second_scan", ["channels", "tokens"])
@pytest.mark.parametrize("filler", [1e6, float("nan")])
def test_a_padded_batch_equals_its_clouds_alone(order, second_scan, filler):
    encoder, clouds = BiMambaEncoder(16, depth=2, order=order, second_scan=second_scan), random_clouds((5, 9), 16)
    features, points, mask = scatter_padding(clouds, 12, filler)
    together = encoder(features, points, mask)
    torch.testing.assert_close(together[mask], torch.cat([encoder(f[None], p[None])[0] for f, p in clouds]))
    together.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"features must have shape \(B, N, 16\), got \(1, 5, 8\)"):
        BiMambaEncoder(16)(torch.rand(1, 5, 8), torch.rand(1, 5, 3))
    with pytest.raises(ValueError, match="order must be one of"):
        BiMambaEncoder(16, order="peano")
