"""The rows of a receiver and of a message on its way there. The address and secret are in the blob store."""

from dataclasses import dataclass
from typing import ClassVar

import sqlalchemy as sa

from tillage.api.notifications import Kind, Topic
from tillage.server.db import blobs
from tillage.server.db.database import Tx
from tillage.server.db.tables import notifications, receivers
from tillage.server.notifications.sending import Endpoint
from tillage.server.projects.records import blob_prefix

NOTIFICATIONS_TOPIC = "notifications"


@dataclass(frozen=True)
class Receiver:
    table: ClassVar[sa.Table] = receivers

    id: int
    project_id: int
    kind: Kind
    label: str | None
    topics: tuple[Topic, ...]
    free_at: float
    """Until then a server is calling it, or it is being given a rest."""
    delivered_at: float | None
    error: str | None

    def blob(self, name: str) -> str:
        return f"{blob_prefix(self.project_id)}receiver/{self.id}/{name}"

    def endpoint(self, tx: Tx) -> Endpoint:
        return Endpoint(
            blobs.require(tx, self.blob("url")).read(tx).decode(), blobs.get_text(tx, self.blob("secret"))
        )


@dataclass(frozen=True)
class Notification:
    table: ClassVar[sa.Table] = notifications

    id: int
    receiver_id: int
    message_id: str
    body: str
    attempts: int
    due_at: float
    created_at: float
