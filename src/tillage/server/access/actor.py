"""The caller of a service. Services ask it for permission before they act."""

import hashlib
import secrets
from dataclasses import dataclass

from tillage.api.tokens import Role
from tillage.hcl.globs import matches
from tillage.server.errors import ForbiddenError

_RANK: dict[Role | None, int] = {"viewer": 1, "planner": 2, "applier": 3, "admin": 4}


@dataclass(frozen=True)
class Actor:
    name: str
    role: Role | None
    project_id: int | None = None
    stacks: str | None = None
    token_id: int | None = None
    lease_id: int | None = None
    """Set for a job's state token, which has no role."""

    def may(self, role: Role, project_id: int | None, stack: str | None = None) -> bool:
        """No project means the whole server, and no stack the whole project."""
        if _RANK.get(self.role, 0) < _RANK[role] or self.project_id not in (None, project_id):
            return False
        if self.stacks is None:
            return True
        return role == "viewer" if stack is None else matches(self.stacks, stack)

    def require(self, role: Role, project_id: int | None, stack: str | None = None) -> None:
        if not self.may(role, project_id, stack):
            where = "all projects" if project_id is None else "this stack" if stack else "this project"
            raise ForbiddenError(f"{self.name} lacks the {role} role for {where}")

    def require_runner(self) -> None:
        if self.role != "runner":
            raise ForbiddenError("jobs need a runner's token: tillage token create NAME --role runner")


def new_secret() -> str:
    return "tlg_" + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """Our secrets are random and long, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
