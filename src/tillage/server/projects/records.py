"""A project's row. Locking it serialises all writes to the project's stacks, states and runs."""

from dataclasses import dataclass
from typing import ClassVar

import sqlalchemy as sa

from tillage.api.model import MAX_ID
from tillage.api.projects import Approval
from tillage.errors import UsageError
from tillage.server.access.actor import Actor
from tillage.server.db import blobs
from tillage.server.db.database import Tx
from tillage.server.db.tables import projects
from tillage.server.errors import NotFoundError
from tillage.server.projects.remote import Remote


@dataclass(frozen=True)
class Project:
    table: ClassVar[sa.Table] = projects

    id: int
    name: str
    repo: str | None
    branch: str | None
    interval: float
    approve: Approval
    commit: str | None
    subject: str
    polled_at: float | None
    next_poll_at: float

    @property
    def token_blob(self) -> str:
        return f"{blob_prefix(self.id)}forge-token"

    @property
    def error_blob(self) -> str:
        return f"{blob_prefix(self.id)}error"


def blob_prefix(project_id: int) -> str:
    return f"project/{project_id}/"


def find_project(tx: Tx, name_or_id: str) -> Project | None:
    if name_or_id.isascii() and name_or_id.isdigit() and len(name_or_id) <= len(str(MAX_ID)):
        return tx.find(Project, projects.c.id == min(int(name_or_id), MAX_ID))
    return tx.find(Project, projects.c.name == name_or_id) if name_or_id.isprintable() else None


def named_project(tx: Tx, actor: Actor, name_or_id: str) -> Project:
    """The project, if the caller may see it. Only those who see all projects learn that it is missing."""
    project = find_project(tx, name_or_id)
    actor.require("viewer", project.id if project else 0)
    if project is None:
        raise NotFoundError(f"there is no project {name_or_id!r}; see `tillage project list`")
    return project


def lock_project(tx: Tx, project_id: int) -> Project:
    query = projects.select().where(projects.c.id == project_id).with_for_update(key_share=True)
    row = tx.execute(query).mappings().first()
    if row is None:
        raise NotFoundError("the project has been deleted")
    return Project(**row)


def remote_of(tx: Tx, project: Project) -> Remote:
    if project.repo is None:
        raise UsageError(f"{project.name} has no repository; set one with `tillage project update --repo`")
    return Remote(project.repo, project.branch, blobs.get_text(tx, project.token_blob))
