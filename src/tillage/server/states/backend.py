"""The four operations of the `http` backend: read, lock, write and unlock. Each may be retried.

A job's token opens its own stack's state. A plan's may only read it. An apply's may lock it if it
is still the version that was planned, and may write for as long as it holds that lock, even after
its lease has run out.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from tillage.api.model import Name
from tillage.api.stacks import Lock
from tillage.api.tokens import Role
from tillage.errors import UsageError
from tillage.server.access.actor import Actor
from tillage.server.db import blobs
from tillage.server.db.database import Database, Tx
from tillage.server.db.tables import stacks
from tillage.server.errors import ForbiddenError, GoneError
from tillage.server.projects.records import find_project, lock_project
from tillage.server.runs.records import Lease
from tillage.server.stacks.records import Stack, moved_from, named_stack
from tillage.server.states import locks, versions
from tillage.server.states.document import summarise
from tillage.server.states.locks import LockedError

_NAME: TypeAdapter[str] = TypeAdapter(Name)
_OUTDATED = "the state has changed since this run was planned; plan again"


@dataclass(frozen=True)
class Named:
    project: str
    name: str


Address = Named | int
"""A state is found by its project and name, or by its stack's id."""


@dataclass(frozen=True)
class _Opened:
    project_id: int
    name: str
    stack: Stack | None
    lease: Lease | None

    @property
    def lease_id(self) -> int | None:
        return self.lease.id if self.lease else None

    def made(self, tx: Tx) -> Stack:
        """The stack; a state that is new makes one, with no code."""
        return self.stack or tx.add(Stack, project_id=self.project_id, name=self.name)

    def holds(self, lock_id: str | None) -> bool:
        if self.stack is None or self.stack.lock is None:
            return False
        # A refusal shows the lock's id, so knowing it does not make a caller the run that holds it.
        return self.stack.lock.id == lock_id and self.stack.lock_lease_id == self.lease_id


class StateBackend:
    def __init__(self, db: Database) -> None:
        self._db = db

    def read(self, actor: Actor, address: Address) -> blobs.Blob | None:
        """The current state, or None if there has never been one."""
        by_job = actor.lease_id is not None
        with self._db.write() if by_job else self._db.read() as tx:
            opened = _open(tx, actor, address, "planner", lock=by_job)
            stack, lease = opened.stack, opened.lease
            if stack is None:
                return None
            if lease is not None and stack.lock_lease_id != lease.id:
                _require_live(lease)
            if lease is not None and lease.phase == "plan" and not lease.state_read:
                tx.change(lease, state_version=stack.state_version, state_read=True)
            if stack.state_version == 0:
                return None
            return blobs.require(tx, versions.version_blob(stack, stack.state_version))

    def lock(self, actor: Actor, address: Address, lock_id: str, operation: str) -> None:
        with self._db.write() as tx:
            opened = _open(tx, actor, address, "applier", lock=True)
            if opened.holds(lock_id):
                return
            if opened.lease is not None:
                _require_live(opened.lease)
            stack = opened.made(tx)
            locks.require_free(stack)
            if not _outdated(tx, stack, opened.lease):
                lock = Lock(id=lock_id, who=actor.name, operation=operation, since=datetime.now(UTC))
                tx.change(stack, lock=lock, lock_lease_id=opened.lease_id)
                return
        raise LockedError(_OUTDATED, None)

    def unlock(self, actor: Actor, address: Address, lock_id: str | None, *, force: bool) -> None:
        with self._db.write() as tx:
            opened = _open(tx, actor, address, "applier", lock=True)
            stack = opened.stack
            if stack is None or stack.lock is None:
                return
            if force and opened.lease is None and lock_id in (None, stack.lock.id):
                locks.take_away(tx, stack, actor.name)
            elif opened.holds(lock_id):
                locks.release(tx, stack)
            else:
                locks.require_free(stack)

    def permit_write(self, actor: Actor, address: Address) -> int | None:
        """Asked before a large body is read. Returns the run that is writing, if it is one."""
        with self._db.read() as tx:
            lease = _open(tx, actor, address, "applier", lock=False).lease
            return lease.run_id if lease else None

    def write(
        self,
        actor: Actor,
        address: Address,
        state: bytes | bytearray,
        lock_id: str | None,
        run_id: int | None,
    ) -> None:
        summary = summarise(state)
        staged = versions.stage(self._db, state, actor.name, run_id)
        with self._db.write() as tx:
            opened = _open(tx, actor, address, "applier", lock=True)
            stack, lease = opened.made(tx), opened.lease
            if lock_id is None:
                locks.require_free(stack)
                if lease is not None:
                    _require_live(lease)
                refusal = _OUTDATED if _outdated(tx, stack, lease) else None
            elif opened.holds(lock_id):
                refusal = None
            elif locks.was_taken_away(tx, stack, lock_id, opened.lease_id):
                versions.rescue(tx, stack, staged, summary.serial)
                refusal = "this lock was taken away; the state is kept aside, see `tillage state rescued`"
            else:
                raise LockedError(f"{stack.name}: the write names a lock that it does not hold", stack.lock)
            if refusal is None:
                stack = versions.append(tx, stack, staged, summary)
                if lease is not None:
                    tx.change(lease, state_version=stack.state_version)
                return
        # Raised after the commit, which keeps the rescued state or the mark on the lease.
        raise LockedError(refusal, stack.lock)


def _open(tx: Tx, actor: Actor, address: Address, role: Role, *, lock: bool) -> _Opened:
    """Refuses what is unknown, never reporting it as missing: an engine takes 404 for an empty state."""
    project_id = _project_of(tx, address)
    if lock:
        lock_project(tx, project_id)
    if isinstance(address, Named):
        name, stack = address.name, named_stack(tx, project_id, address.name)
    elif stack := tx.find(Stack, stacks.c.id == address):
        name = stack.name
    else:
        raise _unknown()
    if actor.lease_id is not None:
        lease = tx.get(Lease, actor.lease_id)
        if stack is None or stack.id != lease.stack_id:
            raise ForbiddenError(f"the token of {actor.name} opens only that run's own state")
        if role != "planner" and lease.phase != "apply":
            raise ForbiddenError("a plan may only read its state")
        return _Opened(project_id, name, stack, lease)
    actor.require(role, project_id, name)
    if stack is None:
        _check_new_name(tx, project_id, name)
    return _Opened(project_id, name, stack, None)


def _project_of(tx: Tx, address: Address) -> int:
    if isinstance(address, Named):
        if project := find_project(tx, address.project):
            return project.id
    elif stack := tx.find(Stack, stacks.c.id == address):
        return stack.project_id
    raise _unknown()


def _unknown() -> ForbiddenError:
    return ForbiddenError("there is no such project or stack")


def _check_new_name(tx: Tx, project_id: int, name: str) -> None:
    try:
        _NAME.validate_python(name)
    except ValidationError:
        raise UsageError("a state's name has 1 to 255 characters, and no control character") from None
    if moved := moved_from(tx, project_id, name):
        raise GoneError(f"the state {name} was moved to {moved.name}")


def _require_live(lease: Lease) -> None:
    if lease.ended_at is not None:
        raise ForbiddenError(f"the job of run {lease.run_id} has ended")


def _outdated(tx: Tx, stack: Stack, lease: Lease | None) -> bool:
    """The last check of a saved plan. The engine compares only serials, which can repeat."""
    if lease is None or lease.state_version == stack.state_version:
        return False
    tx.change(lease, outdated=True)
    return True
