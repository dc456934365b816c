"""Changes a project's token and forge, so that no token reaches a place it was not given for."""

import time

from tillage.api import projects as api
from tillage.errors import UsageError
from tillage.server.access.actor import Actor
from tillage.server.db import blobs
from tillage.server.db.database import Tx
from tillage.server.projects.records import Project
from tillage.server.pulls import ending


def change(
    tx: Tx, actor: Actor, project: Project, wanted: api.NewProject | api.ProjectChange, repo: str | None
) -> Project:
    forge = None if wanted.forge == "none" else wanted.forge or project.forge
    if forge is not None and repo is None:
        raise UsageError("a forge needs a repository")
    if forge is None and (wanted.forge_url or wanted.forge_app or wanted.apply_before_merge):
        raise UsageError("name the kind of forge too, with --forge")
    same_place = (repo, forge) == (project.repo, project.forge)
    url = wanted.forge_url or (project.forge_url if same_place else None)
    if wanted.forge_url is not None:
        actor.require("admin", None)  # as for a repository, the server would make requests there
    is_key = (wanted.forge_token or "").startswith("-----BEGIN ")
    keeps_app = forge == "github" and (is_key or (wanted.forge_token is None and repo == project.repo))
    app = wanted.forge_app or (project.forge_app if keeps_app else None)
    if is_key and app is None:
        raise UsageError("a private key needs --forge github and its App's id, in --forge-app")
    moved = (repo != project.repo and project.repo is not None) or url not in (None, project.forge_url)
    if wanted.forge_token is not None or moved or (project.forge_app and not app):
        blobs.put_text(tx, project.token_blob, wanted.forge_token)
    if not same_place or url != project.forge_url:
        ending.forget_all(tx, project)
        for name in (project.forge_error_blob, project.webhook_blob):
            blobs.delete(tx, name)
        project = tx.change(project, heard_at=time.time())
    before_merge = project.apply_before_merge and forge is not None
    return tx.change(project, forge=forge, forge_url=url, forge_app=app, apply_before_merge=before_merge)
