"""What a run owes to the stacks around its own: build after dependencies, destroy after dependants."""

import sqlalchemy as sa

from tillage.api.runs import UNFINISHED
from tillage.errors import RefusedError
from tillage.server.db.database import Tx
from tillage.server.db.tables import dependencies, runs, stacks
from tillage.server.runs.records import Run, latest
from tillage.server.stacks.records import Stack

_BAD_ENDS = ("failed", "interrupted", "discarded", "canceled", "stale")
_NAMED = 5


def dependencies_of(tx: Tx, stack: Stack) -> list[Stack]:
    if stack.code is None or not stack.code.depends_on:
        return []
    return tx.all(Stack, stacks.c.project_id == stack.project_id, stacks.c.name.in_(stack.code.depends_on))


def dependants_of(tx: Tx, stack: Stack) -> list[Stack]:
    naming = sa.select(dependencies.c.stack_id).where(dependencies.c.name == stack.name)
    return tx.all(Stack, stacks.c.project_id == stack.project_id, stacks.c.id.in_(naming))


def versions(tx: Tx, stack: Stack) -> dict[int, int]:
    return {each.id: each.state_version for each in dependencies_of(tx, stack)}


def reasons_to_wait(tx: Tx, run: Run, stack: Stack) -> list[str]:
    if run.pull_id is not None:
        return []
    if run.destroy:
        return [_still_needed(needing)] if (needing := _needing(tx, stack)) else []
    reasons = []
    for dependency in dependencies_of(tx, stack):
        last = latest(tx, dependency.id, runs.c.trigger != "drift", ~runs.c.destroy | runs.c.dispatched)
        if last and last.commit == run.commit and last.status in _BAD_ENDS:
            reasons.append(f"run {last.id} of its dependency {dependency.name} ended as {last.status}")
    return reasons


def require_unneeded(tx: Tx, stack: Stack, *, or_soon: bool = False) -> None:
    """`or_soon` overlooks the dependants whose own destroy runs have been started."""
    going = (runs.c.destroy, runs.c.status.in_(UNFINISHED))
    if needing := [each for each in _needing(tx, stack) if not (or_soon and latest(tx, each.id, *going))]:
        raise RefusedError(
            f"{stack.name}: {_still_needed(needing)}; name them all in `tillage run start --destroy`, "
            "or remove the dependency"
        )


def _needing(tx: Tx, stack: Stack) -> list[Stack]:
    # An encrypted state never looks empty, but a destroy leaves its stack without types.
    return [each for each in dependants_of(tx, stack) if each.has_resources and each.types != ()]


def _still_needed(needing: list[Stack]) -> str:
    names = sorted(each.name for each in needing)
    more = " and others" if len(names) > _NAMED else ""
    return f"stacks that depend on it still have resources: {', '.join(names[:_NAMED])}{more}"
