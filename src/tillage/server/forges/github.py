"""GitHub, Enterprise Server and Enterprise Cloud, with a token or as an App."""

from collections.abc import Iterator
from urllib.parse import quote

from tillage.server.forges.address import Address
from tillage.server.forges.dialect import Dialect, Repository, User
from tillage.server.forges.forge import Account, ForgeError
from tillage.server.forges.github_app import App
from tillage.server.forges.rest import AnswerError, Rest

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_APP_NEEDS = {"contents": "read", "pull_requests": "write", "statuses": "write"}
_TO_SEE_RIGHTS = "use a token of an account that can write to it, with the scope repo or Metadata: read"


class GitHub(Dialect):
    comment_limit = 65_536
    _name = "GitHub"
    _needs = "the scope repo, or to read contents and write pull requests and commit statuses"
    _if_unseen = "check the URL, and give the token access: a classic one needs the scope repo"
    _landmark = "/meta"
    _settling = 3

    def __init__(self, address: Address, token: str, app_id: str | None) -> None:
        super().__init__(Rest(address.api, ("per_page", 100), _HEADERS), address.path)
        self._app = app = App(self._rest, address.path, app_id, token) if app_id else None
        self._rest.token = lambda: app.grant().token if app else token
        if app:
            self._rest.on_unauthorized = app.forget

    def can_write(self, account: Account) -> bool:
        try:
            return self._permission(account) in ("write", "admin")
        except AnswerError as error:
            if error.status != 403:
                raise
            message = f"the token cannot see whether {account.login} may write to {self._path}"
            raise ForgeError(f"{message}; {_TO_SEE_RIGHTS}", permanent=True) from None

    def _is_us(self, account: Account) -> bool:
        # An App cannot ask for `/user`, and no person's login has brackets.
        return account.login == self._app.grant().login if self._app else super()._is_us(account)

    def _missing_rights(self) -> Iterator[str]:
        if self._app:
            self._app.forget()  # a token keeps the permissions that it was made with
            granted = self._app.grant().permissions
            for name, level in _APP_NEEDS.items():
                if granted.get(name) not in (level, "write"):
                    yield f"the App lacks the permission {name}: {level}; add it, and accept the change"
            return
        if not self._rest.get(Repository, self._repo).permissions.push:
            yield (
                f"the token's account cannot write to {self._path}, so it can neither set statuses "
                "nor see who may write; let it write"
            )
            return
        for method, path, permission in (
            ("GET", "branches", "Contents: read"),
            ("POST", "pulls", "Pull requests: write"),
            ("POST", f"statuses/{'0' * 40}", "Commit statuses: write"),
        ):
            if self._forbids(method, f"{self._repo}/{path}"):
                yield f"the token lacks the permission {permission}; a classic one needs the scope repo"
        login = quote(self._rest.get(User, "/user").login, safe="")
        if self._forbids("GET", f"{self._repo}/collaborators/{login}/permission"):
            yield f"the token cannot see who may write to {self._path}; {_TO_SEE_RIGHTS}"
