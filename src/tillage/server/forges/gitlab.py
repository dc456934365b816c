"""GitLab, hosted or not. A merge request's number is its `iid`."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from urllib.parse import quote

import msgspec

from tillage.server.forges.address import Address
from tillage.server.forges.forge import Account, Comment, CommitStatus, ForgeError, Pull
from tillage.server.forges.rest import AnswerError, Item, Rest, parse
from tillage.server.forges.rules import STATUS_NAME, Note, RestForge, shorten

_DEVELOPER = 30
_STATES = {"pending": "running", "success": "success", "failure": "failed"}
_BOT = re.compile(r"(project|group)_\d+_bot(\d*|_\w+)$|service_account_|(support|alert)-bot$|ghost$")
_TOUCH_INTERVAL = 62
"""A note does not move `updated_at` if that is less than a minute old (GitLab's `ThrottledTouch`)."""


class _User(Item):
    username: str
    bot: bool = False

    @property
    def account(self) -> Account:
        return Account(self.id, self.username)


_GHOST = _User(-1, "ghost")


class _Pipeline(Item):
    sha: str
    project_id: int


class _MergeRequest(Item):
    iid: int
    state: str
    source_branch: str
    target_branch: str
    target_project_id: int
    web_url: str
    updated_at: datetime
    user_notes_count: int
    author: _User | None = None
    sha: str | None = None
    source_project_id: int | None = None
    draft: bool = False
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    head_pipeline: _Pipeline | None = None


class _Note(Item):
    body: str
    system: bool
    created_at: datetime
    updated_at: datetime
    author: _User | None = None
    imported: bool = False


class _Member(Item):
    access_level: int
    state: str
    membership_state: str = "active"


class _Version(Item):
    created_at: datetime
    head_commit_sha: str | None = None


class _Approval(msgspec.Struct):
    user: _User
    approved_at: datetime | None = None


class _Approvals(msgspec.Struct):
    approved_by: list[_Approval]


class _Reviewer(msgspec.Struct):
    user: _User
    state: str


class _Project(Item):
    path_with_namespace: str


class _Token(msgspec.Struct):
    scopes: list[str]


class GitLab(RestForge):
    comment_limit = 1_000_000
    _name = "GitLab"
    _needs = "the scope api, and the role Developer"
    _if_unseen = (
        "check the URL, give the token's account access, and give the forge's URL if GitLab is below a path"
    )
    _landmark = "/version"

    def __init__(self, address: Address, token: str) -> None:
        rest = Rest(address.api, ("per_page", 100), {})
        rest.token = lambda: token
        super().__init__(rest, address.path, f"/projects/{quote(address.path, safe='')}")

    def open_pulls(self) -> list[Pull]:
        asked = time.monotonic()
        path = f"{self._repo}/merge_requests"
        found = self._rest.every(list[_MergeRequest], path, {"state": "opened"}, polled=True)
        return [self._pull(request, asked) for request in found if request.sha]

    def pull(self, number: int) -> Pull:
        asked = time.monotonic()
        with self._within_repository():
            request = self._rest.get(_MergeRequest, self._at(number))
        if request.state == "opened" and not request.sha:
            raise ForgeError(f"GitLab shows no commit for !{number} yet")
        return self._pull(request, asked)

    def _pull(self, request: _MergeRequest, asked: float) -> Pull:
        merged = request.state == "merged"
        updated = request.updated_at.timestamp()
        # The count shows a new note at once. If another was deleted meanwhile, the end of the minute does.
        settled = self._rest.forge_time(asked) > updated + _TOUCH_INTERVAL
        return Pull(
            number=request.iid,
            state="merged" if merged else "closed" if request.state == "closed" else "open",
            author=(request.author or _GHOST).account,
            head=request.sha or "",
            head_ref=f"refs/merge-requests/{request.iid}/head",
            base=request.target_branch,
            from_fork=request.source_project_id != request.target_project_id,
            draft=request.draft,
            merge_commit=(request.merge_commit_sha or request.squash_commit_sha or request.sha)
            if merged
            else None,
            url=request.web_url,
            version=f"{updated:.3f} {request.user_notes_count} {'settled' if settled else 'recent'}",
        )

    def can_write(self, account: Account) -> bool:
        member = self._find(_Member, f"{self._repo}/members/all/{account.id}")
        if member is None:
            return False
        return member.access_level >= _DEVELOPER and member.state == member.membership_state == "active"

    def approvers(self, pull: Pull) -> list[Account]:
        """An approval names no commit and may outlive a push, so it counts if it is younger than the head."""
        at = self._at(pull.number)
        with self._within_repository():
            approvals = self._rest.get(_Approvals, f"{at}/approvals").approved_by
            if not approvals:
                return []
            times = self._approval_times(pull.number, approvals)
            reviewers = parse(
                list[_Reviewer], self._rest.send("GET", f"{at}/reviewers", query={"per_page": 100})
            )
            # Asked last, so that an approval of a later push cannot pass for one of this head.
            versions = self._rest.every(list[_Version], f"{at}/versions")
        versions.sort(key=lambda version: version.id, reverse=True)
        current = list(takewhile(lambda version: version.head_commit_sha == pull.head, versions))
        return self._counted(
            pull,
            [who for who, when in times.items() if current and when > current[-1].created_at],
            [reviewer.user.account for reviewer in reviewers if reviewer.state == "requested_changes"],
        )

    def _approval_times(self, number: int, approvals: list[_Approval]) -> dict[Account, datetime]:
        noted = {}
        if not all(approval.approved_at for approval in approvals):  # older versions only leave a note
            noted = {
                note.author.id: note.created_at
                for note in self._all_notes(number)
                if note.system and note.author and note.body == "approved this merge request"
            }
        return {
            approval.user.account: when
            for approval in approvals
            if (when := approval.approved_at or noted.get(approval.user.id))
        }

    def set_status(self, pull: Pull, status: CommitStatus, description: str, url: str | None) -> None:
        body: dict[str, str | int] = {
            "state": _STATES[status],
            "name": STATUS_NAME,
            "description": shorten(description, 255),
        }
        if url and len(url) <= 255:
            body["target_url"] = url
        with self._within_repository():
            body |= self._pipeline(pull)
            try:
                self._rest.send("POST", f"{self._repo}/statuses/{pull.head}", body)
            except AnswerError as error:
                if error.status == 409:
                    raise ForgeError(str(error), retry_after=1) from None
                if not (status == "pending" and "Cannot transition status" in str(error)):
                    raise

    def _pipeline(self, pull: Pull) -> dict[str, str | int]:
        """A status is a job. In a pipeline of its own it would hide the result of the project's CI."""
        request = self._rest.get(_MergeRequest, self._at(pull.number))
        pipeline = request.head_pipeline
        if pipeline and (pipeline.sha, pipeline.project_id) == (pull.head, request.target_project_id):
            return {"pipeline_id": pipeline.id}
        # A fork's branch may have the name of one of ours.
        return {"ref": pull.head_ref if pull.from_fork else request.source_branch}

    def _at(self, number: int) -> str:
        return f"{self._repo}/merge_requests/{number}"

    def _all_notes(self, number: int) -> list[_Note]:
        return self._rest.every(
            list[_Note], f"{self._at(number)}/notes", {"sort": "asc", "order_by": "created_at"}
        )

    def _notes(self, number: int, since: float) -> list[Note]:
        return [
            Note(
                Comment(note.id, number, user.account, note.body, note.created_at.timestamp()),
                by_person=not (user.bot or note.imported or _BOT.match(user.username)),
                # Saving a new note can touch it again within milliseconds.
                edited=(note.updated_at - note.created_at).total_seconds() >= 1,
            )
            for note in self._all_notes(number)
            if not note.system
            for user in [note.author or _GHOST]
        ]

    def _add_comment(self, number: int, body: str) -> int:
        return parse(Item, self._rest.send("POST", f"{self._at(number)}/notes", {"body": body})).id

    def _edit_comment(self, number: int, comment: int, body: str) -> None:
        self._rest.send("PUT", f"{self._at(number)}/notes/{comment}", {"body": body})

    def _missing_rights(self) -> Iterator[str]:
        path = self._rest.get(_Project, self._repo).path_with_namespace
        if path.lower() != self._path.lower():
            yield f"{self._path} has moved to {path}, and the old path takes no writes; change the URL"
        try:
            if "api" not in self._rest.get(_Token, "/personal_access_tokens/self").scopes:
                yield "the token cannot comment or set statuses; make one with the scope api"
        except AnswerError as error:
            if error.status not in (400, 401, 404):  # an OAuth token cannot be asked
                raise
        us = self._rest.get(_User, "/user")
        if not self.can_write(us.account):
            yield (
                f"{us.username} cannot set statuses in {self._path}, and may not see all its members; "
                "give that account the role Developer"
            )
