import pytest

from malca.simulation.sites import simulate_site


@pytest.fixture(scope="session")
def site():
    """Six stations in two rows."""
    return simulate_site(0, 6, columns=3, rings=80)


@pytest.fixture(scope="session")
def site_result(registrar, site):
    return registrar.register_many([scan.points for scan in site])
