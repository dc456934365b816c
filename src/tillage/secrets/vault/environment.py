"""Reads a connection from the variables that Vault's CLI and GitLab use."""

from collections.abc import Callable, Mapping

from tillage.errors import UsageError
from tillage.secrets.vault.connection import Connection

_WAYS = "VAULT_TOKEN, or VAULT_ROLE_ID and VAULT_SECRET_ID, or VAULT_AUTH_ROLE"


def connection_from(
    env: Mapping[str, str], jwt: Callable[[], str | None] = lambda: None
) -> Connection | None:
    """None if there is no address. `jwt` is asked only for a role that has no VAULT_ID_TOKEN."""
    given = {name: text for name in env if name.startswith("VAULT_") and (text := env[name].strip())}
    addresses = {given[name].rstrip("/") for name in ("VAULT_ADDR", "VAULT_SERVER_URL") if name in given}
    if not addresses:
        return None
    if len(addresses) > 1:
        raise UsageError("VAULT_ADDR and VAULT_SERVER_URL name different servers; set only one")
    address, mount, namespace = addresses.pop(), given.get("VAULT_AUTH_PATH"), given.get("VAULT_NAMESPACE")
    names = ("VAULT_TOKEN", "VAULT_ROLE_ID", "VAULT_SECRET_ID", "VAULT_AUTH_ROLE")
    match [name for name in names if name in given]:
        case ["VAULT_TOKEN"]:
            return Connection(address, "token", given["VAULT_TOKEN"], namespace=namespace)
        case ["VAULT_ROLE_ID", "VAULT_SECRET_ID"]:
            role = given["VAULT_ROLE_ID"]
            return Connection(address, "approle", given["VAULT_SECRET_ID"], role, mount, namespace)
        case ["VAULT_AUTH_ROLE"]:
            if not (token := given.get("VAULT_ID_TOKEN") or jwt()):
                raise UsageError("VAULT_AUTH_ROLE needs a JWT to log in with; put it in VAULT_ID_TOKEN")
            return Connection(address, "jwt", token, given["VAULT_AUTH_ROLE"], mount, namespace)
        case found:
            have = " and ".join(found) or "none of them"
            raise UsageError(f"a login to Vault needs exactly one of {_WAYS}; found {have}")
