"""`state mv`, `state rm` and `import` as runs: the real engine, under the state's lock, on the record."""

import shlex
from typing import Any

from tillage.api import runs as api
from tillage.api.jobs import Repair
from tillage.api.stacks import Code
from tillage.errors import RefusedError, UsageError
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db import blobs
from tillage.server.db.database import Tx
from tillage.server.projects.records import Project
from tillage.server.runs import queue
from tillage.server.runs.records import Run
from tillage.server.runs.transitions import transition
from tillage.server.stacks.records import Stack
from tillage.server.states import versions
from tillage.server.states.service import set_aside

_NO_CODE = Code(path=".", workspace=None, var_files=(), engine=None, version=None, depends_on=())


def start(tx: Tx, actor: Actor, project: Project, stack: Stack, new: api.NewRepair) -> Run:
    repair = new.repair
    if stack.backend_type not in (None, "tillage"):
        raise RefusedError(
            f"{stack.name}: its state is in its own {stack.backend_type} backend, where Tillage can keep no "
            "version to go back to; use `tillage exec --project`"
        )
    versions.require_whole(stack)
    if repair.command == "import" and not stack.active:
        raise UsageError(f"{stack.name}: an import needs the stack's code; use `tillage exec --project`")
    if repair.command != "import" and not stack.state_version:
        raise UsageError(f"Tillage holds no state for {stack.name}")
    if repair.command == "rm" and not new.allow_destroy:
        raise RefusedError(f"{stack.name}: `state rm` forgets resources; confirm with --allow-destroy")
    # An import's id may be a secret: that of a `random_password` is the password.
    identifier = repair.arguments[1] if repair.command == "import" else None
    if identifier:
        repair = repair.model_copy(update={"arguments": (repair.arguments[0], "ID")})
    command = shlex.join([repair.command, *repair.arguments])
    set_aside(tx, stack, f"{actor.name} is repairing the state")
    code: dict[str, Any] = {} if stack.active else {"commit": "", "subject": "", "code": _NO_CODE}
    run = queue.enqueue(tx, project, stack, who=actor.name, starter_id=actor.user_id, repair=repair, **code)
    blobs.put_text(tx, run.blob("import-id"), identifier)
    note(tx, actor, "state.repair", project.id, stack.name, f"run {run.id}: {command}"[:2000])
    back = f"; the state before it is version {stack.state_version}" if stack.state_version else ""
    settled: dict[str, Any] = {
        "state_version": stack.state_version,
        "known_hold": stack.hold,
        "note": f"state {command}{back}",
    }
    return transition(tx, run, "applying", actor.name, **settled)


def in_full(tx: Tx, run: Run) -> Repair | None:
    """The run's repair, for its runner alone."""
    if run.repair is None or run.repair.command != "import":
        return run.repair
    identifier = blobs.get_text(tx, run.blob("import-id"))
    return run.repair.model_copy(update={"arguments": (run.repair.arguments[0], identifier)})
