"""Where a Vault is, and who we are to it."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from tillage.errors import UsageError


@dataclass(frozen=True)
class Connection:
    address: str
    login: Literal["token", "approle", "jwt"]
    secret: str = field(repr=False)
    """The token, secret id or JWT."""
    role: str | None = None
    """The JWT role, or the AppRole's role id."""
    mount: str | None = None
    """Of the login method, if not `approle` or `jwt`."""
    namespace: str | None = None

    def __post_init__(self) -> None:
        if not _is_address(self.address):
            raise UsageError(
                "Vault's address must be like https://vault.example.com:8200, with no user or query"
            )
        if self.login == "approle" and not self.role:
            raise UsageError("a login to Vault by AppRole needs a role id")
        for name, path in (("login mount", self.mount), ("namespace", self.namespace)):
            if path and not (path.isascii() and is_plain_path(path.strip("/"))):
                raise UsageError(f"Vault's {name} must be a plain path, such as team/one")


def is_plain_path(path: str) -> bool:
    return path.isprintable() and " " not in path and not {"", ".", ".."} & set(path.split("/"))


def _is_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        complete = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return complete and text.isprintable() and not set(text) & set("@?# ")
