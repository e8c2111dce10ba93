import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, torch

def work():
    import malca
    from malca.ops.neighbors import NeighborIndex
    from malca.ops.threads import fork_safe
    before = torch.get_num_threads()
    inside = fork_safe(torch.get_num_threads)()
    rotation = malca.weighted_svd(points, points).rotation
    nearest = fork_safe(NeighborIndex)(points[0]).query(points[0])[1]  # splits its work over a pool
    return before, inside, torch.get_num_threads(), round(float(rotation[0].trace())), int(nearest[-1])

torch.set_num_threads(2)
points = torch.rand(8, 20_000, 3).exp()
if {parent_first}:
    from malca import MaLCARegistrar
    MaLCARegistrar()
    assert work() == (2, 2, 2, 3, 19_999)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(100) == (2, 1, 2, 3, 19_999)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("parent_first", [True, False])
def test_a_forked_child_does_not_hang_and_keeps_its_threads(parent_first):
    subprocess.run([sys.executable, "-c", PROGRAM.format(parent_first=parent_first)], check=True)
