"""Adds to the audit log, in the transaction that does the deed. Nothing changes or deletes an entry."""

import time

from tillage.server.access.actor import Actor
from tillage.server.db.database import Tx
from tillage.server.db.tables import audit

_INSERT = audit.insert()


def note(
    tx: Tx,
    who: Actor | str,
    action: str,
    project_id: int | None = None,
    stack: str | None = None,
    detail: str | None = None,
) -> None:
    """The log is not encrypted: `detail` may name things, and must not quote their contents."""
    actor = Actor(who) if isinstance(who, str) else who
    row = {
        "at": time.time(),
        "who": actor.name,
        "token_id": actor.token_id,
        "address": actor.address,
        "action": action,
        "project_id": project_id,
        "stack": stack,
        "detail": detail,
    }
    tx.execute(_INSERT, row)
