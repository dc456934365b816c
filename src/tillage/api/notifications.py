"""Where a project's notifications go."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tillage.api.model import Name, Request, Response

Kind = Literal["webhook", "slack"]
Topic = Literal["waiting", "failed", "drifted"]
TOPICS: tuple[Topic, ...] = ("waiting", "failed", "drifted")


class NewReceiver(Request):
    kind: Kind
    url: str = Field(max_length=2000, repr=False)
    secret: str | None = Field(default=None, max_length=200, repr=False, description="`whsec_` and base64")
    label: Name | None = None
    topics: tuple[Topic, ...] = Field(default=TOPICS, min_length=1)


class Receiver(Response):
    id: int
    kind: Kind
    label: str | None
    topics: tuple[Topic, ...]
    pending: int
    delivered_at: datetime | None
    error: str | None = Field(description="Why the last attempt failed")
