"""What runs on the stand-in device, in a process of its own."""

from dataclasses import replace

import torch
from stand_in_device import StandIn

from malca import Config, MaLCARegistrar
from malca.simulation import simulate_body_scene
from malca.training import Recipe
from malca.training.batches import BatchStream
from malca.training.loop import _Objective


def register(model, source, target):
    """The moved source, and for each call of a network's block, the shapes of the tensors that went to the host."""
    fetched = []
    with StandIn() as stand_in:
        registrar = MaLCARegistrar.from_pretrained(model).to(stand_in.device)
        for block in (registrar.network.backbone, *registrar.network.layers):
            block.register_forward_pre_hook(lambda *_: stand_in.fetched.clear())
            block.register_forward_hook(lambda *_: fetched.append(list(stand_in.fetched)))
        result = registrar.register(source, target)
    return result.warp(source), fetched


def gradients(preset):
    """Of one training step, on the CPU and on the device."""
    config, found = replace(Config.preset(preset), points=200), []
    network, recipe = MaLCARegistrar.from_config(config).network, Recipe.of(config, 1, pairs=1, scenes=2)
    with StandIn() as stand_in:
        for device in ("cpu", stand_in.device):
            network.zero_grad()
            batch = BatchStream([(simulate_body_scene, 1)], config, recipe, device=device)[0]
            _Objective(network.to(device), recipe)(batch, 0, True)[:2].sum().backward()
            found.append(network.context_head.weight.grad.numpy(force=True))
    return found


def mix_devices():
    with StandIn() as stand_in:
        torch.ones(2, device=stand_in.device) + torch.ones(2)
