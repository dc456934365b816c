"""The checks between a plan and its apply. Every path to an apply goes through them."""

from collections.abc import Iterable

from tillage.engine.changes import Change
from tillage.errors import RefusedError

# Naming what is safe means that an action from a newer engine is guarded until we know it.
_HARMLESS = frozenset({"create", "update", "import", "move", "read"})
_LISTED = 10


def destructive(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.action not in _HARMLESS]


def check(stack: str, changes: Iterable[Change], *, allow_destroy: bool) -> None:
    """Refuse a plan that deletes, replaces or forgets anything, unless that was allowed."""
    lost = destructive(changes)
    if not lost or allow_destroy:
        return
    listed = [f"{change.action} {change.address}" for change in lost[:_LISTED]]
    if len(lost) > _LISTED:
        listed.append(f"and {len(lost) - _LISTED} more")
    noun = "resource" if len(lost) == 1 else "resources"
    raise RefusedError(
        f"{stack}: the plan deletes, replaces or forgets {len(lost)} {noun} ({', '.join(listed)}); "
        "approve with --allow-destroy"
    )
