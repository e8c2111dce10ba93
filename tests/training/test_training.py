import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import pose, write_deforming_pair, write_log
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from malca import Config, MaLCARegistrar
from malca.cli import main
from malca.model.network import PairBatch
from malca.training import Recipe, loop, open_training_data, scorers, starting_point
from malca.training.batches import BatchStream
from malca.training.losses import contrastive_loss, focal_loss
from malca.training.muon import Muon
from malca.training.precision import BFloat16Linears

SMALL = replace(Config(), points=600)


@pytest.fixture
def folder(room, tmp_path):
    np.save(tmp_path / "cloud_bin_0.npy", room[1][::8])
    np.save(tmp_path / "cloud_bin_3.npy", room[0][::8])
    write_log(tmp_path / "gt.log", {(0, 3): room[2]})
    return tmp_path


def mixture(folder):
    return [(open_training_data(str(folder), rigid=True).train, 1.0)]


def new_network():
    return starting_point(SMALL).network


@pytest.mark.parametrize("loss", ["contrastive", "focal"])
def test_training_raises_the_chance_of_the_true_partners(folder, loss):
    network, recipe = new_network(), Recipe(50, loss=loss, warp_loss=0.1, augment=False)
    batch, truths, _ = BatchStream(mixture(folder), SMALL, recipe)[0]
    partners = [truth.partners for truth in truths]

    def accuracy():
        return contrastive_loss(network, batch, partners, network.features(batch), torch.Generator()).accuracy.item()

    before = accuracy()
    assert loop.train_network(network, SMALL, mixture(folder), recipe, folder) == 0
    assert accuracy() > 5 * before


def test_the_contrastive_loss_of_a_padded_batch_is_the_mean_of_each_pairs(folder):
    network = new_network()
    batch, truths, _ = BatchStream(mixture(folder), SMALL, Recipe(1, scenes=3))[0]
    features, expected = network.features(batch), []
    for pair, truth, *sides in zip(batch.pairs, truths, *features, strict=True):
        places = truth.places, batch.pyramids[pair[1]][1].points
        vectors = [network.matcher.embed(side[None], None)[0] for side in sides]
        for own, other in ((0, 1), (1, 0)):
            distances, rows = (torch.cdist(places[own].double(), places[other].double()) / 2).topk(4, largest=False)
            shares = (distances[:, :1] ** 2 - distances**2).div(2 * 0.6**2).exp() * (distances < 1.6)
            chances = ((vectors[own] @ vectors[other].T).softmax(1).gather(1, rows) * shares).sum(1)
            overlaps, guess = distances[:, 0] < 0.8, network.matcher.overlap_logits(sides[own]).sigmoid()
            overlap = -torch.where(overlaps, guess, 1 - guess).log().mean()
            expected.append([-chances[overlaps].log().mean().item(), overlap.item(), chances[overlaps].mean().item()])
    assert len({len(side) for side in features[0]}) > 1
    found = contrastive_loss(network, batch, [truth.partners for truth in truths], features, torch.Generator())
    np.testing.assert_allclose(torch.stack(found).detach(), np.mean(expected, 0), rtol=1e-4)


def test_workers_give_the_same_batches_also_after_a_resume(folder):
    arguments, steps = (mixture(folder), SMALL, Recipe(1, scenes=2, uses_per_scene=1)), range(150, 153)
    for step, found in zip(steps, BatchStream(*arguments).batches(steps, workers=2), strict=True):
        expected = BatchStream(*arguments)[step]
        assert found.clouds.pairs == expected.clouds.pairs
        assert [sorted(pair) for pair in found.clouds.pairs] == [[0, 1], [2, 3]]
        torch.testing.assert_close(found.truths, expected.truths, rtol=0, atol=0)
        for mine, other in zip(found.clouds.pyramids, expected.clouds.pyramids, strict=True):
            torch.testing.assert_close(list(map(vars, mine)), list(map(vars, other)), rtol=0, atol=0)


