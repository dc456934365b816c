"""The JSON API for a project's rules."""

from typing import Annotated

from fastapi import APIRouter, Query

from tillage.api.model import Id, Page, Paging
from tillage.api.rules import MAX_POLICY_BYTES, NewRule, Rule
from tillage.server.access.gate import Caller
from tillage.server.paths import Segment
from tillage.server.rules.service import ProjectRules


def routes(rules: ProjectRules) -> APIRouter:
    router = APIRouter(prefix="/api/v1/projects/{project}/rules", tags=["rules"])

    @router.post("", max_body_size=2 * MAX_POLICY_BYTES)
    def set_rule(actor: Caller, project: Segment, new: NewRule) -> Rule:
        return rules.set(actor, project, new)

    @router.get("")
    def list_rules(actor: Caller, project: Segment, paging: Annotated[Paging, Query()]) -> Page[Rule]:
        return rules.list(actor, project, paging)

    @router.delete("/{rule_id}", status_code=204)
    def remove_rule(actor: Caller, project: Segment, rule_id: Id) -> None:
        rules.remove(actor, project, rule_id)

    return router
