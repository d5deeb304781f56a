import pytest

from tests.time.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()
