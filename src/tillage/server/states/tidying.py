"""Keeps history small, in the background: deltas, retention, and the end of the time to undo."""

import threading

import sqlalchemy as sa

from tillage.server.audit.trail import note
from tillage.server.db import blobs
from tillage.server.db.database import Database, Tx
from tillage.server.db.tables import projects, rescued_states, stacks, state_versions
from tillage.server.projects.records import Project, lock_project
from tillage.server.stacks.records import Stack
from tillage.server.states import deltas, versions
from tillage.server.states.versions import Version

# Every so many versions one stays whole, which bounds the deltas that a read has to undo.
WHOLE_EVERY = 50
_SETTLED_SECONDS = 5
_AT_ONCE = 200
_KEPT = state_versions.c.deleted_at.is_(None)


def compact(db: Database, now: float, stop: threading.Event) -> bool:
    """Turn some replaced versions into deltas. True while more may remain."""
    following = (state_versions.c.stack_id == stacks.c.id, state_versions.c.version == stacks.c.state_version)
    # A state that is being written is left in peace, unless it never is at peace.
    settled = sa.exists().where(*following, state_versions.c.created_at < now - _SETTLED_SECONDS)
    behind = stacks.c.state_version - stacks.c.compacted_version
    with db.read() as tx:
        due = tx.all(Stack, behind > 1, settled | (behind > 20 * WHOLE_EVERY))
    for stack in due:
        for number in range(stack.compacted_version + 1, stack.state_version)[:_AT_ONCE]:
            if stop.is_set():
                return False
            _compact(db, stack, number)
    return bool(due)


def apply_retention(db: Database, now: float) -> None:
    """Versions that a project no longer wants are deleted like any other, with time to undo."""
    with db.read() as tx:
        limited = tx.all(Project, (projects.c.keep_versions > 0) | (projects.c.keep_days > 0))
    for project in limited:
        surplus = (
            sa.select(state_versions.c.id)
            .join(stacks)
            .where(
                stacks.c.project_id == project.id,
                _KEPT,
                state_versions.c.version <= stacks.c.state_version - max(project.keep_versions, 1),
                state_versions.c.created_at <= now - project.keep_days * 86400,
            )
        )
        with db.write() as tx:
            latest = lock_project(tx, project.id)
            if (latest.keep_versions, latest.keep_days) != (project.keep_versions, project.keep_days):
                continue
            if count := tx.execute(
                state_versions.update().where(state_versions.c.id.in_(surplus)), {"deleted_at": now}
            ).rowcount:
                note(tx, "retention", "state.delete-version", project.id, detail=f"{count} versions")


def erase_deleted(db: Database, before: float) -> None:
    """Erase what was deleted before this time."""
    with db.read() as tx:
        has_versions = sa.exists().where(state_versions.c.stack_id == stacks.c.id)
        states = tx.all(Stack, stacks.c.state_deleted_at < before, has_versions)
        old = sorted(tx.all(Version, state_versions.c.deleted_at < before), key=lambda each: each.version)
    for stack in states:
        with db.write() as tx:
            lock_project(tx, stack.project_id)
            if tx.exists(stacks.c.id == stack.id, stacks.c.state_deleted_at < before):
                erase_state(tx, stack)
                note(tx, "tillage", "state.erase", stack.project_id, stack.name, "the time to undo is over")
    for version in old:
        _erase_version(db, version)


def erase_state(tx: Tx, stack: Stack) -> None:
    for table, kinds in (
        (state_versions, ("state/", "delta/", "inventory")),
        (rescued_states, ("rescued/",)),
    ):
        tx.execute(table.delete().where(table.c.stack_id == stack.id))
        for kind in kinds:
            blobs.delete_below(tx, stack.blob(kind))
    tx.change(stack, compacted_version=stack.state_version, indexed_version=0)


def _compact(db: Database, stack: Stack, number: int) -> None:
    upload = None
    with db.read() as tx:
        pair = version, base = versions.find(tx, stack, number), versions.find(tx, stack, number + 1)
        wanted = number % WHOLE_EVERY and version and base and not version.is_delta
        contents = [versions.content(tx, stack, each) for each in pair if each and wanted]
    # An encrypted state shares nothing with the next.
    if contents and (delta := deltas.encode(*contents)) and len(delta) < len(contents[0]) / 4:
        (upload := blobs.Upload()).write(db, delta)
    # All or nothing is all that matters here: if this is lost, the whole version is still there.
    with db.write(durable=False) as tx:
        lock_project(tx, stack.project_id)
        unchanged = pair == (versions.find(tx, stack, number), versions.find(tx, stack, number + 1))
        next_in_line = (stacks.c.id == stack.id, stacks.c.compacted_version == number - 1)
        advance = stacks.update().where(*next_in_line).values(compacted_version=number)
        if unchanged and tx.execute(advance).rowcount and version and upload:
            _restate(tx, stack, version, upload, is_delta=True)


def _erase_version(db: Database, version: Version) -> None:
    with db.read() as tx:
        if (stack := tx.find(Stack, stacks.c.id == version.stack_id)) is None:
            return
        dependant = versions.find(tx, stack, version.version - 1)
        whole = versions.content(tx, stack, dependant) if dependant and dependant.is_delta else None
    (upload := blobs.Upload()).write(db, whole or b"")
    with db.write() as tx:
        lock_project(tx, stack.project_id)
        current = versions.find(tx, stack, version.version)
        if current is None or current.deleted_at != version.deleted_at:
            return  # brought back meanwhile, and perhaps deleted again with a new time to undo
        if versions.find(tx, stack, version.version - 1) == dependant:
            if dependant and whole:
                _restate(tx, stack, dependant, upload, is_delta=False)
            blobs.delete(tx, versions.version_blob(stack, current.version, is_delta=current.is_delta))
            tx.execute(state_versions.delete().where(state_versions.c.id == current.id))
            note(tx, "tillage", "state.erase", stack.project_id, stack.name, f"version {current.version}")


def _restate(tx: Tx, stack: Stack, version: Version, upload: blobs.Upload, *, is_delta: bool) -> None:
    upload.publish(tx, versions.version_blob(stack, version.version, is_delta=is_delta))
    blobs.delete(tx, versions.version_blob(stack, version.version, is_delta=not is_delta))
    tx.change(version, is_delta=is_delta)
