import pytest
import torch
from hypothesis import settings

from malca import MaLCARegistrar
from malca.simulation import simulate_deforming_pair, simulate_pair

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def registrar():
    return MaLCARegistrar()


@pytest.fixture(scope="session")
def room():
    """Source, target and true pose. The scans are bent, so that ICP started at the truth ends 3 cm from it."""
    return simulate_pair(0)


@pytest.fixture(scope="session")
def room_result(registrar, room):
    return registrar.register(*room[:2])


@pytest.fixture(scope="session")
def nonrigid():
    return MaLCARegistrar.from_pretrained("nonrigid")


@pytest.fixture(scope="session")
def body():
    """Source, target and the source's true places."""
    return simulate_deforming_pair(0)


@pytest.fixture(scope="session")
def body_result(nonrigid, body):
    return nonrigid.register(*body[:2])
