"""The JSON API for a state's history and contents."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from tillage.api import states as api
from tillage.api.model import Id, Page, Paging
from tillage.server import bodies
from tillage.server.access.gate import Caller
from tillage.server.db.database import Database
from tillage.server.paths import Segment
from tillage.server.states.deletion import Deletion
from tillage.server.states.imports import Imports
from tillage.server.states.inspection import Inspection
from tillage.server.states.search import Search
from tillage.server.states.service import States
from tillage.server.states.versions import MAX_STATE_BYTES


def routes(db: Database) -> APIRouter:
    router, stack = APIRouter(prefix="/api/v1", tags=["states"]), "/stacks/{stack_id}"
    states, deletion, imports, search = States(db), Deletion(db), Imports(db), Search(db)

    @router.get(f"{stack}/versions")
    def list_versions(
        actor: Caller, stack_id: Id, wanted: Annotated[api.VersionFilter, Query()]
    ) -> Page[api.StateVersion]:
        return states.versions(actor, stack_id, wanted)

    @router.get(f"{stack}/versions/{{version}}")
    def pull_version(actor: Caller, stack_id: Id, version: Id) -> Response:
        return bodies.download(db, states.version(actor, stack_id, version), "application/json")

    @router.delete(f"{stack}/versions/{{version}}", status_code=204)
    def delete_version(actor: Caller, stack_id: Id, version: Id) -> None:
        deletion.set_deleted(actor, stack_id, version, deleted=True)

    @router.post(f"{stack}/versions/{{version}}/undelete", status_code=204)
    def undelete_version(actor: Caller, stack_id: Id, version: Id) -> None:
        deletion.set_deleted(actor, stack_id, version, deleted=False)

    @router.post(f"{stack}/versions/{{version}}/rollback")
    def roll_back(actor: Caller, stack_id: Id, version: Id) -> api.StateVersion:
        return states.roll_back(actor, stack_id, version)

    @router.get(f"{stack}/diff")
    def compare_versions(
        actor: Caller, stack_id: Id, wanted: Annotated[api.Comparison, Query()]
    ) -> api.StateDiff:
        return states.compare(actor, stack_id, wanted)

    @router.get(f"{stack}/outputs")
    def read_outputs(
        actor: Caller, stack_id: Id, wanted: Annotated[api.OutputFilter, Query()]
    ) -> Page[api.Output]:
        return Page(items=states.outputs(actor, stack_id, sensitive=wanted.sensitive), next=None)

    @router.get(f"{stack}/resources")
    def list_resources(actor: Caller, stack_id: Id) -> Page[api.Address]:
        return Page(items=Inspection(db).addresses(actor, stack_id), next=None)

    @router.get(f"{stack}/resource")
    def show_resource(actor: Caller, stack_id: Id, address: str) -> api.Instance:
        return Inspection(db).show(actor, stack_id, address)

    @router.post(f"{stack}/undelete", status_code=204)
    def undelete_state(actor: Caller, stack_id: Id) -> None:
        deletion.undelete(actor, stack_id)

    @router.post(f"{stack}/purge", status_code=204)
    def purge_state(actor: Caller, stack_id: Id) -> None:
        deletion.purge(actor, stack_id)

    @router.get(f"{stack}/rescued")
    def list_rescued(
        actor: Caller, stack_id: Id, paging: Annotated[Paging, Query()]
    ) -> Page[api.RescuedState]:
        return states.rescued(actor, stack_id, paging)

    @router.get(f"{stack}/rescued/{{rescued_id}}")
    def pull_rescued(actor: Caller, stack_id: Id, rescued_id: Id) -> Response:
        return bodies.download(db, states.rescued_state(actor, stack_id, rescued_id), "application/json")

    @router.post(f"{stack}/rescued/{{rescued_id}}/recover")
    def recover(actor: Caller, stack_id: Id, rescued_id: Id, recovery: api.Recovery) -> api.StateVersion:
        return states.recover(actor, stack_id, rescued_id, force=recovery.force)

    @router.post("/projects/{project}/imports", max_body_size=MAX_STATE_BYTES)
    async def import_state(
        actor: Caller, project: Segment, wanted: Annotated[api.Import, Query()], request: Request
    ) -> api.Imported:
        """The body is the state. An empty one, with `last=false`, says only that a state is to come."""
        await run_in_threadpool(imports.permit, actor, project, wanted.stack)
        return await run_in_threadpool(imports.add, actor, project, wanted, await bodies.whole(request))

    @router.get("/resources")
    def find_resources(actor: Caller, wanted: Annotated[api.ResourceFilter, Query()]) -> Page[api.Resource]:
        return search.find(actor, wanted)

    return router
