"""A real PgBouncer on loopback, in front of one database."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.harness import wait_until


@contextmanager
def running_pgbouncer(url: str, **settings: object) -> Iterator[str]:
    """Yields the database's URL through the pooler."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if program is None:
        pytest.skip("PgBouncer is not installed")
    server = conninfo_to_dict(url)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "auth_type": "plain",
        "auth_file": "users",
    } | settings
    lines = [
        "[databases]",
        f"{server['dbname']} = host={server['host']} port={server['port']}",
        "[pgbouncer]",
        *(f"{name} = {value}" for name, value in settings.items()),
    ]
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="sched-pgbouncer-", dir="/tmp") as name:
        folder, log = Path(name), Path(name, "log")
        (folder / "users").write_text('"{user}" "{password}"\n'.format(**server))
        (folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root
        if user:
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, user)
        with log.open("wb") as output:
            process = subprocess.Popen([program, "pgbouncer.ini"], cwd=folder, stderr=output, user=user)
        try:
            wait_until(lambda: process.poll() is not None or "process up" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield url.replace(f":{server['port']}/", f":{settings['listen_port']}/")
        finally:
            process.kill()
            process.wait()
