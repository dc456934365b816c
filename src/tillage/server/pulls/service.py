"""A project's connection to its forge: checking it, and hearing its webhooks."""

import base64
import secrets
from collections.abc import Mapping

from tillage.api import projects as api
from tillage.errors import TillageError, UsageError
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db import blobs
from tillage.server.db.database import Database
from tillage.server.db.tables import projects, pulls
from tillage.server.errors import UnauthenticatedError
from tillage.server.forges.clients import Forges
from tillage.server.forges.forge import Kind
from tillage.server.forges.webhooks import is_genuine
from tillage.server.projects.poller import POLL_TOPIC, Poller
from tillage.server.projects.records import Project, administered, find_project_id, forge_of
from tillage.server.pulls.records import PullRequest

HOOKS = "/hooks"
_NOT_GENUINE = "the delivery is not signed with the project's secret; see `tillage project webhook`"
_TROUBLES_SHOWN = 5


class Connections:
    def __init__(self, db: Database, poller: Poller, forges: Forges) -> None:
        self._db = db
        self._poller = poller
        self._forges = forges

    def check(self, actor: Actor, name: str) -> api.Checked:
        with self._db.read() as tx:
            project = administered(tx, actor, name, lock=False)
        self._poller.poll(project.id)
        with self._db.read() as tx:
            project = tx.get(Project, project.id)
            settings = forge_of(tx, project)
            problems = [blobs.get_text(tx, blob) for blob in (project.error_blob, project.forge_error_blob)]
            troubled = (pulls.c.project_id == project.id, pulls.c.trouble.is_not(None))
            for pull in tx.all(
                PullRequest, *troubled, (pulls.c.state == "open") | pulls.c.due_at.is_not(None)
            ):
                if len(problems) < 2 + _TROUBLES_SHOWN:
                    problems.append(f"cannot report on {pull.title}: {pull.trouble}")
        try:
            if settings is not None:
                problems += self._forges.of(settings).check()
        except TillageError as error:
            problems.append(str(error))
        return api.Checked(problems=tuple(dict.fromkeys(filter(None, problems))))

    def new_webhook(self, actor: Actor, name: str) -> api.Webhook:
        with self._db.write() as tx:
            project = administered(tx, actor, name)
            if project.forge is None:
                raise UsageError(
                    f"{project.name} has no forge; set one with `tillage project update --forge`"
                )
            # In this form GitLab also takes it as a signing token.
            secret = f"whsec_{base64.b64encode(secrets.token_bytes(33)).decode()}"
            blobs.put_text(tx, project.webhook_blob, secret)
            note(tx, actor, "project.webhook", project.id)
        return api.Webhook(url=f"{self._poller.server_urls[0]}{HOOKS}/{project.id}", secret=secret)

    def expected(self, name: str) -> tuple[int, Kind, str]:
        """Asked before a delivery's body is read."""
        with self._db.read() as tx:
            project = tx.find(Project, projects.c.id == (find_project_id(tx, name) or 0))
            if project and project.forge and (secret := blobs.get_text(tx, project.webhook_blob)):
                return project.id, project.forge, secret
        raise UnauthenticatedError(_NOT_GENUINE)

    def hear(self, expected: tuple[int, Kind, str], headers: Mapping[str, str], body: bytes) -> None:
        project_id, kind, secret = expected
        if not is_genuine(kind, secret, headers, body):
            raise UnauthenticatedError(_NOT_GENUINE)
        with self._db.write(durable=False) as tx:
            tx.execute(projects.update().where(projects.c.id == project_id), {"next_poll_at": 0})
            tx.news.add(POLL_TOPIC)
