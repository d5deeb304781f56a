from contextlib import closing

import pytest

from tests.supervisor.core.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    with closing(rig.store):
        yield rig


@pytest.fixture(params=["sqlite", "postgres"])
def either_rig(request):
    rig = Rig(request.getfixturevalue("postgres_url") if request.param == "postgres" else ":memory:")
    with closing(rig.store):
        yield rig
