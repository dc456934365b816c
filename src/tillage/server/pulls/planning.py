"""Plans a pull request's head as it would be after merging into the tracked branch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tillage.api.runs import UNFINISHED
from tillage.api.stacks import Code
from tillage.errors import TillageError
from tillage.server.db.database import Tx
from tillage.server.db.tables import runs, stacks
from tillage.server.forges.forge import ForgeError, Pull
from tillage.server.projects import reading
from tillage.server.projects.git import GitError
from tillage.server.projects.mirrors import Mirrors
from tillage.server.projects.records import Project
from tillage.server.projects.remote import Remote
from tillage.server.pulls.records import PullRequest, republish
from tillage.server.runs import queue
from tillage.server.runs.records import Run
from tillage.server.runs.transitions import SERVER, transition
from tillage.server.stacks.records import Stack, named_stack

# Most plans end sooner, and so cost the forge one comment and not two.
_QUIET_SECONDS = 3.0
_PROBLEM_LIMIT = 4000


@dataclass(frozen=True)
class Proposal:
    """What a head would do to the tracked branch. Without `found`, it was not read."""

    head: str
    base: str
    subject: str = ""
    affected: dict[str, Code] = field(default_factory=dict)
    found: frozenset[str] | None = None
    problem: str | None = None
    passing: bool = False
    """The problem may be gone at the next poll."""


def examine(mirrors: Mirrors, remote: Remote, project: Project, pull: Pull, urls: Sequence[str]) -> Proposal:
    base = project.commit or ""
    try:
        head = mirrors.obtain(remote, pull.head, pull.head_ref)
        tree = mirrors.merged(remote, base, head.id)
        contents = reading.read(mirrors.path(remote), base, tree, project, urls)
    except ForgeError:
        raise
    except TillageError as error:
        problem = str(error)[:_PROBLEM_LIMIT]
        return Proposal(pull.head, base, problem=problem, passing=isinstance(error, GitError))
    affected = {name: contents.stacks[name] for name in sorted(contents.affected)}
    return Proposal(pull.head, base, head.subject, affected, frozenset(contents.stacks))


def plan(
    tx: Tx, project: Project, pull: PullRequest, proposal: Proposal, who: str, only: str | None = None
) -> PullRequest:
    """Replace the pull request's plans or, if its other plans are of the same merge, only one stack's."""
    if (pull.planned_head, pull.base) != (proposal.head, proposal.base):
        only = None
    kept = {} if only is None else {tx.get(Stack, run.stack_id).name: run.id for run in runs_of(tx, pull)}
    kept.pop(only or "", None)
    reason = f"superseded by commit {proposal.head[:12]}" if who == SERVER else f"{who} asked for a new plan"
    withdraw(tx, pull, reason, but=tuple(kept.values()))
    for name, code in proposal.affected.items():
        if name not in kept:
            stack = named_stack(tx, project.id, name) or tx.add(Stack, project_id=project.id, name=name)
            kept[name] = queue.enqueue(
                tx,
                project,
                stack,
                who=who,
                trigger="pull",
                pull_id=pull.id,
                commit=proposal.head,
                base=proposal.base,
                ref=pull.seen.head_ref,
                subject=proposal.subject,
                code=code,
            ).id
    removed: list[str] = []
    if proposal.found is not None:
        present = tx.all(Stack, stacks.c.project_id == project.id, stacks.c.name.not_in(proposal.found))
        removed = sorted(stack.name for stack in present if stack.active)
    pull = tx.change(
        pull,
        planned_head=None if proposal.passing else proposal.head,
        base=proposal.base,
        problem=proposal.problem,
        run_ids=tuple(kept.values()),
        removed=tuple(removed),
    )
    return republish(tx, pull, within=_QUIET_SECONDS if proposal.affected else 0)


def runs_of(tx: Tx, pull: PullRequest) -> list[Run]:
    return sorted(tx.all(Run, runs.c.id.in_(pull.run_ids)), key=lambda run: run.id)


def withdraw(tx: Tx, pull: PullRequest, reason: str, *, but: Sequence[int] = ()) -> None:
    """End its runs, except for applies that a runner has."""
    own = (
        runs.c.pull_id == pull.id,
        runs.c.status.in_(UNFINISHED),
        ~runs.c.dispatched,
        runs.c.id.not_in(but),
    )
    for run in tx.all(Run, *own):
        transition(tx, run, "stale", SERVER, reason)
