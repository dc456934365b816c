"""The JSON API for a project's receivers of notifications."""

from typing import Annotated

import anyio
from fastapi import APIRouter, Query

from tillage.api.model import Id, Page, Paging
from tillage.api.notifications import NewReceiver, Receiver
from tillage.server.access.gate import Caller
from tillage.server.notifications.service import Receivers
from tillage.server.paths import Segment


def routes(receivers: Receivers) -> APIRouter:
    router = APIRouter(prefix="/api/v1/projects/{project}/receivers", tags=["notifications"])

    @router.post("", status_code=201)
    def add_receiver(actor: Caller, project: Segment, new: NewReceiver) -> Receiver:
        return receivers.add(actor, project, new)

    @router.get("")
    def list_receivers(actor: Caller, project: Segment, paging: Annotated[Paging, Query()]) -> Page[Receiver]:
        return receivers.list(actor, project, paging)

    @router.delete("/{receiver_id}", status_code=204)
    def remove_receiver(actor: Caller, project: Segment, receiver_id: Id) -> None:
        receivers.remove(actor, project, receiver_id)

    @router.post("/{receiver_id}/test")
    async def test_receiver(actor: Caller, project: Segment, receiver_id: Id) -> Receiver:
        # A thread outside the shared pool, which a dead receiver could otherwise fill.
        own = anyio.CapacityLimiter(1)
        return await anyio.to_thread.run_sync(receivers.test, actor, project, receiver_id, limiter=own)

    return router
