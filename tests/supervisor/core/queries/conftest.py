import pytest

from tests.supervisor.core.scheduling.rig import Rig


@pytest.fixture(params=["sqlite", "postgres"])
def rig(request):
    rig = Rig(request.getfixturevalue("postgres_url") if request.param == "postgres" else ":memory:")
    yield rig
    rig.close()
