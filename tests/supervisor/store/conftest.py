from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from sched_supervisor.store import Store, open_store


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path) -> str:
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "sched.db")


@pytest.fixture
def opener(tmp_path) -> Iterator[Callable[..., Store]]:
    """Opens stores that are closed after the test."""
    with ExitStack() as opened:

        def open_one(url: str | None) -> Store:
            store = open_store(url, str(tmp_path))
            opened.callback(store.close)
            return store

        yield open_one


@pytest.fixture
def store(url, opener) -> Store:
    return opener(url)


@pytest.fixture
def reopen(url, opener) -> Callable[[Store], Store]:
    def reopen(store: Store) -> Store:
        store.close()
        return opener(url)

    return reopen
