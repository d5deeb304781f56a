"""Fixtures with a real PostgreSQL server on loopback."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3cret-of-the-store"

_SETTINGS = {
    "unix_socket_directories": "",
    "max_prepared_transactions": 2,
    "shared_buffers": "32MB",
    "fsync": "off",  # the tests end processes, not the machine
}


class PostgresServer:
    def __init__(self, programs: Path, folder: Path, host: str) -> None:
        self._programs, self._folder, self._host = programs, folder, host
        self._process: subprocess.Popen[bytes] | None = None
        self._account = {}
        password_file = folder / "password"
        password_file.write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, password_file):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = ["--no-sync", "--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
        initdb = self._launch("initdb", "--username=tester", *options)
        assert initdb.wait() == 0, self.log
        (folder / "data" / "pg_hba.conf").write_text("host all all all password\n")

    @property
    def log(self) -> str:
        return (self._folder / "log").read_text()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://tester:{PASSWORD}@{self._host}:{self.port}/{database}"

    def start(self) -> None:
        """Does nothing if it is running."""
        if self._process is not None:
            return
        place = {"listen_addresses": self._host, "port": self.port}
        settings = [f"--{name}={value}" for name, value in (_SETTINGS | place).items()]
        self._process = self._launch("postgres", *settings)
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url().encode()) != psycopg.pq.Ping.OK:
            assert self._process.poll() is None, self.log
            assert time.monotonic() < deadline, self.log
            time.sleep(0.02)

    def stop(self, crash: bool = False) -> None:
        """With `crash`, it writes no checkpoint, and must recover at its next start."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def restart(self, crash: bool = False) -> None:
        self.stop(crash)
        self.start()

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def _launch(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._account)


def _find_programs() -> Path | None:
    packaged = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


@contextmanager
def running_postgres(host: str = "127.0.0.1") -> Iterator[PostgresServer]:
    programs = _find_programs()
    if programs is None:
        pytest.skip("PostgreSQL is not installed: no initdb in /usr/lib/postgresql/*/bin or on the PATH")
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="sched-postgres-", dir="/tmp") as folder:
        server = PostgresServer(programs, Path(folder), host)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server: PostgresServer) -> Iterator[str]:
    """A database of the test's own."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    yield postgres_server.url(name)
    postgres_server.start()
    postgres_server.execute(f"DROP DATABASE {name} WITH (FORCE)")
