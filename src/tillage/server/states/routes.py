"""The JSON API for a state's history."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from tillage.api.model import Id, Page, Paging
from tillage.api.states import Recovery, RescuedState, StateVersion
from tillage.server import bodies
from tillage.server.access.gate import Caller
from tillage.server.db.database import Database
from tillage.server.states.service import States


def routes(db: Database, states: States) -> APIRouter:
    router = APIRouter(prefix="/api/v1/stacks/{stack_id}", tags=["states"])

    @router.get("/versions")
    def list_versions(actor: Caller, stack_id: Id, paging: Annotated[Paging, Query()]) -> Page[StateVersion]:
        return states.versions(actor, stack_id, paging)

    @router.get("/versions/{version}")
    def pull_version(actor: Caller, stack_id: Id, version: Id) -> Response:
        return bodies.download(db, states.version(actor, stack_id, version), "application/json")

    @router.get("/rescued")
    def list_rescued(actor: Caller, stack_id: Id, paging: Annotated[Paging, Query()]) -> Page[RescuedState]:
        return states.rescued(actor, stack_id, paging)

    @router.get("/rescued/{rescued_id}")
    def pull_rescued(actor: Caller, stack_id: Id, rescued_id: Id) -> Response:
        return bodies.download(db, states.rescued_state(actor, stack_id, rescued_id), "application/json")

    @router.post("/rescued/{rescued_id}/recover")
    def recover(actor: Caller, stack_id: Id, rescued_id: Id, recovery: Recovery) -> StateVersion:
        return states.recover(actor, stack_id, rescued_id, force=recovery.force)

    return router
