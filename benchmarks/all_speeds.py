"""Every time and memory figure, as JSON lines: blocks, entry points, and rigid and non-rigid pairs beside the peers.

    python benchmarks/all_speeds.py [DATA]

DATA is as for recall.py, with ``4dmatch/`` beside the rest. Without it, only made-up input is timed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    data, commands = parser.parse_args().data, [["blocks.py"], ["calls.py"]]
    if data:
        commands += [["speed.py", data], ["deforming.py", data / "4dmatch", "--every", "4", "--methods", "pycpd"]]
    for script, *arguments in commands:
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
