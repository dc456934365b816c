"""The versions of a state, and states that were kept aside."""

from datetime import datetime

from pydantic import Field

from tillage.api.model import Request, Response


class StateVersion(Response):
    version: int = Field(description="Counts writes; unlike the serial it never goes back")
    serial: int
    lineage: str
    size: int
    who: str
    run_id: int | None
    created_at: datetime


class RescuedState(Response):
    id: int
    serial: int | None = Field(description="Null if the file cannot be read as a state")
    size: int
    who: str
    run_id: int | None
    created_at: datetime
    recovered_as: int | None = Field(description="The version it became")


class Recovery(Request):
    force: bool = Field(default=False, description="Even if it does not follow from the current state")