def test_the_focal_loss_is_lepards():
    network = new_network()
    pyramid = network.backbone.build_pyramid(20 * torch.rand(200, 3))
    points = pyramid[1].points
    sides = torch.randn(2, 1, len(points), 96)
    confidence = network.matcher.log_confidence(*sides, points[None], points[None])[0].exp().diagonal()
    loss = focal_loss(network, PairBatch([pyramid], [(0, 0)]), [points], tuple(sides), 0.0)
    torch.testing.assert_close(loss.matching, (-0.25 * (1 - confidence) ** 2 * confidence.log()).mean())


def test_paper_presets_have_the_papers_recipe():
    recipe = Recipe.of(Config.preset("paper-nonrigid"), 10)
    assert (recipe.optimizer, recipe.learning_rate, recipe.weight_decay, recipe.pairs) == ("adamw", 1e-4, 1e-4, 1)


def test_an_interrupted_run_resumes_to_the_same_weights(folder, tmp_path_factory, monkeypatch):
    arguments = SMALL, mixture(folder), Recipe(5, backbone_steps=1)
    monkeypatch.setattr(loop, "_SAVE_EVERY", 2)
    unbroken, broken, resumed = new_network(), new_network(), new_network()
    loop.train_network(unbroken, *arguments, tmp_path_factory.mktemp("unbroken"))
    passes = iter(range(3))
    broken.backbone.register_forward_hook(lambda *_: [next(passes), None][1])
    with pytest.raises(StopIteration):
        loop.train_network(broken, *arguments, folder)
    loop.train_network(resumed, *arguments, folder)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())
    loop.train_network(broken, *arguments, folder)  # the network that was interrupted, too
    torch.testing.assert_close(broken.state_dict(), unbroken.state_dict())
    with pytest.raises(ValueError, match="model points: 600 there, 4500 here"):
        loop.train_network(resumed, Config(), *arguments[1:], folder)


def test_only_the_same_run_resumes_and_no_other_touches_its_files(folder, tmp_path_factory, capsys):
    out, other = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("other")
    shutil.copytree(folder, other, dirs_exist_ok=True)

    def train(*changes):
        command = ["train", "--data", folder, folder, "--steps", 1, "--scorer-surveys", 0, "--out", out, *changes]
        return main(list(map(str, command))), capsys.readouterr().err

    def files():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in out.iterdir() if path.is_file()}

    assert train()[0] == 0
    before = files()
    assert train("--data", other, folder, "--shares", 2, 2)[0] == 0  # moved, but the same
    write_log(other / "gt.log", {(0, 3): np.eye(4)})
    for changes, difference in [
        (("--seed", 1), "seed: 0 there, 1 here"),
        (("--steps", 2), "steps: 1 there, 2 here"),
        (("--shares", 1, 3), "shares: [0.5, 0.5] there, [0.25, 0.75] here"),
        (("--data", folder, other), "data source 2"),
        (("--data", "simulated", folder), "data source 1"),
        (("--init", "rigid", "--learning-rate", 4e-3), "initial weights"),
    ]:
        code, message = train(*changes)
        assert (code, difference in message) == (2, True), message
    assert files() == before
    MaLCARegistrar().save_pretrained(out)
    assert "checkpoint of another run" in train()[1]
    (out / "training_state.pt").write_bytes(before[out / "training_state.pt"][0][:5000])
    assert "is damaged" in train()[1]


def test_steps_that_are_not_finite_are_skipped_and_counted(folder):
    network = new_network()
    network.context_head.bias.register_hook(lambda grad: grad * torch.nan)
    assert loop.train_network(network, SMALL, mixture(folder), Recipe(2), folder) == 2
    torch.testing.assert_close(network.state_dict(), new_network().state_dict())


def test_linear_layers_in_bfloat16_keep_their_values_and_gradients():
    layer, values = torch.nn.Linear(32, 48), torch.randn(3, 101, 32, requires_grad=True)

    def results():
        output = layer(values)
        return output, *torch.autograd.grad(output.square().sum(), [values, *layer.parameters()])

    with BFloat16Linears():
        rounded = results()
    for mine, exact in zip(rounded, results(), strict=True):
        assert 0 < (mine - exact).norm() / exact.norm() < 0.01


