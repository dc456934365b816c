"""The rows of a pull request, and of a command that was given on it."""

import time
from dataclasses import dataclass
from typing import ClassVar, Literal

import sqlalchemy as sa

from tillage.server.db.database import Tx
from tillage.server.db.tables import pull_commands, pulls
from tillage.server.forges.forge import Pull

PUBLISH_TOPIC = "publish"


@dataclass(frozen=True)
class PullRequest:
    table: ClassVar[sa.Table] = pulls

    id: int
    project_id: int
    number: int
    state: Literal["open", "merged", "closed"]
    """Ours: it stays open until the tracked branch is seen to have the merge."""
    seen: Pull
    changed_at: float
    """When the forge was first seen to describe it so."""
    trusted_head: str | None
    planned_head: str | None
    """The head that the next four are about."""
    base: str
    problem: str | None
    run_ids: tuple[int, ...]
    """One for each affected stack. After the merge, the tracked branch's."""
    removed: tuple[str, ...]
    following: bool
    """It is merged, and those runs have yet to end."""
    revision: int
    due_at: float | None
    """When to publish. None while the forge shows all that there is to say."""
    busy_until: float
    """A server is publishing it, or has failed to."""
    failures: int
    trouble: str | None
    """Why the forge last refused what we published."""
    comment_id: int | None
    comment_digest: str | None
    status_digest: str | None

    @property
    def title(self) -> str:
        return f"pull request {self.number}"


@dataclass(frozen=True)
class Order:
    table: ClassVar[sa.Table] = pull_commands

    id: int
    pull_id: int
    comment_id: int
    login: str
    from_writer: bool
    reply: str | None
    """Until it has been posted."""


def storable(text: str, limit: int) -> str:
    """For text that quotes a comment or a repository. PostgreSQL takes no NUL, and UTF-8 no surrogate."""
    return text[:limit].replace("\0", "\ufffd").encode(errors="replace").decode()


def republish(tx: Tx, pull: PullRequest, *, within: float = 0) -> PullRequest:
    due = time.time() + within
    tx.news.add(PUBLISH_TOPIC)
    return tx.change(pull, revision=pull.revision + 1, due_at=min(pull.due_at or due, due))
