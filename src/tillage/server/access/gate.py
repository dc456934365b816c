"""Authenticates every request before it is routed or its body is read, so no route can forget to."""

import base64
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tillage.server.access.actor import Actor
from tillage.server.access.service import Tokens
from tillage.server.errors import UnauthenticatedError

PUBLIC = frozenset({"/healthz"})


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] not in PUBLIC:
            try:
                scope["user"] = await run_in_threadpool(self._tokens.authenticate, _secret(scope))
            except UnauthenticatedError as error:
                app = JSONResponse({"detail": str(error)}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def _secret(scope: Scope) -> str:
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            pass
    raise UnauthenticatedError("send a token, as a bearer token or as the password of Basic authentication")


async def _caller(
    request: Request, _documented: Annotated[object, Depends(HTTPBearer(auto_error=False))]
) -> Actor:
    actor: Actor = request.user
    return actor


Caller = Annotated[Actor, Depends(_caller)]
