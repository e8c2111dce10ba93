"""What a device can do."""

import torch


def check_device(device: torch.device | str) -> None:
    """Refuse a device on which a registration cannot run."""
    if torch.device(device).type == "mps":
        raise ValueError(
            "malca cannot run on Apple's MPS, which has no float64 for coordinates and solvers; use the device 'cpu'"
        )


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the CUDA ``device`` computes in bfloat16. Torch's own check counts emulation, which is slow."""
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)
