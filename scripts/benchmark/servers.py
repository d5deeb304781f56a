"""An empty Redis or PostgreSQL on loopback, for one trial."""

import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from benchmark import network
from benchmark.network import HOST
from benchmark.processes import BenchError, kill_tree, spawn, wait_until

ROUND_TRIP_SECONDS = 0.001
POSTGRES_USER = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root


def find_program(name, package):
    """Look on PATH, then where Debian keeps PostgreSQL, newest version first."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, debian)])):
        return found
    raise BenchError(f"{name} was not found: install {package}, or choose --rows and --peers without it")


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return str(listener.getsockname()[1])


@contextmanager
def _serving(command, folder, stop_signal, log_name="server.log", **options):
    log = folder / log_name
    process = spawn(command, log, cwd=folder, **options)

    def is_ready():
        if process.poll() is not None:
            raise BenchError(f"{command[0]} exited with status {process.returncode}")
        return b"ready to accept connections" in log.read_bytes().lower()

    try:
        wait_until(is_ready, command[0], step=0.01)
        yield process.pid
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(10)
        finally:
            kill_tree(process)


@contextmanager
def redis(folder, env, flags=()):
    port = free_port()
    command = [find_program("redis-server", "redis-server"), "--bind", HOST, "--port", port, *flags]
    with _serving(command, folder, signal.SIGKILL, env=env) as pid:
        yield f"redis://{HOST}:{port}", pid


@contextmanager
def postgres(folder, env):
    port, data = free_port(), folder / "postgres"
    data.mkdir()
    if POSTGRES_USER:
        shutil.chown(data, POSTGRES_USER)
    initdb = [find_program("initdb", "postgresql"), "--no-sync", "--auth=trust", "--username=bench"]
    initdb += ["--encoding=UTF8", "--no-locale", data]
    if spawn(initdb, folder / "initdb.log", cwd=folder, user=POSTGRES_USER).wait():
        raise BenchError("initdb failed")
    command = [find_program("postgres", "postgresql"), "-D", data, "-h", HOST, "-p", port, "-k", ""]
    # SIGQUIT skips the checkpoint, but unlike SIGKILL lets it release its shared memory.
    with _serving(command, folder, signal.SIGQUIT, env=env, user=POSTGRES_USER) as pid:
        yield f"postgresql://bench@{HOST}:{port}/postgres", pid


@contextmanager
def distant_postgres(folder, env):
    with postgres(folder, env) as (url, pid):
        port, server_port = free_port(), str(urlsplit(url).port)
        command = [sys.executable, "-m", network.__name__, port, server_port, str(ROUND_TRIP_SECONDS)]
        with _serving(command, folder, signal.SIGKILL, "proxy.log"):
            yield url.replace(server_port, port), pid


@contextmanager
def no_server(folder, env):
    yield "", None


SERVERS = {
    None: no_server,
    "redis": redis,
    "redis-fsync": functools.partial(redis, flags=["--appendonly", "yes", "--appendfsync", "always"]),
    "postgres": postgres,
    "distant-postgres": distant_postgres,
}


def versions():
    """Of the servers that are installed."""
    found = {}
    for name in ("redis-server", "postgres"):
        try:
            found[name] = subprocess.check_output([find_program(name, name), "--version"], text=True).strip()
        except BenchError:
            found[name] = None
    return found
