"""Takes in a state from elsewhere exactly as it is, with its lineage, its serial and its history."""

from tillage.api.states import Import, Imported
from tillage.errors import RefusedError
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db.database import Database, Tx
from tillage.server.db.tables import state_versions
from tillage.server.projects.records import lock_project, named_project
from tillage.server.stacks.records import Stack, named_stack, new_stack
from tillage.server.states import versions
from tillage.server.states.service import set_aside
from tillage.server.states.versions import Staged, Version


class Imports:
    def __init__(self, db: Database) -> None:
        self._db = db

    def permit(self, actor: Actor, project: str, stack: str) -> int:
        """Asked before a large body is read. Returns the project's id."""
        with self._db.read() as tx:
            project_id = named_project(tx, actor, project).id
        actor.require("applier", project_id, stack)
        return project_id

    def add(self, actor: Actor, project: str, wanted: Import, state: bytes | bytearray) -> Imported:
        """An import can be repeated, and taken up again after the source has moved on."""
        project_id = self.permit(actor, project, wanted.stack)
        staged = versions.stage(self._db, state) if state or wanted.last else None
        with self._db.write() as tx:
            lock_project(tx, project_id)
            stack = named_stack(tx, project_id, wanted.stack) or new_stack(tx, project_id, wanted.stack)
            versions.require_present(stack)
            if staged is None:
                _announce(tx, stack, actor)
                return Imported(version=None, new=False)
            known = _known(tx, stack, staged, wanted)
            if known is None:
                set_aside(tx, stack, f"{actor.name} imported a state")
                details: dict[str, object] = {"who": wanted.written_by or actor.name}
                if wanted.written_at:
                    details["created_at"] = wanted.written_at.timestamp()
                stack = versions.append(tx, stack, staged, actor, "import", **details)
            if known is None or wanted.last:
                tx.change(stack, importing=not wanted.last)
            return known or Imported(version=stack.state_version, new=True)


def _announce(tx: Tx, stack: Stack, actor: Actor) -> None:
    """A state is on its way, so that until it has come no engine may take the name for a new one."""
    if not (stack.state_version or stack.importing):
        set_aside(tx, stack, f"{actor.name} began to import a state")
        tx.change(stack, importing=True)
        note(tx, actor, "state.import", stack.project_id, stack.name, "begun")


def _known(tx: Tx, stack: Stack, staged: Staged, wanted: Import) -> Imported | None:
    """What has become of this version already; None if it is to be added."""
    head, summary = versions.find(tx, stack, stack.state_version), staged.summary
    assert summary
    if head is None:
        return None
    same = (state_versions.c.stack_id == stack.id, state_versions.c.serial == summary.serial)
    earlier = (
        head
        if head.digest == staged.digest
        else tx.find(Version, *same, state_versions.c.digest == staged.digest)
    )
    # A repeat, unless it is to be the current state and a different one has been imported since.
    if earlier and (earlier == head or not wanted.last or (head.origin != "import" and not wanted.force)):
        return Imported(version=earlier.version, new=False)
    follows = head.origin == "import" and (stack.importing or head.lineage == summary.lineage)
    if wanted.force or (follows and summary.serial > head.serial):
        return None
    if not wanted.last:
        return Imported(version=None, new=False)
    raise RefusedError(
        f"{stack.name}: Tillage holds a state (serial {head.serial}, by {head.who}) that this one (serial "
        f"{summary.serial}) does not follow from; to make it the current one all the same, use --force"
    )
