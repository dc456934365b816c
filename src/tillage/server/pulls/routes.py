"""The routes of a project's connection to its forge."""

import anyio
from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from tillage.api.projects import Checked, Webhook
from tillage.server.access.gate import Caller
from tillage.server.paths import Segment
from tillage.server.pulls.service import HOOKS, Connections

_MAX_DELIVERY_BYTES = 25 << 20  # GitHub sends nothing larger


def routes(connections: Connections) -> APIRouter:
    router = APIRouter(tags=["projects"])

    @router.post("/api/v1/projects/{project}/check")
    async def check_project(actor: Caller, project: Segment) -> Checked:
        """Polls the project, and asks its forge what the token may do."""
        return await anyio.to_thread.run_sync(
            connections.check, actor, project, limiter=anyio.CapacityLimiter(1)
        )

    @router.post("/api/v1/projects/{project}/webhook")
    def new_webhook(actor: Caller, project: Segment) -> Webhook:
        """Makes a secret, in place of any before."""
        return connections.new_webhook(actor, project)

    @router.post(f"{HOOKS}/{{project}}", status_code=204, max_body_size=_MAX_DELIVERY_BYTES)
    async def hear_webhook(project: Segment, request: Request) -> None:
        expected = await run_in_threadpool(connections.expected, project)
        await run_in_threadpool(connections.hear, expected, request.headers, await request.body())

    return router
