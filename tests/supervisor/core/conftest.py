from contextlib import closing

import pytest

from tests.supervisor.core.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    with closing(rig.store):
        yield rig
