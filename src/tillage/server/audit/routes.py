"""The JSON API for the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query

from tillage.api.access import AuditEntry, AuditFilter
from tillage.api.model import Page
from tillage.server.access.gate import Caller
from tillage.server.audit.service import Audit


def routes(audit: Audit) -> APIRouter:
    router = APIRouter(tags=["access"])

    @router.get("/api/v1/audit")
    def read_audit_log(actor: Caller, wanted: Annotated[AuditFilter, Query()]) -> Page[AuditEntry]:
        return audit.list(actor, wanted)

    return router
