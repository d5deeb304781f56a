import pytest

from tests.supervisor.core.scheduling.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()
