"""What a pull request's comment has to say."""

from dataclasses import dataclass

from tillage.api.runs import Status
from tillage.engine.changes import Change, Counts
from tillage.engine.policy.rules import Finding


@dataclass(frozen=True)
class Row:
    stack: str
    run_id: int
    url: str | None
    status: Status
    counts: Counts | None = None
    """None until there is a plan. A change of outputs alone has changes of none."""
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    log: str = ""
    """The engine's masked output, which may be cut off."""
    error: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Report:
    head: str
    base: str
    """The commit of the tracked branch that the head was merged into."""
    rows: tuple[Row, ...] = ()
    removed: tuple[str, ...] = ()
    """Stacks whose folder it deletes, which destroys nothing."""
    problem: str | None = None
    """Why nothing was planned, such as a conflict. May quote the repository."""
    untrusted: bool = False
    """Nothing runs until a writer comments `!replan` with the head."""
    may_apply: bool = False
    held: tuple[str, ...] = ()
    merged: bool = False
    """The rows are then the tracked branch's runs."""
    closed: bool = False
