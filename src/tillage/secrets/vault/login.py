"""Gets a token from Vault, and gives it back."""

from contextlib import suppress
from dataclasses import dataclass, replace

from tillage.secrets.vault.client import Client
from tillage.secrets.vault.connection import Connection
from tillage.secrets.vault.errors import DeadTokenError, MissingSecretError, VaultError
from tillage.secrets.vault.term import Term


@dataclass(frozen=True)
class Login:
    client: Client
    term: Term | None
    """None if the token never expires, or may not ask when it does."""
    revocable: bool
    """We made the token, and it is not a batch token."""

    def revoke(self) -> None:
        if self.revocable:
            with suppress(DeadTokenError):
                self.client.call("revoke our Vault token", "auth/token/revoke-self", {})


def log_in(connection: Connection) -> Login:
    client, secret = Client(connection.address, connection.namespace), connection.secret.strip()
    if connection.login == "token":
        return _adopt(replace(client, token=secret))
    mount = (connection.mount or connection.login).strip("/").removeprefix("auth/")
    doing = f"log in to Vault at auth/{mount}"
    if connection.login == "jwt":
        body = {"role": connection.role or "", "jwt": secret}
        doing += f" as {connection.role or 'its default role'}"
    else:
        body = {"role_id": connection.role or "", "secret_id": secret}
    try:
        auth = client.call(doing, f"auth/{mount}/login", body).get("auth") or {}
    except MissingSecretError as error:
        raise VaultError(str(error), error.status) from None
    if not (token := auth.get("client_token")):
        raise VaultError(f"cannot {doing}: Vault gave no token; a login that needs MFA cannot be used")
    term = Term.granted(auth["lease_duration"], auth["renewable"]) if auth["lease_duration"] else None
    return Login(replace(client, token=token), term, revocable=not token.startswith(("hvb.", "b.")))


def _adopt(client: Client) -> Login:
    if not client.token:
        raise VaultError("cannot log in to Vault: the token is empty")
    try:
        facts = client.call("log in to Vault with a token", "auth/token/lookup-self").get("data") or {}
    except VaultError as error:
        if error.status != 403 or isinstance(error, DeadTokenError):
            raise VaultError(str(error), error.status) from None
        facts = {}  # Without the default policy, it can still read secrets.
    term = Term.granted(facts["ttl"], facts.get("renewable", False)) if facts.get("expire_time") else None
    return Login(client, term, revocable=False)
