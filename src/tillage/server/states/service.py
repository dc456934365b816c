"""What people do with a state's history: list and read its versions, and recover a rescued one."""

from typing import Any

import sqlalchemy as sa

from tillage.api.model import Page, Paging
from tillage.api.states import RescuedState, StateVersion
from tillage.errors import RefusedError
from tillage.server.access.actor import Actor
from tillage.server.db import blobs
from tillage.server.db.database import Database, Tx
from tillage.server.db.paging import page
from tillage.server.db.tables import rescued_states, state_versions
from tillage.server.errors import NotFoundError
from tillage.server.stacks.records import Stack, permitted_stack
from tillage.server.states import locks, versions
from tillage.server.states.document import Summary, summarise


class States:
    def __init__(self, db: Database) -> None:
        self._db = db

    def versions(self, actor: Actor, stack_id: int, paging: Paging) -> Page[StateVersion]:
        with self._db.read() as tx:
            permitted_stack(tx, actor, stack_id, "viewer")
            query = state_versions.select().where(state_versions.c.stack_id == stack_id)
            key = state_versions.c.version
            return page(tx, query, key, paging, StateVersion.model_validate, newest_first=True)

    def version(self, actor: Actor, stack_id: int, version: int) -> blobs.Blob:
        with self._db.read() as tx:
            stack = permitted_stack(tx, actor, stack_id, "planner")
            if not 1 <= version <= stack.state_version:
                known = f"versions 1 to {stack.state_version}" if stack.state_version else "no state"
                raise NotFoundError(f"{stack.name}: there is no version {version}; Tillage holds {known}")
            return blobs.require(tx, versions.version_blob(stack, version))

    def rescued(self, actor: Actor, stack_id: int, paging: Paging) -> Page[RescuedState]:
        with self._db.read() as tx:
            permitted_stack(tx, actor, stack_id, "viewer")
            query = rescued_states.select().where(rescued_states.c.stack_id == stack_id)
            return page(
                tx, query, rescued_states.c.id, paging, RescuedState.model_validate, newest_first=True
            )

    def rescued_state(self, actor: Actor, stack_id: int, rescued_id: int) -> blobs.Blob:
        with self._db.read() as tx:
            stack = permitted_stack(tx, actor, stack_id, "planner")
            return blobs.require(tx, versions.rescued_blob(stack, _rescued(tx, stack, rescued_id).id))

    def recover(self, actor: Actor, stack_id: int, rescued_id: int, *, force: bool) -> StateVersion:
        """Make a rescued state the next version."""
        with self._db.read() as tx:
            stack = permitted_stack(tx, actor, stack_id, "applier")
            run_id = _rescued(tx, stack, rescued_id).run_id
            state = blobs.require(tx, versions.rescued_blob(stack, rescued_id)).read(tx)
        summary = summarise(state)
        staged = versions.stage(self._db, state, actor.name, run_id)
        with self._db.write() as tx:
            stack = permitted_stack(tx, actor, stack_id, "applier", lock=True)
            rescued = _rescued(tx, stack, rescued_id)
            if rescued.recovered_as != stack.state_version:
                locks.require_free(stack)
                if stack.backend_type not in (None, "tillage"):
                    raise RefusedError(
                        f"{stack.name}: its state is in its own {stack.backend_type} backend; save it with "
                        f"`tillage state pull --rescued {rescued_id}` and use the engine's `state push`"
                    )
                if not force:
                    _require_successor(tx, stack, rescued, summary)
                stack = versions.append(tx, stack, staged, summary)
                recovered = rescued_states.update().where(rescued_states.c.id == rescued_id)
                tx.execute(recovered.values(recovered_as=stack.state_version))
            row = tx.execute(state_versions.select().where(versions.current(stack))).mappings().one()
            return StateVersion.model_validate(row)


def _rescued(tx: Tx, stack: Stack, rescued_id: int) -> sa.Row[*tuple[Any, ...]]:
    where = (rescued_states.c.stack_id == stack.id, rescued_states.c.id == rescued_id)
    if row := tx.execute(rescued_states.select().where(*where)).first():
        return row
    raise NotFoundError(f"{stack.name}: there is no rescued state {rescued_id}")


def _require_successor(tx: Tx, stack: Stack, rescued: sa.Row[*tuple[Any, ...]], summary: Summary) -> None:
    head = tx.execute(state_versions.select().where(versions.current(stack))).first()
    if head is None or head.digest == rescued.digest:
        return
    if head.lineage != summary.lineage:
        problem = "has another lineage"
    elif head.serial >= summary.serial or head.version != rescued.after_version:
        problem = "holds writes that the rescued one may lack"
    else:
        return
    raise RefusedError(
        f"{stack.name}: the current state (version {head.version}) {problem}; "
        "compare them with `tillage state pull`, then recover with --force"
    )
