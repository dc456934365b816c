"""Answers 507 for a full disk and 503 for an absent database, whether in a route or at the gate."""

import structlog
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tillage.server.db import faults

_FULL = "the disk of the server or of its database is full; make room and try again"
_UNAVAILABLE = "the server cannot use its database just now; its log has the cause. Try again"
_log = structlog.get_logger()


class Outages:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def watched(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception as error:
            full = faults.is_full(error)
            if answered or not (full or faults.is_unavailable(error)):
                raise
            _log.error("cannot serve a request", path=scope["path"], cause=str(faults.cause(error)))
            status, detail = (507, _FULL) if full else (503, _UNAVAILABLE)
            await JSONResponse({"detail": detail}, status)(scope, receive, send)
