"""Train a preset from scratch."""

import argparse
import logging
from pathlib import Path

from malca.cli.common import SUCCESS, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", default="rigid", help="rigid (default) or paper-rigid")
    parser.add_argument(
        "--data",
        nargs="+",
        default=["simulated"],
        metavar="SOURCE",
        help="simulated, or a folder of cloud_bin_K files with a gt.log",
    )
    parser.add_argument(
        "--shares", nargs="+", type=float, metavar="SHARE", help="how often each source is drawn (default: alike)"
    )
    parser.add_argument("--steps", type=positive_int, required=True)
    parser.add_argument(
        "--backbone-steps", type=int, default=0, metavar="N", help="leave the MCA layers out of the first N steps"
    )
    parser.add_argument(
        "--scorer-surveys",
        type=positive_int,
        default=500,
        metavar="N",
        help="scenes on which the verifier and the viewpoint finder are fitted",
    )
    parser.add_argument("--bfloat16", action="store_true", help="faster on CPUs with AVX-512 BF16 or AMX")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="the same command resumes from it")


def run(options: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from malca.datasets.folder import ScanFolder
    from malca.simulation import simulate_survey
    from malca.training.examples import SurveySource
    from malca.training.loop import Recipe
    from malca.training.run import train

    shares = options.shares or [1.0] * len(options.data)
    if len(shares) != len(options.data) or min(shares) <= 0:
        raise ValueError("--shares needs one positive number for each source in --data")
    sources: list[SurveySource] = [
        simulate_survey if name == "simulated" else ScanFolder(Path(name)) for name in options.data
    ]
    recipe = Recipe(
        options.steps, options.backbone_steps, options.scorer_surveys, bfloat16=options.bfloat16, seed=options.seed
    )
    logging.getLogger("malca").setLevel(logging.INFO)
    with logging_redirect_tqdm():
        skipped = train(options.preset, list(zip(sources, shares, strict=True)), recipe, options.out)
    print(f"saved to {options.out}; {skipped} steps were skipped as not finite")
    return SUCCESS
