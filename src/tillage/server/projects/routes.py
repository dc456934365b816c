"""The JSON API for projects, each addressed by its name or its id."""

from typing import Annotated

import anyio
from fastapi import APIRouter, Query

from tillage.api.model import Page, Paging
from tillage.api.projects import NewProject, Project, ProjectChange
from tillage.server.access.gate import Caller
from tillage.server.paths import Segment
from tillage.server.projects.service import Projects


def routes(projects: Projects) -> APIRouter:
    router = APIRouter(prefix="/api/v1/projects", tags=["projects"])

    @router.post("", status_code=201)
    def create_project(actor: Caller, new: NewProject) -> Project:
        return projects.create(actor, new)

    @router.get("")
    def list_projects(actor: Caller, paging: Annotated[Paging, Query()]) -> Page[Project]:
        return projects.list(actor, paging)

    @router.get("/{project}")
    def get_project(actor: Caller, project: Segment) -> Project:
        return projects.get(actor, project)

    @router.patch("/{project}")
    def update_project(actor: Caller, project: Segment, change: ProjectChange) -> Project:
        return projects.update(actor, project, change)

    @router.delete("/{project}", status_code=204)
    def delete_project(actor: Caller, project: Segment) -> None:
        projects.delete(actor, project)

    @router.post("/{project}/poll")
    async def poll_project(actor: Caller, project: Segment) -> Project:
        """Answers once the branch has been read. A failure to read it is the project's `error`."""
        # A thread outside the shared pool, which slow repositories could otherwise fill.
        return await anyio.to_thread.run_sync(projects.poll, actor, project, limiter=anyio.CapacityLimiter(1))

    return router
