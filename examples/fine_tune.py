"""Fine-tune the shipped weights on scans without poses: python fine_tune.py FOLDER STEPS OUT

With no arguments it takes three steps on a simulated laser scan.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from malca import MaLCARegistrar, write_points
from malca.simulation import simulate_pair
from malca.training import Recipe, open_training_data, train


def fine_tune(folder: str, steps: int, out: str | Path) -> MaLCARegistrar:
    registrar = MaLCARegistrar()
    data = open_training_data(folder, rigid=True)
    train(registrar, [(data.train, 1.0)], Recipe.of(registrar.config, steps, fine_tuning=True), out)
    return MaLCARegistrar.from_pretrained(out)


if len(sys.argv) > 1:
    fine_tune(sys.argv[1], int(sys.argv[2]), sys.argv[3])
else:
    source, target, _ = simulate_pair(1, "hall")
    with TemporaryDirectory() as folder:
        write_points(Path(folder, "scan.ply"), source)
        result = fine_tune(folder, 3, Path(folder, "tuned")).register(source, target)
    print(result.reason)
    assert result.success