def test_muon_steps_along_the_gradients_orthogonal_factor():
    weight = torch.zeros(40, 16, requires_grad=True)
    weight.grad = torch.randn(40, 16)
    Muon([weight], lr=1.0, weight_decay=0).step()
    u, _, vh = torch.linalg.svd(weight.grad, full_matrices=False)
    assert torch.cosine_similarity(-weight.flatten(), (u @ vh).flatten(), dim=0) > 0.97
    assert weight.square().mean().sqrt().item() == pytest.approx(0.2, rel=0.25)


def test_the_command_writes_a_checkpoint_and_curves_and_never_over_another(folder, monkeypatch, capsys):
    monkeypatch.setattr(scorers, "_STEPS", 20)
    command = ["train", "--data", str(folder), "--steps", "2", "--out", str(folder / "out")]
    assert main(command) == 0
    assert "world size 1" in capsys.readouterr().out
    assert MaLCARegistrar.from_pretrained(folder / "out").verifier.mean.any()
    curves = EventAccumulator(str(folder / "out/curves")).Reload()
    assert [curves.Scalars(f"matching/{split}")[0].step for split in ("train", "validation")] == [2, 2]
    assert curves.Scalars("auxiliary/validation")[0].value > 0
    (folder / "out/training_state.pt").unlink()
    assert main(command) == 2
    assert "already holds a checkpoint" in capsys.readouterr().err


def test_fine_tuning_starts_from_the_weights_and_keeps_the_scorers(folder, registrar, room):
    assert main(["train", "--init", "rigid", "--data", str(folder), "--steps", "2", "--out", str(folder / "out")]) == 0
    tuned = MaLCARegistrar.from_pretrained(folder / "out")
    assert 0 < (tuned.network.context_head.weight - registrar.network.context_head.weight).abs().max() < 0.01
    torch.testing.assert_close(tuned.verifier.state_dict(), registrar.verifier.state_dict())
    assert tuned.register(*room[:2]).success


def test_the_non_rigid_preset_trains_from_the_rigid_weights(body, tmp_path, monkeypatch):
    monkeypatch.setattr(scorers, "_STEPS", 20)
    write_deforming_pair(tmp_path / "split/train/dog/a.npz", body[0][::3], body[1][::3], body[2][::3])
    assert (
        main(
            [
                *["train", "--preset", "nonrigid", "--init", "rigid", "--steps", "1", "--data"],
                str(tmp_path),
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    trained, start = MaLCARegistrar.from_pretrained(tmp_path / "out"), starting_point(Config.preset("nonrigid"))
    assert trained.verifier.mean.any()
    assert not torch.equal(trained.match_filter.head[1].weight, start.match_filter.head[1].weight)


WORKER = """
import sys, torch
from malca.cli import main
from malca.training import run
train = run.train_network
def train_and_keep(network, *arguments):
    skipped = train(network, *arguments)
    torch.save(network.state_dict(), f"rank{arguments[-1].rank}.pt")
    return skipped
run.train_network = train_and_keep
sys.exit(main("train --data . --steps 3 --backbone-steps 1 --scorer-surveys 0 --device cpu --out out".split()))
"""


def test_two_processes_end_with_equal_weights(folder):
    (folder / "worker.py").write_text(WORKER)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} worker.py"
    done = subprocess.run([sys.executable, *launch.split()], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("world size 2") == 1
    assert done.stderr.count("step 3, validation: matching") == 1
    first, second = (torch.load(folder / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(first["context_head.weight"], starting_point(Config()).network.context_head.weight)


def test_wrong_poses_are_reported(folder):
    write_log(folder / "gt.log", {(0, 3): pose(shift=(99, 0, 0))})
    with pytest.raises(ValueError, match="are the poses right"):
        BatchStream(mixture(folder), replace(SMALL, points=100), Recipe(1))[0]
