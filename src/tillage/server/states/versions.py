"""Stores a state: as the next version, or aside, as rescued. Neither is ever overwritten."""

import contextlib
import hashlib
import time
from dataclasses import dataclass

import sqlalchemy as sa

from tillage.server.db.blobs import Upload
from tillage.server.db.database import Database, Tx
from tillage.server.db.tables import rescued_states, state_versions
from tillage.server.errors import NotAStateError
from tillage.server.stacks.records import Stack, add_hold
from tillage.server.states.document import Summary, summarise

MAX_STATE_BYTES = 256 << 20


@dataclass(frozen=True)
class Staged:
    """A state whose bulk is in the blob store, not yet published."""

    upload: Upload
    digest: str
    who: str
    run_id: int | None

    def row(self, stack: Stack) -> dict[str, object]:
        return {
            "stack_id": stack.id,
            "digest": self.digest,
            "size": self.upload.size,
            "who": self.who,
            "run_id": self.run_id,
            "created_at": time.time(),
        }


def stage(db: Database, state: bytes | bytearray, who: str, run_id: int | None) -> Staged:
    upload = Upload()
    upload.write(db, state)
    return Staged(upload, hashlib.sha256(state).hexdigest(), who, run_id)


def version_blob(stack: Stack, version: int) -> str:
    return stack.blob(f"state/{version}")


def rescued_blob(stack: Stack, rescued_id: int) -> str:
    return stack.blob(f"rescued/{rescued_id}")


def current(stack: Stack) -> sa.ColumnElement[bool]:
    return (state_versions.c.stack_id == stack.id) & (state_versions.c.version == stack.state_version)


def append(tx: Tx, stack: Stack, staged: Staged, summary: Summary) -> Stack:
    """The same bytes again are a retry, and make no version."""
    if tx.exists(current(stack), state_versions.c.digest == staged.digest):
        return stack
    version = stack.state_version + 1
    row = {**staged.row(stack), "version": version, "serial": summary.serial, "lineage": summary.lineage}
    tx.execute(state_versions.insert(), row)
    staged.upload.publish(tx, version_blob(stack, version))
    return tx.change(stack, state_version=version, state_empty=summary.empty)


def serial_if_readable(state: bytes | bytearray) -> int | None:
    """A damaged state is rescued too: a person may still find resource ids in it."""
    with contextlib.suppress(NotAStateError):
        return summarise(state).serial
    return None


def rescue(tx: Tx, stack: Stack, staged: Staged, serial: int | None) -> None:
    if tx.exists(rescued_states.c.stack_id == stack.id, rescued_states.c.digest == staged.digest):
        return
    row = {**staged.row(stack), "after_version": stack.state_version, "serial": serial}
    rescued_id = tx.execute(rescued_states.insert().returning(rescued_states.c.id), row).scalar_one()
    staged.upload.publish(tx, rescued_blob(stack, rescued_id))
    add_hold(tx, stack, f"{staged.who} could not save its state, which is kept as rescued state {rescued_id}")
