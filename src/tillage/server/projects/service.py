"""What people do with projects."""

import re

import sqlalchemy as sa

from tillage.api import projects as api
from tillage.api.model import Page, Paging
from tillage.errors import RefusedError, UsageError
from tillage.server.access.actor import Actor
from tillage.server.db import blobs
from tillage.server.db.database import Database, Tx
from tillage.server.db.paging import page
from tillage.server.db.tables import projects, rescued_states, runs, stacks
from tillage.server.projects.poller import POLL_TOPIC, Poller
from tillage.server.projects.records import Project, blob_prefix, lock_project, named_project
from tillage.server.projects.remote import check_branch, check_url
from tillage.server.runs import queue
from tillage.server.stacks.records import Stack

_NAME = re.compile(r"(?!\d+$)\w[\w.-]*")


class Projects:
    def __init__(self, db: Database, poller: Poller) -> None:
        self._db = db
        self._poller = poller

    def create(self, actor: Actor, new: api.NewProject) -> api.Project:
        actor.require("admin", None)
        if not _NAME.fullmatch(new.name):
            raise UsageError("a project's name has letters, digits, `_`, `.` and `-`, and is not a number")
        with self._db.write(alone=True) as tx:
            if tx.exists(projects.c.name == new.name):
                raise UsageError(f"there is a project {new.name} already; see `tillage project update`")
            project = tx.add(Project, name=new.name, interval=new.interval, approve=new.approve)
            return _view(tx, _connect(tx, actor, project, new))

    def update(self, actor: Actor, name: str, change: api.ProjectChange) -> api.Project:
        with self._db.write() as tx:
            project = lock_project(tx, named_project(tx, actor, name).id)
            actor.require("admin", project.id)
            project = tx.change(
                project,
                interval=change.interval or project.interval,
                approve=change.approve or project.approve,
            )
            return _view(tx, _connect(tx, actor, project, change))

    def list(self, actor: Actor, paging: Paging) -> Page[api.Project]:
        actor.require("viewer", actor.project_id)
        query = projects.select()
        if actor.project_id is not None:
            query = query.where(projects.c.id == actor.project_id)
        with self._db.read() as tx:
            return page(tx, query, projects.c.id, paging, lambda row: _view(tx, Project(**row)))

    def get(self, actor: Actor, name: str) -> api.Project:
        with self._db.read() as tx:
            return _view(tx, named_project(tx, actor, name))

    def poll(self, actor: Actor, name: str) -> api.Project:
        project = self.get(actor, name)
        actor.require("planner", project.id)
        self._poller.poll(project.id)
        return self.get(actor, name)

    def delete(self, actor: Actor, name: str) -> None:
        with self._db.write() as tx:
            project = lock_project(tx, named_project(tx, actor, name).id)
            actor.require("admin", project.id)
            in_use = sa.or_(
                stacks.c.state_version > 0,
                stacks.c.lock.is_not(None),
                stacks.c.hold.is_not(None),
                sa.exists().where(rescued_states.c.stack_id == stacks.c.id),
                sa.exists().where(runs.c.stack_id == stacks.c.id, runs.c.status == "applying"),
            )
            if stack := tx.find(Stack, stacks.c.project_id == project.id, in_use):
                raise RefusedError(
                    f"{project.name}: {stack.name} has state here, or soon may, so the project is kept; "
                    "to stop its applies, use `tillage project update --approve never`"
                )
            blobs.delete_below(tx, blob_prefix(project.id))
            tx.execute(projects.delete().where(projects.c.id == project.id))


def _connect(tx: Tx, actor: Actor, project: Project, wanted: api.NewProject | api.ProjectChange) -> Project:
    repo = wanted.repo or project.repo
    branch = None if wanted.branch == "HEAD" else wanted.branch or project.branch
    if wanted.repo is not None:
        # The server reads it with its own files and ssh keys, which no single project may point elsewhere.
        actor.require("admin", None)
        check_url(wanted.repo)
    if branch is not None:
        check_branch(branch)
        if repo is None:
            raise UsageError("a branch needs a repository")
    if wanted.forge_token is not None or (repo != project.repo and project.repo is not None):
        # A token given for one repository is never sent to the next.
        blobs.put_text(tx, project.token_blob, wanted.forge_token)
    if (repo, branch) != (project.repo, project.branch):
        for stack in tx.all(Stack, stacks.c.project_id == project.id):
            queue.supersede(tx, stack, f"{actor.name} changed the project's repository or branch")
        project = tx.change(project, repo=repo, branch=branch, commit=None)
    tx.news.add(POLL_TOPIC)
    return tx.change(project, next_poll_at=0)


def _view(tx: Tx, project: Project) -> api.Project:
    return api.Project.model_validate({**vars(project), "error": blobs.get_text(tx, project.error_blob)})
