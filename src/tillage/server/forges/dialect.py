"""The part of GitHub's API that Gitea speaks too."""

import secrets
import time
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from tillage.server.forges.forge import Account, Comment, CommitStatus, ForgeError, Pull
from tillage.server.forges.rest import AnswerError, Item, Rest, parse
from tillage.server.forges.rules import STATUS_NAME, Note, RestForge, shorten


class User(Item):
    login: str
    type: str = "User"
    is_admin: bool = False

    @property
    def account(self) -> Account:
        return Account(self.id, self.login)


_GHOST = User(-1, "ghost")


class Review(Item):
    state: str
    user: User | None = None
    commit_id: str | None = None
    dismissed: bool = False


class Permission(msgspec.Struct):
    permission: str
    user: User | None = None


class _Rights(msgspec.Struct):
    push: bool = False
    admin: bool = False


class Repository(Item):
    empty: bool = False
    permissions: _Rights = msgspec.field(default_factory=_Rights)


class _Side(msgspec.Struct):
    ref: str
    sha: str
    repo: Item | None = None


class _Pull(Item):
    number: int
    state: str
    head: _Side
    base: _Side
    html_url: str
    updated_at: datetime
    user: User | None = None
    draft: bool = False
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None


class _Comment(Item):
    created_at: datetime
    updated_at: datetime
    body: str = ""
    user: User | None = None
    original_author: str = ""
    """Gitea sets it on a comment that was imported from another forge."""


class Dialect(RestForge):
    _settling: float
    """For how many seconds after its `updated_at` a pull request may get a comment without showing it."""

    def __init__(self, rest: Rest, path: str) -> None:
        super().__init__(rest, path, f"/repos/{path}")

    def open_pulls(self) -> list[Pull]:
        asked = time.monotonic()
        pulls = self._rest.every(list[_Pull], f"{self._repo}/pulls", {"state": "open"}, polled=True)
        return [self._pull(pull, asked) for pull in pulls if pull.head.sha]

    def pull(self, number: int) -> Pull:
        asked = time.monotonic()
        with self._within_repository():
            pull = self._rest.get(_Pull, f"{self._repo}/pulls/{number}")
        if pull.state == "open" and not pull.head.sha:
            raise ForgeError(f"{self._name} shows no commit for #{number} yet")
        return self._pull(pull, asked)

    def _pull(self, pull: _Pull, asked: float) -> Pull:
        updated = pull.updated_at.timestamp()
        version = f"{updated:.0f}"
        if self._rest.forge_time(asked) < updated + self._settling:
            version += f" {secrets.token_hex(8)}"
        # Whoever can read a Gitea repository can push to `refs/for/BRANCH`, which opens one with no branch.
        branchless = pull.state == "open" and pull.head.ref.startswith("refs/pull/")
        return Pull(
            number=pull.number,
            state="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
            author=(pull.user or _GHOST).account,
            head=pull.head.sha,
            head_ref=f"refs/pull/{pull.number}/head",
            base=pull.base.ref,
            from_fork=branchless or pull.head.repo is None or pull.head.repo != pull.base.repo,
            draft=pull.draft,
            merge_commit=pull.merge_commit_sha if pull.merged_at else None,
            url=pull.html_url,
            version=version,
        )

    def approvers(self, pull: Pull) -> list[Account]:
        with self._within_repository():
            reviews = self._rest.every(list[Review], f"{self._repo}/pulls/{pull.number}/reviews")
        objections = ("CHANGES_REQUESTED", "REQUEST_CHANGES")
        latest = {
            review.user.account: review
            for review in reviews
            if review.user and review.state in ("APPROVED", "DISMISSED", *objections) and not review.dismissed
        }
        return self._counted(
            pull,
            [who for who, last in latest.items() if last.state == "APPROVED" and last.commit_id == pull.head],
            [who for who, last in latest.items() if last.state in objections],
        )

    def set_status(self, pull: Pull, status: CommitStatus, description: str, url: str | None) -> None:
        # GitHub refuses characters of four bytes here.
        description = shorten("".join(c for c in description if c <= "\uffff"), 140)
        body = {"state": status, "context": STATUS_NAME, "description": description, "target_url": url}
        with self._within_repository():
            self._rest.send("POST", f"{self._repo}/statuses/{pull.head}", body)

    def _notes(self, number: int, since: float) -> list[Note]:
        # GitHub's `since` means "after".
        query = {"since": f"{datetime.fromtimestamp(since - 1, UTC):%Y-%m-%dT%H:%M:%SZ}"} if since > 1 else {}
        return [
            Note(
                Comment(found.id, number, user.account, found.body, found.created_at.timestamp()),
                by_person=user.id > 0 and user.type != "Bot" and not found.original_author,
                edited=found.updated_at != found.created_at,
            )
            for found in self._rest.every(list[_Comment], f"{self._repo}/issues/{number}/comments", query)
            for user in [found.user or _GHOST]
        ]

    def _add_comment(self, number: int, body: str) -> int:
        return parse(
            Item, self._rest.send("POST", f"{self._repo}/issues/{number}/comments", {"body": body})
        ).id

    def _edit_comment(self, number: int, comment: int, body: str) -> None:
        self._rest.send("PATCH", f"{self._repo}/issues/comments/{comment}", {"body": body})

    def _permission(self, account: Account) -> str | None:
        """None if there is no such account, also where its login now belongs to someone else."""
        if account.id <= 0:
            return None
        found = self._find(
            Permission, f"{self._repo}/collaborators/{quote(account.login, safe='')}/permission"
        )
        return found.permission if found and found.user and found.user.id == account.id else None

    def _forbids(self, method: str, path: str) -> bool:
        """Tokens cannot be asked for their rights. A write that lacks its required fields changes nothing."""
        try:
            self._rest.send(method, path, {} if method == "POST" else None)
        except AnswerError as error:
            return error.status == 403
        return False
