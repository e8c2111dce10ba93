"""Time and memory of the blocks and the entry points, on made-up input.

python benchmarks/blocks.py [PART ...] [--plot PNG]
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from timing import cost, emit, in_new_process, race

import malca
from malca.nn.attention import Attention
from malca.ops.scan import selective_scan
from malca.simulation import simulate_deforming_pair, simulate_pair, simulate_scene
from malca.training import Recipe
from malca.training.batches import BatchStream
from malca.training.losses import contrastive_loss


def scan() -> dict[str, Any]:
    """L = 4,096, width 512, 16 states."""
    from mambapy.mamba import MambaBlock, MambaConfig

    u, delta, B, C = (torch.rand(1, 4096, width, requires_grad=True) for width in (512, 512, 16, 16))
    A, block = (-torch.rand(512, 16)).requires_grad_(), MambaBlock(MambaConfig(256, 1))
    ours, theirs = partial(selective_scan, u, delta, A, B, C), partial(block.selective_scan, u, delta, A, B, C, block.D)
    with torch.no_grad():
        forward = race(3, malca=ours, mambapy=theirs)
    return {
        "forward": forward,
        "and backward": race(3, malca=lambda: ours().sum().backward(), mambapy=lambda: theirs().sum().backward()),
    }


@torch.no_grad()
def encoder() -> dict[int, Any]:
    """Width 96. Self-attention is left out where it takes many seconds."""
    mamba, attention, figures = malca.BiMambaEncoder(96), Attention(96), {}
    for count in (500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000):
        features, points = torch.randn(1, count, 96), torch.rand(1, count, 3)
        others = {"self-attention": partial(attention, features, features)} if count <= 16_000 else {}
        figures[count] = race(3 if count < 10_000 else 1, BiMambaEncoder=partial(mamba, features, points), **others)
    return figures


@torch.no_grad()
def _match(count: int) -> dict[str, int]:
    layer, matcher = malca.MCALayer(96), malca.DualSoftmaxMatcher(96)
    features, points = torch.randn(2, 1, count, 96), torch.rand(2, 1, count, 3)
    layer(*features[:, :, :99], *points[:, :, :99])
    return cost(lambda: matcher(*layer(*features, *points), *points))


def matching() -> dict[int, Any]:
    """MCALayer and DualSoftmaxMatcher, by tokens a side."""
    return {count: in_new_process(_match, count) for count in (8000, 16_000, 32_000)}


def _paper(voxel_size: float, rematching: bool) -> dict[str, int]:
    registrar, clouds = malca.MaLCARegistrar.from_config("paper-rigid"), simulate_pair(0)[:2]
    registrar.network.matcher.min_matches = 500  # as many as trained weights give
    registrar.rematcher.neighbors = registrar.rematcher.neighbors if rematching else ()
    registrar.register(*clouds, voxel_size=0.2)
    results = []
    return cost(lambda: results.append(registrar.register(*clouds, voxel_size=voxel_size))) | {
        "points": len(results[0].previews[0])
    }


def paper() -> dict[str, Any]:
    """paper-rigid, untrained, at four densities."""
    return {
        f"{size:.3f} m, {'with' if on else 'no'} rematching": in_new_process(_paper, size, on)
        for on in (True, False)
        for size in (0.0707, 0.05, 0.0354, 0.025)
    }


def small_blocks() -> dict[str, Any]:
    import roma

    p, q, w = torch.randn(10_000, 20, 3), torch.randn(10_000, 20, 3), torch.rand(10_000, 20)
    figures = {
        "weighted_svd, 10,000 x 20": race(
            malca=partial(malca.weighted_svd, p, q, w), roma=partial(roma.rigid_points_registration, p, q, w)
        )
    }
    for count in (1000, 8000):
        features, points, backbone = (
            torch.randn(1, count, 96),
            torch.rand(1, count, 3) * torch.tensor([1, 1, 0]),
            malca.KPFCN(),
        )
        seeds = malca.Matches(torch.arange(200).repeat(2, 1).T[None], torch.ones(1, 200))
        with torch.no_grad():
            figures[f"{count} points"] = race(
                3,
                morton_serialize=partial(malca.morton_serialize, points),
                fused_neighbor_matching=partial(malca.fused_neighbor_matching, features, features),
                LocalRematcher=partial(malca.LocalRematcher(0.02), features, features, points, points, seeds),
                KPFCN=partial(backbone, backbone.build_pyramid(points[0] * count**0.5)),
            )
    return figures


def _register_many(count: int) -> dict[str, int]:
    registrar, rng, clouds = malca.MaLCARegistrar(), np.random.default_rng(0), simulate_pair(0)[:2]
    registrar.register(*clouds)
    clouds = [rng.normal(np.resize(cloud, (count, 3)), 0.005) for cloud in clouds]
    return cost(partial(registrar.register, *clouds)) | {"input MB": round(2 * clouds[0].nbytes / 2**20)}


def _warp() -> dict[str, Any]:
    registrar, clouds = malca.MaLCARegistrar.from_pretrained("nonrigid"), simulate_deforming_pair(0)[:2]
    result = registrar.register(*clouds)
    return {
        "register": cost(partial(registrar.register, *clouds)),
        "warp 1M points": cost(partial(result.warp, np.resize(clouds[0], (10**6, 3)))),
    }


def sizes() -> dict[str, Any]:
    return {
        f"{count:,} points": in_new_process(_register_many, count) for count in (20_000, 10**6, 10**7)
    } | in_new_process(_warp)


def entry_points() -> dict[str, Any]:
    network, clouds = malca.MaLCARegistrar().network, simulate_pair(0)[:2]
    batch, truths, _ = BatchStream([(simulate_scene, 1)], malca.Config(), Recipe(1))[0]
    figures = race(
        3,
        **{
            "training, forward and backward": lambda: contrastive_loss(
                network, batch, [truth.partners for truth in truths], network.features(batch), torch.Generator()
            ).matching.backward()
        },
    )
    with TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("a.ply", "b.ply", "c.ply", "c.pcd", "c.laz", "c.xyz")]
        for path, cloud in zip(paths, [*clouds, *[np.random.default_rng(0).random((10**6, 3))] * 4], strict=True):
            malca.write_points(path, cloud)
        commands = {"import torch": ["-c", "import torch"], "malca register": ["-m", "malca", "register", *paths[:2]]}
        figures |= race(
            3,
            **{
                name: partial(subprocess.run, [sys.executable, *words], capture_output=True, check=True)
                for name, words in commands.items()
            },
        )
        return figures | race(
            3, **{f"read 1M points, {path[-3:]}": partial(malca.read_points, path) for path in paths[2:]}
        )


def plot_encoder(figures: dict[int, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(5, 3.3), layout="constrained").subplots()
    for name in figures[500]:
        axes.loglog(
            *zip(*((count, row[name]) for count, row in figures.items() if name in row), strict=True), "o-", label=name
        )
    axes.set(xlabel="tokens", ylabel="ms")
    axes.legend()
    axes.figure.savefig(path, dpi=100)


PARTS = {part.__name__: part for part in (scan, encoder, matching, paper, small_blocks, sizes, entry_points)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--plot", type=Path, help="draw the encoder's times")
    options = parser.parse_args()
    for part in options.parts:
        emit(part, figures := PARTS[part]())
        if part == "encoder" and options.plot:
            plot_encoder(figures, options.plot)
