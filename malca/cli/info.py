"""Show the versions, and which back ends are in use and why."""

import argparse

from malca import __version__
from malca.cli.common import SUCCESS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    import numba
    import torch

    from malca.ops.backends import PRIMITIVES, backend_for

    print(f"malca {__version__}, torch {torch.__version__}, numba {numba.__version__}")
    devices = {"cpu": f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"}
    if torch.cuda.is_available():
        devices["cuda"] = torch.cuda.get_device_name()
    for device, description in devices.items():
        print(f"{device}: {description}")
        for primitive in PRIMITIVES:
            print("  {}: {} ({})".format(primitive, *backend_for(primitive, torch.device(device))))
    if "cuda" not in devices:
        print("cuda: not available, so mamba-ssm and pykeops are not used")
    return SUCCESS
