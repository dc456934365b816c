"""The `http` backend on the wire, at GitLab's address and at one that names the stack by id.

Engines take 404, 204 and an empty 200 for "no state yet", and lose a write that is redirected.
So only a permitted read of a state that never existed is answered like that.
"""

import base64
import hashlib
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tillage.api.model import Id
from tillage.errors import UsageError
from tillage.server import bodies
from tillage.server.access.gate import Caller
from tillage.server.db.database import Database
from tillage.server.states.backend import Address, Named, StateBackend
from tillage.server.states.locks import LockedError
from tillage.server.states.versions import MAX_STATE_BYTES

_GITLAB = "/api/v4/"
_Text = Annotated[str, msgspec.Meta(max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class _LockBody(msgspec.Struct):
    id: _Text = msgspec.field(name="ID")
    operation: _Text = msgspec.field(name="Operation", default="")
    created: str = msgspec.field(name="Created", default="")


class UndecodedPaths:
    """A state's name may hold `%2F`, which must not become a separator before routing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(_GITLAB):
            scope["path"] = scope["raw_path"].decode("latin-1")
        await self._app(scope, receive, send)


def state_path(stack_id: int | str) -> str:
    return f"/api/v1/stacks/{stack_id}/state"


def routes(db: Database, backend: StateBackend) -> APIRouter:
    router = APIRouter(tags=["state backend"])

    async def by_name(project: str, name: str) -> Address:
        try:
            return Named(unquote(project, errors="strict"), unquote(name, errors="strict"))
        except UnicodeDecodeError:
            raise UsageError("the address is not UTF-8") from None

    async def by_id(stack_id: Id) -> Address:
        return stack_id

    _add(router, _GITLAB + "projects/{project}/terraform/state/{name}", by_name, db, backend)
    _add(router, state_path("{stack_id}"), by_id, db, backend)

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "LOCK", "UNLOCK"]

    @router.api_route(_GITLAB + "{rest:path}", methods=methods, include_in_schema=False)
    async def misaddressed(actor: Caller) -> None:
        raise UsageError(
            "read or write a state at /api/v4/projects/PROJECT/terraform/state/NAME, "
            "with each slash in NAME written as %2F, and lock it at the same address with /lock"
        )

    return router


def _add(
    router: APIRouter,
    path: str,
    locate: Callable[..., Awaitable[Address]],
    db: Database,
    backend: StateBackend,
) -> None:
    located = Depends(locate)

    @router.get(path)
    def read_state(actor: Caller, address: Annotated[Address, located]) -> Response:
        state = backend.read(actor, address)
        return Response(status_code=204) if state is None else bodies.download(db, state, "application/json")

    @router.post(path, max_body_size=MAX_STATE_BYTES)
    async def write_state(
        actor: Caller,
        address: Annotated[Address, located],
        request: Request,
        lock_id: Annotated[str | None, Query(alias="ID")] = None,
        content_md5: Annotated[str | None, Header()] = None,
    ) -> Response:
        run_id = await run_in_threadpool(backend.permit_write, actor, address)
        state = await bodies.whole(request)
        if content_md5 is not None:
            await run_in_threadpool(_verify, state, content_md5)
        await run_in_threadpool(backend.write, actor, address, state, lock_id or None, run_id)
        return Response()

    @router.post(f"{path}/lock")
    @router.api_route(f"{path}/lock", methods=["LOCK"], include_in_schema=False)
    async def lock_state(actor: Caller, address: Annotated[Address, located], request: Request) -> Response:
        lock = _parse_lock(await request.body())
        await run_in_threadpool(backend.lock, actor, address, lock.id, lock.operation)
        return Response()

    @router.delete(f"{path}/lock")
    @router.api_route(f"{path}/lock", methods=["UNLOCK"], include_in_schema=False)
    async def unlock_state(actor: Caller, address: Annotated[Address, located], request: Request) -> Response:
        # `force-unlock`: Terraform sends no body, and OpenTofu sends the id with Go's zero time.
        body = await request.body()
        lock = _parse_lock(body) if body else None
        force = lock is None or lock.created.startswith("0001-")
        await run_in_threadpool(backend.unlock, actor, address, lock.id if lock else None, force=force)
        return Response()


def conflict(error: LockedError) -> Response:
    """The holder, as engines expect it. Without an `ID` they fail at once, whatever `-lock-timeout` says."""
    holder = error.holder
    lock = {
        "ID": holder.id if holder else "",
        "Operation": holder.operation if holder else "",
        "Who": holder.who if holder else "Tillage",
        "Created": (holder.since if holder else datetime.now(UTC)).isoformat(),
        "Info": str(error),
        "Version": "",
        "Path": "",
    }
    return JSONResponse({**lock, "detail": str(error)}, 409)


def _parse_lock(body: bytes) -> _LockBody:
    try:
        lock = msgspec.json.decode(body, type=_LockBody)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"this is not a lock: {error}") from None
    if not lock.id:
        raise UsageError("a lock needs an ID")
    return lock


def _verify(state: bytearray, checksum: str) -> None:
    if base64.b64encode(hashlib.md5(state, usedforsecurity=False).digest()).decode() != checksum:
        raise UsageError("the state does not match its Content-MD5")
