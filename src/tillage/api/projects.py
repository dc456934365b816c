"""Projects: named groups of stacks, usually tied to one branch of a repository."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from tillage.api.model import Name, Request, Response

Approval = Literal["manual", "auto", "never"]
Forge = Literal["github", "gitlab", "gitea"]
_Interval = Annotated[float, Field(ge=0.1, le=31 * 86400, description="Seconds between polls")]
_DriftInterval = Annotated[
    float, Field(ge=0, le=366 * 86400, description="Seconds between a stack's checks for drift; 0 is off")
]
_Limit = Annotated[float, Field(ge=1, le=7 * 86400, description="Seconds after which a job is stopped")]
_Repo = Annotated[str, Field(min_length=1, max_length=2000)]
_ForgeToken = Annotated[
    str,
    Field(
        max_length=8000,
        pattern=r"^([!-~]+|-----BEGIN [ -~\r\n]+)$",
        description="Or a GitHub App's private key",
    ),
]
_Keep = Annotated[
    int, Field(ge=0, le=10**6, description="A version stays if either limit keeps it; 0 is unset")
]
# The ids that we give out start above this, so that none can be taken for a GitLab project's.
MAX_GIVEN_ID = 10**9


class _ForgeSettings(Request):
    forge: Forge | Literal["none"] | None = Field(default=None, description="Where to plan pull requests")
    forge_url: _Repo | None = Field(default=None, description="Its address, if the repository's does not say")
    forge_app: Name | None = Field(default=None, description="The id of a GitHub App")
    forge_token: _ForgeToken | None = Field(default=None, repr=False)
    apply_before_merge: bool | None = None


class NewProject(_ForgeSettings):
    name: Name
    id: int | None = Field(default=None, ge=1, le=MAX_GIVEN_ID, description="The id it had in GitLab")
    repo: _Repo | None = None
    branch: Name | None = Field(default=None, description="Null follows the repository's default branch")
    interval: _Interval = 30
    approve: Approval = "manual"
    separate_approver: bool = Field(default=False, description="Only a user who is not an author may approve")
    plan_seconds: _Limit | None = None
    apply_seconds: _Limit | None = None
    keep_versions: _Keep = 0
    keep_days: _Keep = 0
    drift_interval: _DriftInterval | None = None


class ProjectChange(_ForgeSettings):
    """Null leaves a setting as it is."""

    repo: _Repo | None = None
    branch: Name | None = Field(default=None, description="`HEAD` follows the repository's default branch")
    interval: _Interval | None = None
    approve: Approval | None = None
    separate_approver: bool | None = None
    plan_seconds: _Limit | None = None
    apply_seconds: _Limit | None = None
    keep_versions: _Keep | None = None
    keep_days: _Keep | None = None
    drift_interval: _DriftInterval | None = None


class Project(Response):
    id: int
    name: str
    repo: str | None
    branch: str | None
    interval: float
    approve: Approval
    separate_approver: bool
    plan_seconds: float
    apply_seconds: float
    keep_versions: int
    keep_days: int
    drift_interval: float
    forge: Forge | None
    forge_url: str | None
    forge_app: str | None
    apply_before_merge: bool
    commit: str | None = Field(description="The newest commit that was read without error")
    polled_at: datetime | None
    error: str | None = Field(description="Why the last poll failed")
    forge_error: str | None = Field(description="Why it could not read the pull requests")


class Checked(Response):
    problems: tuple[str, ...]


class Webhook(Response):
    url: str
    secret: str
