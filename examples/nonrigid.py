"""Warp one pose of a body onto another, and keep the field."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from malca import MaLCARegistrar, WarpField
from malca.simulation import simulate_deforming_pair

source, target, truth = simulate_deforming_pair()
result = MaLCARegistrar.from_pretrained("nonrigid").register(source, target)

with TemporaryDirectory() as folder:
    result.warp_field.save(Path(folder, "warp.safetensors"))
    field = WarpField.load(Path(folder, "warp.safetensors"))

error = np.linalg.norm(field(source) - truth, axis=1).mean()
print(f"{result.reason}; mean error {100 * error:.1f} cm")
assert error < 0.05
