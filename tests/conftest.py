import pytest
import torch
from hypothesis import settings

from malca import MaLCARegistrar
from malca.simulation import simulate_pair

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def registrar():
    return MaLCARegistrar()


@pytest.fixture(scope="session")
def room():
    """Source, target and true pose."""
    return simulate_pair(0)


@pytest.fixture(scope="session")
def room_result(registrar, room):
    return registrar.register(*room[:2])
