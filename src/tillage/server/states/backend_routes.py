"""The `http` backend on the wire, at GitLab's addresses and at one that names the stack by id.

Engines take 404, 204 and an empty 200 for "no state yet", and lose a write that is redirected.
So only a permitted read of a state that never existed is answered like that.

These routes take the bare request: declared parameters would cost a small state a third of its time.
"""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse

from tillage.api.model import MAX_ID
from tillage.api.stacks import Lock
from tillage.errors import UsageError
from tillage.server import bodies
from tillage.server.db.blobs import CHUNK_BYTES
from tillage.server.db.database import Database
from tillage.server.paths import segment
from tillage.server.states.backend import Address, Named, StateBackend
from tillage.server.states.deletion import Deletion
from tillage.server.states.locks import LockedError
from tillage.server.states.service import States
from tillage.server.states.versions import MAX_STATE_BYTES

DEFAULT_STATE = "default"
_GITLAB = "/api/v4/projects/{project}/terraform/state"
_ROUTE_ENDING = re.compile(r"(^|/)lock$|/outputs$|/versions/[^/]+$")
_JSON = "application/json"
_Text = Annotated[str, msgspec.Meta(max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class _LockBody(msgspec.Struct):
    id: _Text = msgspec.field(name="ID")
    operation: _Text = msgspec.field(name="Operation", default="")
    created: str = msgspec.field(name="Created", default="")


def state_path(stack_id: int | str) -> str:
    return f"/api/v1/stacks/{stack_id}/state"


def routes(db: Database) -> APIRouter:
    backend, states, deletion = StateBackend(db), States(db), Deletion(db)
    router = APIRouter(include_in_schema=False)

    async def read(request: Request) -> Response:
        state = await run_in_threadpool(backend.read, request.user, _address(request))
        return Response(status_code=204) if state is None else bodies.download(db, state, _JSON)

    async def write(request: Request) -> Response:
        actor, address, headers = request.user, _address(request), request.headers
        if not 0 < int(headers.get("content-length", 0)) <= CHUNK_BYTES or not actor.may_some("applier"):
            await run_in_threadpool(backend.permit_write, actor, address)
        state, lock_id = await bodies.whole(request), request.query_params.get("ID")
        await run_in_threadpool(backend.write, actor, address, state, lock_id, headers.get("content-md5"))
        return Response()

    async def lock(request: Request) -> Response:
        asked = _parse_lock(await request.body())
        held = await run_in_threadpool(
            backend.lock, request.user, _address(request), asked.id, asked.operation
        )
        return JSONResponse(_on_the_wire(held, ""))

    async def unlock(request: Request) -> Response:
        # `force-unlock`: Terraform sends no body, and OpenTofu sends the id with Go's zero time.
        body = await request.body()
        asked = _parse_lock(body) if body.strip() not in (b"", b"{}") else None
        lock_id = asked.id if asked else request.query_params.get("ID")
        force = asked is None or asked.created.startswith("0001-")
        await run_in_threadpool(backend.unlock, request.user, _address(request), lock_id, force=force)
        return Response()

    async def delete(request: Request) -> Response:
        # An engine whose unlock address is the state's own must not delete what it has just written.
        if b'"ID"' in await request.body():
            return await unlock(request)
        stack_id = await run_in_threadpool(backend.stack_id, request.user, _address(request), "applier")
        await run_in_threadpool(deletion.delete, request.user, stack_id)
        return JSONResponse({})

    def outputs(request: Request) -> Response:
        stack_id = backend.stack_id(request.user, _address(request), "outputs")
        return Response(states.outputs_as_state(request.user, stack_id), media_type=_JSON)

    def read_version(request: Request) -> Response:
        serial = _number(request, "serial", 2**63 - 1)
        stack_id = backend.stack_id(request.user, _address(request), "planner")
        version = states.with_serial(request.user, stack_id, serial)
        return bodies.download(db, states.version(request.user, stack_id, version), _JSON)

    def delete_version(request: Request) -> Response:
        serial = _number(request, "serial", 2**63 - 1)
        stack_id = backend.stack_id(request.user, _address(request), "applier")
        version = states.with_serial(request.user, stack_id, serial)
        deletion.set_deleted(request.user, stack_id, version, deleted=True)
        return Response(status_code=204)

    def add(path: str, handler: Callable[[Request], Response | Awaitable[Response]], *methods: str) -> None:
        limit = {"max_body_size": MAX_STATE_BYTES} if handler is write else {}
        router.add_api_route(path, handler, methods=list(methods), **limit)  # type: ignore[arg-type]

    # An address may end without a name, or with the empty one that an unset variable leaves. A name may
    # hold bare slashes: Go turns `%2F` back into one if the address also has a character like `中`.
    named, nameless = (_GITLAB + "/{name:path}", state_path("{stack_id}")), (_GITLAB,)
    for base in (*named, *nameless):
        add(f"{base}/lock", lock, "POST", "LOCK", "PUT")
        add(f"{base}/lock", unlock, "DELETE", "UNLOCK")
    for base in named:
        add(f"{base}/outputs", outputs, "GET")
        add(f"{base}/versions/{{serial}}", read_version, "GET")
        add(f"{base}/versions/{{serial}}", delete_version, "DELETE")
    for base in (*named, *nameless):
        add(base, read, "GET")
        add(base, write, "POST", "PUT", "PATCH")
        add(base, lock, "LOCK")
        add(base, unlock, "UNLOCK")
        add(base, delete, "DELETE")

    async def misaddressed(request: Request) -> Response:
        raise UsageError(
            "read or write a state at /api/v4/projects/PROJECT/terraform/state/NAME, "
            "with each slash in PROJECT written as %2F, and lock it at the same address with /lock"
        )

    # Slips that must not be answered 404: an unset variable, a server's URL with a slash or prefix too many.
    near = ("/api/v4/", "/api/v1/stacks//", state_path("{stack_id}"), "//", "/api/v1/api/")
    for start in (*near, _GITLAB.replace("v4", "v1"), _GITLAB.removeprefix("/api/v4")):
        add(start + "{rest:path}", misaddressed, "GET", "POST", "PUT", "PATCH", "DELETE", "LOCK", "UNLOCK")
    return router


def conflict(error: LockedError) -> Response:
    """The holder, as engines expect it. Without an `ID` they fail at once, whatever `-lock-timeout` says."""
    holder = error.holder or Lock(id="", who="Tillage", operation="", since=datetime.now(UTC))
    return JSONResponse({**_on_the_wire(holder, str(error)), "detail": str(error)}, 409)


def _on_the_wire(lock: Lock, info: str) -> dict[str, str]:
    return {
        "ID": lock.id,
        "Operation": lock.operation,
        "Who": lock.who,
        "Created": lock.since.isoformat(),
        "Info": info,
        "Version": "",
        "Path": "",
    }


def _address(request: Request) -> Address:
    parts = request.path_params
    if "stack_id" in parts:
        return _number(request, "stack_id", MAX_ID)
    name = parts.get("name") or DEFAULT_STATE
    if "" in name.split("/") or _ROUTE_ENDING.search(name):
        raise UsageError(
            f"{name} is not the address of a state; write each slash in its name as %2F, "
            f"and reach one named lock at {state_path('ID')}"
        )
    return Named(segment(parts["project"]), segment(name))


def _number(request: Request, name: str, highest: int) -> int:
    text = str(request.path_params[name])
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= highest):
        raise UsageError(f"{name} must be a number")
    return int(text)


def _parse_lock(body: bytes) -> _LockBody:
    try:
        lock = msgspec.json.decode(body, type=_LockBody)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"this is not a lock: {error}") from None
    if not lock.id:
        raise UsageError("a lock needs an ID")
    return lock
