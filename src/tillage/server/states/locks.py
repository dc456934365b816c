"""A state's lock. It never times out: its holder, its holder's runner or a person frees it."""

import time

from tillage.api.stacks import Lock
from tillage.errors import RefusedError
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db.database import Tx
from tillage.server.db.tables import broken_locks
from tillage.server.stacks.records import Stack

_REMEMBERED = 8


class LockedError(RefusedError):
    """Engines show nothing of a refusal but the lock in it, so the message goes in there."""

    def __init__(self, message: str, holder: Lock | None) -> None:
        super().__init__(message)
        self.holder = holder


def require_free(stack: Stack) -> None:
    if stack.lock is not None:
        raise LockedError(
            f"{stack.name}: the state is locked by {stack.lock.who}; "
            "if that has stopped for good, free it with `tillage stack unlock`",
            stack.lock,
        )


def release(tx: Tx, stack: Stack) -> Stack:
    past = (*stack.past_locks, stack.lock.id)[-_REMEMBERED:] if stack.lock else stack.past_locks
    return tx.change(stack, lock=None, lock_lease_id=None, past_locks=past)


def take_away(tx: Tx, stack: Stack, actor: Actor) -> Stack:
    if stack.lock is None:
        return stack
    broken = {"stack_id": stack.id, "lock_id": stack.lock.id, "lease_id": stack.lock_lease_id}
    tx.execute(broken_locks.insert(), {**broken, "who": actor.name, "broken_at": time.time()})
    note(tx, actor, "state.force-unlock", stack.project_id, stack.name, f"it was held by {stack.lock.who}")
    return release(tx, stack)


def was_taken_away(tx: Tx, stack: Stack, lock_id: str, lease_id: int | None) -> bool:
    return tx.exists(
        broken_locks.c.stack_id == stack.id,
        broken_locks.c.lock_id == lock_id,
        broken_locks.c.lease_id.is_not_distinct_from(lease_id),
    )
