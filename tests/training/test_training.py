from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import move, pose, write_log

from malca import Config, MaLCARegistrar
from malca.cli import main
from malca.datasets.folder import ScanFolder
from malca.network import Network
from malca.training import loop, scorers
from malca.training.examples import BatchStream
from malca.training.losses import matching_loss
from malca.training.muon import Muon

SMALL = replace(Config(), points=600)


@pytest.fixture
def folder(room, tmp_path):
    np.save(tmp_path / "cloud_bin_0.npy", room[1])
    np.save(tmp_path / "cloud_bin_3.npy", room[0])
    write_log(tmp_path / "gt.log", {(0, 3): room[2]})
    return tmp_path


def new_network():
    torch.manual_seed(0)
    return Network(SMALL)


def test_a_folder_gives_scans_in_one_scene(folder, room):
    for seed in range(4):
        scans = sorted(ScanFolder(folder)(np.random.default_rng(seed)), key=lambda scan: len(scan.points) != len(room[0]))
        np.testing.assert_allclose(move(scans[0].transform_to(scans[1]), scans[0].points), move(room[2], room[0]), atol=1e-9)


def test_training_lowers_the_loss(folder):
    network, sources = new_network(), [(ScanFolder(folder), 1.0)]
    batch, poses = BatchStream(sources, network.backbone, SMALL.points, 1, seed=9)[0]

    def loss():
        return matching_loss(network, batch, poses, network.features(batch), torch.Generator()).matching.item()

    before = loss()
    assert loop.train_network(network, SMALL, sources, loop.Recipe(60, learning_rate=0.01), folder / "state.pt") == 0
    assert loss() < before - 0.7


def test_an_interrupted_run_resumes_to_the_same_weights(folder, monkeypatch):
    arguments = SMALL, [(ScanFolder(folder), 1.0)], loop.Recipe(5, backbone_steps=1)
    monkeypatch.setattr(loop, "_SAVE_EVERY", 2)
    unbroken, broken, resumed = new_network(), new_network(), new_network()
    loop.train_network(unbroken, *arguments, folder / "unbroken.pt")
    passes = iter(range(3))
    broken.backbone.register_forward_hook(lambda *_: [next(passes), None][1])
    with pytest.raises(StopIteration):
        loop.train_network(broken, *arguments, folder / "broken.pt")
    loop.train_network(resumed, *arguments, folder / "broken.pt")
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_steps_that_are_not_finite_are_skipped_and_counted(folder):
    network = new_network()
    network.context_head.bias.register_hook(lambda grad: grad * torch.nan)
    assert loop.train_network(network, SMALL, [(ScanFolder(folder), 1.0)], loop.Recipe(2), folder / "state.pt") == 2
    torch.testing.assert_close(network.state_dict(), new_network().state_dict())


def test_muon_steps_along_the_gradients_orthogonal_factor():
    weight = torch.zeros(40, 16, requires_grad=True)
    weight.grad = torch.randn(40, 16)
    Muon([weight], lr=1.0, weight_decay=0).step()
    u, _, vh = torch.linalg.svd(weight.grad, full_matrices=False)
    assert torch.cosine_similarity(-weight.flatten(), (u @ vh).flatten(), dim=0) > 0.97
    assert weight.square().mean().sqrt().item() == pytest.approx(0.2, rel=0.25)


def test_the_command_writes_a_checkpoint_and_never_over_another(folder, monkeypatch, capsys):
    monkeypatch.setattr(scorers, "_STEPS", 20)
    command = ["train", "--data", str(folder), "--steps", "2", "--scorer-surveys", "2", "--out", str(folder / "out")]
    assert main(command) == 0
    assert MaLCARegistrar.from_pretrained(folder / "out").verifier.mean.any()
    (folder / "out/training_state.pt").unlink()
    assert main(command) == 2
    assert "already holds a checkpoint" in capsys.readouterr().err


def test_wrong_poses_are_reported(folder):
    write_log(folder / "gt.log", {(0, 3): pose(shift=(99, 0, 0))})
    with pytest.raises(ValueError, match="are the poses right"):
        BatchStream([(ScanFolder(folder), 1.0)], new_network().backbone, 100, 1, 0)[0]
