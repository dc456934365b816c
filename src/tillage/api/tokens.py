"""Tokens. A service token carries a role of its own; a personal one acts with its user's grants."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tillage.api.access import GrantedRole
from tillage.api.model import Name, Request, Response

Role = GrantedRole | Literal["runner"]
YEAR_SECONDS = 365 * 86400


class NewToken(Request):
    name: Name
    role: Role | None = None
    project: Name | None = Field(description="Null grants the role in every project")
    stacks: Name | None = Field(default=None, description="A glob of stack names")
    user: Name | None = Field(default=None, description="In place of a role")
    lifetime: float | None = Field(
        default=YEAR_SECONDS, gt=0, le=100 * YEAR_SECONDS, description="Seconds; null never expires"
    )


class Token(Response):
    id: int
    name: str
    role: Role | None
    project: str | None
    stacks: str | None
    user: str | None
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(Token):
    secret: str = Field(description="Shown this once", repr=False)
