"""Gitea. What it tells about people's rights depends on who asks, and "cannot tell" is never "yes"."""

from collections.abc import Iterator
from urllib.parse import quote

from tillage.server.forges.address import Address
from tillage.server.forges.dialect import Dialect, Repository, User
from tillage.server.forges.forge import Account, ForgeError, Pull
from tillage.server.forges.rest import AnswerError, Item, Rest, ServerError, parse
from tillage.server.forges.rules import Note

_WRITING = ("write", "admin", "owner")
_TO_SEE_RIGHTS = (
    "use a token of the repository's owner, or of an owner of its organisation with the scope "
    "read:organization, or of a site administrator"
)


class _Team(Item):
    name: str
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def writes(self) -> bool:
        return self.permission in ("admin", "owner") or (self.units_map or {}).get("repo.code") in _WRITING


class Gitea(Dialect):
    comment_limit = 65_536
    """Gitea states none, but the proxy in front of it often has one."""
    _name = "Gitea"
    _needs = "the scopes write:repository, write:issue, read:user and read:organization"
    _landmark = "/version"
    _settling = 2

    def __init__(self, address: Address, token: str) -> None:
        super().__init__(Rest(address.api, ("limit", 50), {}), address.path)
        self._rest.token = lambda: token

    def open_pulls(self) -> list[Pull]:
        try:
            return super().open_pulls()
        except AnswerError as error:
            if error.status != 404:
                raise
        if self._rest.get(Repository, self._repo).empty:
            return []
        raise ForgeError(f"the token sees no pull requests in {self._path}; turn them on, and give it access")

    def can_write(self, account: Account) -> bool:
        try:
            permission = self._permission(account)
        except AnswerError as error:
            if error.status != 403:
                raise
            permission = "hidden"
        if permission is None or permission in _WRITING:
            return permission is not None
        # Gitea leaves out what teams grant, so its "no" is not the last word.
        us = self._rest.get(User, "/user")
        if us.is_admin or us.id == account.id:
            return self._pushes(account, sudo=us.is_admin)
        members = [self._is_in(team, account) for team in self._writing_teams(permission == "hidden")]
        if True in members:
            return True
        if permission == "hidden" or None in members:
            message = f"the token cannot see whether {account.login} may write to {self._path}"
            raise ForgeError(f"{message}; {_TO_SEE_RIGHTS}", permanent=True)
        return False

    def _pushes(self, account: Account, *, sudo: bool) -> bool:
        try:
            answer = self._rest.send("GET", self._repo, headers={"Sudo": account.login} if sudo else None)
        except AnswerError as error:
            if error.status in (403, 404):  # may not sign in, or may not even read
                return False
            raise
        return parse(Repository, answer).permissions.push

    def _writing_teams(self, with_admins: bool) -> list[_Team]:
        """Administrators are the ones whom Gitea does report, to those who may ask."""
        try:
            teams = self._rest.every(list[_Team], f"{self._repo}/teams")
        except AnswerError as error:
            if error.status == 405:  # a person's repository
                return []
            raise
        return [t for t in teams if t.writes and (with_admins or t.permission not in ("admin", "owner"))]

    def _is_in(self, team: _Team, account: Account) -> bool | None:
        """None if we may not know."""
        if not self._sees(team):
            return None
        member = self._find(User, f"/teams/{team.id}/members/{quote(account.login, safe='')}")
        return member is not None and member.id == account.id

    def _sees(self, team: _Team) -> bool:
        try:
            self._rest.get(Item, f"/teams/{team.id}")
        except AnswerError as error:
            if error.status in (403, 404):
                return False
            raise
        return True

    def _notes(self, number: int, since: float) -> list[Note]:
        try:
            return super()._notes(number, since)
        except ServerError:
            # Gitea answers 500 for the comments of a deleted pull request, and 404 for the request itself.
            self._rest.get(Item, f"{self._repo}/pulls/{number}")
            raise

    def _missing_rights(self) -> Iterator[str]:
        if not self._rest.get(Repository, self._repo).permissions.push:
            yield f"the token's account cannot write to {self._path}, so it cannot set statuses; let it write"
        elif self._forbids("POST", f"{self._repo}/pulls"):
            yield "the token cannot set statuses; make one with the scope write:repository"
        if self._forbids("POST", f"{self._repo}/issues/0/comments"):
            yield "the token cannot comment; make one with the scope write:issue"
        if self._forbids("GET", "/user"):
            yield "the token cannot tell whose it is; make one with the scope read:user"
        elif not self._rest.get(User, "/user").is_admin and not self._sees_rights():
            yield f"the token cannot see who may write to {self._path}; {_TO_SEE_RIGHTS}"

    def _sees_rights(self) -> bool:
        administers = self._rest.get(Repository, self._repo).permissions.admin
        return administers and all(map(self._sees, self._writing_teams(with_admins=False)))
