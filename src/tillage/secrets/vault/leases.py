"""Keeps a login's leases alive, and ends them. Vault revokes a lease with the token that got it."""

from dataclasses import dataclass, field, replace

from tillage.secrets.vault.errors import DeadTokenError, VaultError
from tillage.secrets.vault.login import Login
from tillage.secrets.vault.term import Term

_SPENT = "it reached its maximum TTL, or is not renewable; raise the TTL in Vault"


@dataclass(frozen=True)
class Lease:
    id: str
    path: str
    term: Term


@dataclass
class Leases:
    login: Login
    held: list[Lease] = field(default_factory=list)

    @property
    def due(self) -> float | None:
        terms = [self.login.term, *(lease.term for lease in self.held)]
        return min((term.due for term in terms if term), default=None)

    def renew(self) -> None:
        """Each loss is raised once. A failure that leaves time to try again only moves `due`."""
        try:
            if self.login.term:
                self.login = replace(self.login, term=self._extended(self.login.term, None))
        except VaultError as error:
            lost, self.held, self.login = self.held, [], replace(self.login, term=None)
            if lost:
                paths = ", ".join(lease.path for lease in lost)
                raise VaultError(f"{paths} expired with the login: {error}") from None
        kept, losses = [], []
        for lease in self.held:
            try:
                kept.append(replace(lease, term=self._extended(lease.term, lease)))
            except VaultError as error:
                losses.append(str(error))
        self.held = kept
        if losses:
            raise VaultError("; ".join(losses))

    def _extended(self, term: Term, lease: Lease | None) -> Term:
        """The next term of a lease, or else of the token."""
        doing = f"renew the lease of {lease.path}" if lease else "renew the Vault token"
        if term.renewable:
            call = self.login.client.call
            try:
                if lease:
                    grant = call(doing, "sys/leases/renew", {"lease_id": lease.id})
                else:
                    grant = call(doing, "auth/token/renew-self", {}).get("auth") or {}
            except VaultError as error:
                if term.over or isinstance(error, DeadTokenError) or _is_gone(error):
                    raise
                return term.retried()
            # Near its maximum TTL, a renewal succeeds and says so only in a warning and a shorter term.
            seconds = grant.get("lease_duration", 0)
            term = Term.granted(seconds, renewable=seconds > 1 and grant.get("renewable", False))
        if term.over:
            raise VaultError(f"cannot {doing}: {_SPENT}")
        return term

    def end(self) -> None:
        """What could not be ended is raised, and stays for another try."""
        failures = {lease: error for lease in self.held if (error := self._revoke(lease))}
        self.held = list(failures)
        if self.login.revocable:
            try:
                self.login.revoke()
                self.held = []
            except VaultError as error:
                if error.status != 403:  # Without the default policy, a token can only expire.
                    raise
        self.login = replace(self.login, term=None, revocable=False)
        self.held = [lease for lease in self.held if not self._shorten(lease)]
        if self.held:
            raise VaultError("; ".join(str(failures[lease]) for lease in self.held))

    def _revoke(self, lease: Lease) -> VaultError | None:
        doing = f"revoke the lease of {lease.path}"
        try:
            # With the id in the path, a policy can allow this for some leases only.
            self.login.client.call(doing, f"sys/leases/revoke/{lease.id}", {})
        except VaultError as error:
            return None if isinstance(error, DeadTokenError) else error
        return None

    def _shorten(self, lease: Lease) -> bool:
        """The default policy cannot revoke a lease, but can renew it for one last second."""
        try:
            self.login.client.call("end a lease", "sys/leases/renew", {"lease_id": lease.id, "increment": 1})
        except VaultError as error:
            return _is_gone(error)
        return True


def _is_gone(error: VaultError) -> bool:
    return error.status == 400 and any(words in str(error) for words in ("lease not found", "lease expired"))
