import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from sched_jobs import AsyncClient, Client
from sched_protocol.errors import Forbidden, Unreachable
from sched_protocol.limits import MIB
from sched_protocol.remote.keys import Key, new_secret
from tests.scenarios.remote.cluster import free_port

ANY_KEY = Key(new_secret(), new_secret()).write()


@pytest.fixture
def host(machine):
    return machine().listen(workers=1)


def test_threads_and_tasks_each_get_their_own_answers(host, dial):
    client = dial(host.key("client"), host)
    with ThreadPoolExecutor(16) as threads:
        results = threads.map(lambda n: client.enqueue("jobs.echo", n).result(), range(200))
    assert list(results) == list(range(200))

    async def echo(n):
        return await (await AsyncClient(host.address).enqueue("jobs.echo", n)).result()

    async def crowd():
        return await asyncio.gather(*map(echo, range(300)))

    assert asyncio.run(crowd()) == list(range(300))


def test_a_forked_child_and_its_parent_both_go_on(host):
    host.env |= {"SCHED_ADDRESS": host.address, "SCHED_KEY": host.key("client")}
    printed = host.python("""
        import os, sys
        from jobs import echo

        echo.enqueue("before").result()
        if not (child := os.fork()):
            print(echo.enqueue("child").result())
            sys.exit()
        status = os.waitpid(child, 0)[1]
        print(echo.enqueue("parent").result(), status)
    """)
    assert printed.split() == ["child", "parent", "0"]


def test_a_large_value_travels_both_ways(host, dial):
    value = os.urandom(15 * MIB)
    assert dial(host.key("client"), host).enqueue("jobs.echo", value).result() == value


def test_a_dead_address_is_passed_over(leader, dial):
    dead = SimpleNamespace(address=f"tcp://127.0.0.1:{free_port()}")
    assert dial(leader.key("client"), dead, leader).status().pid == leader.pid


def test_an_enqueue_that_never_left_says_so(dial):
    dead = SimpleNamespace(address=f"tcp://127.0.0.1:{free_port()}")
    with pytest.raises(Unreachable, match=f"{dead.address}.*with --listen.*had no effect"):
        dial(ANY_KEY, dead, timeout=1).enqueue("jobs.echo")


def test_a_proxy_with_nothing_behind_it_is_an_outage_and_not_a_refusal(dial):
    with socket.create_server(("127.0.0.1", 0)) as proxy:

        def hang_up():
            with suppress(OSError):
                while True:
                    proxy.accept()[0].close()

        threading.Thread(target=hang_up, daemon=True).start()
        with pytest.raises(Unreachable):
            dial(
                ANY_KEY, SimpleNamespace(address=f"tcp://127.0.0.1:{proxy.getsockname()[1]}"), timeout=1.5
            ).status()
        proxy.shutdown(socket.SHUT_RDWR)


def test_a_missing_key_is_named(dial):
    with pytest.raises(Forbidden, match="needs a key in SCHED_KEY"):
        dial("", SimpleNamespace(address=f"tcp://127.0.0.1:{free_port()}")).status()


@pytest.mark.parametrize("address", ["tcp://host", "http://host:1", "tcp://host:70000", "tcp://a:1,b:2"])
def test_a_malformed_address_is_refused_at_once(address):
    with pytest.raises(ValueError, match="tcp://HOST:PORT"):
        Client(address)
