"""Encrypts with a key that never leaves Vault. Each call logs in anew, so there is no token to keep."""

import base64
from contextlib import suppress

from tillage.errors import UsageError
from tillage.secrets.vault.connection import Connection, is_plain_path
from tillage.secrets.vault.errors import VaultError
from tillage.secrets.vault.login import log_in


class Transit:
    def __init__(self, connection: Connection, key: str, mount: str = "transit") -> None:
        self._connection, self._key, self._mount = connection, key, mount.strip("/")
        if "/" in key or not is_plain_path(f"{self._mount}/{key}"):
            raise UsageError("a Vault Transit key needs a plain mount and name, such as transit and tillage")

    def encrypt(self, plain: bytes) -> str:
        return self._use("encrypt", {"plaintext": base64.b64encode(plain).decode()}, "ciphertext")

    def decrypt(self, sealed: str) -> bytes:
        return base64.b64decode(self._use("decrypt", {"ciphertext": sealed}, "plaintext"))

    def _use(self, verb: str, body: dict[str, str], wanted: str) -> str:
        doing = f"{verb} with the Transit key {self._mount}/{self._key}"
        login = log_in(self._connection)
        try:
            data = login.client.call(doing, f"{self._mount}/{verb}/{self._key}", body).get("data") or {}
        finally:
            with suppress(VaultError):  # Nobody else has the token, and it expires.
                login.revoke()
        if not isinstance(result := data.get(wanted), str):
            raise VaultError(f"cannot {doing}: {self._mount} is not a Transit engine")
        return result
