"""Train a preset, or fine-tune a checkpoint."""

import argparse
import logging
from pathlib import Path

from malca.cli.common import SUCCESS, positive_int

_RECIPE_OPTIONS = (
    "backbone_steps", "scorer_surveys", "learning_rate", "scenes", "pairs", "uses_per_scene", "augment", "bfloat16",
    "seed",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--preset", help="rigid, nonrigid, paper-rigid or paper-nonrigid (default: that of --init, or rigid)")
    add(
        "--data",
        nargs="+",
        default=["simulated"],
        metavar="SOURCE",
        help="simulated (default), a 3DMatch or 4DMatch folder, "
        "a folder of scans or of mesh sequences, or an .npz of objects",
    )
    add("--shares", nargs="+", type=float, metavar="SHARE", help="how often each source is drawn (default: alike)")
    add("--steps", type=positive_int, required=True)
    add("--out", type=Path, required=True, metavar="FOLDER", help="only the same command resumes from it")
    add("--init", metavar="MODEL", help="start from shipped weights or a checkpoint folder")
    add("--learning-rate", type=float, metavar="RATE")
    add("--scenes", type=positive_int, metavar="N", help="in a step, in each process (default: 1); a GPU wants dozens")
    add("--pairs", type=positive_int, metavar="N", help="of each of those scenes")
    add("--uses-per-scene", type=positive_int, metavar="N", help="how often a scene is drawn (default: 5)")
    add("--workers", type=positive_int, default=0, metavar="N", help="make the scenes in N other processes")
    add("--backbone-steps", type=int, metavar="N", help="leave the MCA layers out of the first N steps")
    add("--scorer-surveys", type=int, metavar="N", help="scenes on which the scorers are fitted; 0 keeps them")
    add("--no-augment", dest="augment", action="store_false", help="neither turn nor rescale the scans")
    add("--bfloat16", action="store_true", help="faster on CPUs with AVX-512 BF16 or AMX")
    add("--device", help="default: cuda if there is one")
    add("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from malca import Config, MaLCARegistrar
    from malca.training import Recipe, open_training_data, starting_point, train
    from malca.training.processes import join_world

    shares = options.shares or [1.0] * len(options.data)
    if len(shares) != len(options.data) or min(shares) <= 0:
        raise ValueError("--shares needs one positive number for each source in --data")
    init = MaLCARegistrar.from_pretrained(options.init) if options.init else None
    config = init.config if init and not options.preset else Config.preset(options.preset or "rigid")
    data = [open_training_data(name, config.rigid) for name in options.data]
    changes = {name: value for name in _RECIPE_OPTIONS if (value := getattr(options, name)) is not None}
    recipe = Recipe.of(config, options.steps, fine_tuning=bool(init and init.config == config), **changes)
    sources = [(each.train, share) for each, share in zip(data, shares, strict=True)]
    validation = [(each.validation, share) for each, share in zip(data, shares, strict=True)]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("malca").setLevel(logging.INFO)
    with join_world(options.device, options.workers) as world, logging_redirect_tqdm():
        if not world.rank:
            print(
                f"world size {world.size}, on {world.device.type}: {'; '.join(each.description for each in data)}",
                flush=True,
            )
        skipped = train(starting_point(config, init, options.seed), sources, recipe, options.out, validation, world)
        if not world.rank:
            print(f"saved to {options.out}; {skipped} steps were skipped as not finite")
    return SUCCESS
