"""Tokens, and the roles they carry."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tillage.api.model import Name, Request, Response

Role = Literal["viewer", "planner", "applier", "admin", "runner"]


class NewToken(Request):
    name: Name
    role: Role
    project: Name | None = Field(description="Null grants the role in every project")
    stacks: Name | None = Field(default=None, description="A glob of stack names")


class Token(Response):
    id: int
    name: str
    role: Role
    project: str | None
    stacks: str | None
    created_at: datetime


class IssuedToken(Token):
    secret: str = Field(description="Shown this once", repr=False)
