"""What Tillage needs of a forge. Each call raises `ForgeError`, and may be repeated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from tillage.errors import TillageError

Kind = Literal["github", "gitlab", "gitea"]
CommitStatus = Literal["pending", "success", "failure"]


class ForgeError(TillageError):
    def __init__(self, message: str, *, retry_after: float | None = None, permanent: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the forge asked us to wait."""
        self.permanent = permanent
        """This very request will never succeed, as on a locked or deleted pull request."""


@dataclass(frozen=True)
class Account:
    id: int
    login: str


@dataclass(frozen=True)
class Pull:
    number: int
    state: Literal["open", "merged", "closed"]
    author: Account
    head: str
    head_ref: str
    """Where the base repository has that commit, such as `refs/pull/7/head`."""
    base: str
    """The name of the branch that it would be merged into."""
    from_fork: bool
    draft: bool
    merge_commit: str | None
    """Once merged: the commit that the base branch was left at."""
    url: str
    version: str
    """Changes whenever it may have got a comment."""


@dataclass(frozen=True)
class Comment:
    id: int
    pull: int
    author: Account
    body: str
    created_at: float


@dataclass(frozen=True)
class Settings:
    kind: Kind
    repo: str
    """The URL that git fetches from."""
    token: str = field(repr=False)
    """Or, with `app_id`, a GitHub App's private key."""
    url: str | None = None
    """The forge's own address, where that cannot be told from `repo`."""
    app_id: str | None = None


class Forge(Protocol):
    comment_limit: int
    """In characters."""

    def git_token(self) -> str:
        """What git can fetch the repository with over https, just now."""

    def open_pulls(self) -> list[Pull]:
        """All of them, or an error: never some."""

    def pull(self, number: int) -> Pull: ...

    def comments(self, changed: Sequence[Pull], since: float) -> list[Comment]:
        """People's unedited comments on these pull requests, made at or after `since`, oldest first."""

    def can_write(self, account: Account) -> bool: ...

    def approvers(self, pull: Pull) -> list[Account]:
        """Writers, other than its author, who approve its current head. None if a writer asks for changes."""

    def put_comment(self, number: int, marker: str, body: str, known_id: int | None) -> int:
        """Make our one comment that holds `marker` say `body`, which holds it too. Returns its id."""

    def set_status(self, pull: Pull, status: CommitStatus, description: str, url: str | None) -> None:
        """On its head, under the name `tillage`."""

    def check(self) -> list[str]:
        """What is wrong with the connection, each with its remedy."""

    def close(self) -> None: ...
