"""The route that sends a backup."""

from collections.abc import Generator

import anyio
from fastapi import APIRouter
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from tillage.server.access.gate import Caller
from tillage.server.backups.service import Backups

_STALL_SECONDS = 120


class _Snapshot(StreamingResponse):
    """Lets go of the snapshot when its reader leaves or stalls: while it is held, the database grows."""

    media_type = "application/octet-stream"

    def __init__(self, pieces: Generator[bytes], status_code: int = 200) -> None:
        super().__init__(pieces, status_code)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_time(message: Message) -> None:
            with anyio.fail_after(_STALL_SECONDS):
                await send(message)

        try:
            await super().__call__(scope, receive, in_time)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._pieces.close)


def routes(backups: Backups) -> APIRouter:
    router = APIRouter(tags=["server"])

    @router.get("/api/v1/backup", response_class=_Snapshot)
    def take_backup(actor: Caller) -> _Snapshot:
        return _Snapshot(backups.take(actor))

    return router
