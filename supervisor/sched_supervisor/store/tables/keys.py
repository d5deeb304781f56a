"""Keys admit remote peers. They are in the store so that all of its supervisors share them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sched_protocol.errors import InvalidRequest
from sched_protocol.records import KeyInfo, Role, to_datetime
from sched_protocol.remote.keys import new_secret, public_half
from sched_protocol.requests import AddKey, ListKeys, RevokeKey
from sched_protocol.text import quoted
from sched_supervisor.store.database import Row, Statements


class Keyring(NamedTuple):
    secret: bytes | None
    """This is the supervisors' own key. It is None until the first key is made."""
    roles: dict[bytes, Role]
    """Each public key has a role."""


class KeyTables:
    def __init__(self, database: Statements) -> None:
        self._database = database
        self.revision = 0
        """It rises whenever the keyring may have changed."""

    def keyring(self) -> Keyring:
        return read_keyring(self._database.read)

    def answer(self, request: AddKey | RevokeKey | ListKeys, now: float) -> Any:
        if isinstance(request, ListKeys):
            rows = self._database.read("SELECT name, role, made_at FROM peer_keys ORDER BY name")
            return [KeyInfo(name, role, to_datetime(made_at)) for name, role, made_at in rows]
        self.revision += 1
        return self._add(request, now) if isinstance(request, AddKey) else self._revoke(request.name)

    def _add(self, request: AddKey, now: float) -> bytes:
        if self._has(request.name):
            raise InvalidRequest(f"There is already a key named {quoted(request.name)}.")
        if (secret := self.keyring().secret) is None:
            secret = new_secret()
            self._database.write("INSERT INTO server_key (secret) VALUES (?)", secret)
        sql = "INSERT INTO peer_keys (name, role, made_at, public) VALUES (?, ?, ?, ?)"
        self._database.write(sql, request.name, request.role, now, request.public)
        return public_half(secret)

    def _revoke(self, name: str) -> bool:
        if existed := self._has(name):
            self._database.write("DELETE FROM peer_keys WHERE name = ?", name)
        return existed

    def _has(self, name: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM peer_keys WHERE name = ?", name))


def read_keyring(read: Callable[[str], list[Row]]) -> Keyring:
    secrets = read("SELECT secret FROM server_key")
    return Keyring(secrets[0][0] if secrets else None, dict(read("SELECT public, role FROM peer_keys")))
