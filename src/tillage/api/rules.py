"""The rules that a server holds a project's plans to."""

from typing import Annotated, Literal

from pydantic import Field

from tillage.api.model import Name, Request, Response

RuleKind = Literal["protect", "providers", "policy"]
MAX_POLICY_BYTES = 4 << 20


class NewRule(Request):
    """It replaces the rule of the same name."""

    name: Name
    kind: RuleKind
    stacks: Name | None = Field(default=None, description="A glob of stack names; null for all")
    patterns: tuple[Name, ...] = Field(default=(), max_length=1000, description="To protect, or to allow")
    files: dict[Name, Annotated[str, Field(max_length=MAX_POLICY_BYTES)]] = Field(default={}, max_length=1000)
    blocking: bool = True


class Rule(Response):
    id: int
    name: str
    kind: RuleKind
    stacks: str | None
    patterns: tuple[str, ...] = Field(description="For a policy, the names of its files")
    blocking: bool
