"""The checks between a plan and its apply. Every path to an apply goes through them."""

from collections.abc import Iterable

from tillage.engine.changes import Change
from tillage.engine.policy.rules import Finding
from tillage.errors import RefusedError

# Naming what is safe means that an action from a newer engine is guarded until we know it.
_HARMLESS = frozenset({"create", "update", "import", "move", "read"})
_LISTED = 10


def destructive(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.action not in _HARMLESS]


def check(
    stack: str,
    changes: Iterable[Change],
    *,
    allow_destroy: bool,
    findings: Iterable[Finding] = (),
    override: bool = False,
) -> None:
    """Refuse a plan that breaks a rule, or that deletes, replaces or forgets anything without leave."""
    findings = list(findings)
    if forbidden := [finding.message for finding in findings if finding.level == "forbidden"]:
        raise RefusedError(f"{stack}: {_some(forbidden, '; ')}. No approval overrides this")
    blocking = [f"{finding.rule}: {finding.message}" for finding in findings if finding.level == "blocking"]
    if blocking and not override:
        raise RefusedError(
            f"{stack}: policy blocks the plan ({_some(blocking, '; ')}); "
            "fix that, or approve with --override-policy REASON"
        )
    lost = destructive(changes)
    if not lost or allow_destroy:
        return
    listed = _some([f"{change.action} {change.address}" for change in lost], ", ")
    noun = "resource" if len(lost) == 1 else "resources"
    raise RefusedError(
        f"{stack}: the plan deletes, replaces or forgets {len(lost)} {noun} ({listed}); "
        "approve with --allow-destroy"
    )


def _some(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []
    return separator.join([*items[:_LISTED], *more])
