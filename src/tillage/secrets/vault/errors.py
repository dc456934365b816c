"""What can go wrong with Vault. No message holds a secret's value or a token."""

from tillage.errors import TillageError


class VaultError(TillageError):
    """`status` is that of Vault's answer, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class MissingSecretError(VaultError):
    """The path or field does not exist, or its newest version was deleted."""


class DeadTokenError(VaultError):
    """The token has expired, was revoked, or never existed."""
