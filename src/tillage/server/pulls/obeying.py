"""Carries out each command once, and leaves a reply to be posted."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from tillage.errors import RefusedError
from tillage.server.audit.trail import note
from tillage.server.db.database import Tx
from tillage.server.db.tables import pull_commands, runs
from tillage.server.forges.forge import Comment, ForgeError
from tillage.server.pulls import applying, commands, ending, planning
from tillage.server.pulls.commands import Command, Mistake
from tillage.server.pulls.comment import HELP
from tillage.server.pulls.records import Order, PullRequest, republish, storable
from tillage.server.pulls.visit import Visit

# Anyone can comment on a public repository, and each reply uses up some of the forge's rate limit.
REPLIES_TO_OUTSIDERS = 10
_APPLY_WITHIN_SECONDS = 3600
_REPLY_LIMIT = 20_000

Deed = Callable[[Tx, PullRequest], str]
"""The part of a command that writes. Returns the reply."""


def obey(visit: Visit, pull: PullRequest, comment: Comment) -> PullRequest:
    command = commands.parse(comment.body)
    if command is None:
        return pull
    given = (pull_commands.c.pull_id == pull.id, pull_commands.c.comment_id == comment.id)
    with visit.db.read() as tx:
        if tx.exists(*given):
            return pull
    who, writer = f"{comment.author.login} on {visit.project.forge}", False
    try:
        writer = visit.forge.can_write(comment.author)
        deed = _prepare(visit, pull, comment, command, who, writer=writer)
    except RefusedError as refusal:
        deed = _saying(str(refusal))
    except ForgeError as error:
        if not error.permanent:
            raise
        deed = _saying(f"Nothing was done, because the forge refused a question: {error}")
    with visit.changing(pull) as (tx, pull):
        if tx.exists(*given):
            return pull
        try:
            reply = deed(tx, pull)
        except RefusedError as refusal:
            reply = str(refusal)
        outsiders = sa.select(sa.func.count()).where(given[0], ~pull_commands.c.from_writer)
        answered = writer or tx.execute(outsiders).scalar_one() < REPLIES_TO_OUTSIDERS
        row = {"pull_id": pull.id, "comment_id": comment.id, "login": comment.author.login}
        tx.add(Order, **row, from_writer=writer, reply=storable(reply, _REPLY_LIMIT) if answered else None)
        if not answered:
            return pull
        name = command.name if isinstance(command, Command) else "command"
        note(tx, who, f"pull.{name}", pull.project_id, detail=f"{pull.title}, comment {comment.id}")
        return republish(tx, tx.get(PullRequest, pull.id))


def _prepare(
    visit: Visit, pull: PullRequest, comment: Comment, command: Command | Mistake, who: str, *, writer: bool
) -> Deed:
    if isinstance(command, Mistake):
        return _saying(command.message)
    if command.name == "help":
        return _saying(HELP)
    if not writer:
        raise RefusedError(f"Only people who can write to this repository can use `!{command.name}`.")
    if command.commit is not None and not pull.seen.head.startswith(command.commit):
        raise RefusedError(f"The head is now `{pull.seen.head}`, not `{command.commit}`. Nothing was done.")
    if command.name == "unlock":
        return lambda tx, pull: _unlock(tx, visit, pull, who)
    if command.name == "replan":
        return _replan(visit, pull, command, who)
    return _apply(visit, pull, comment, command, who)


def _saying(reply: str) -> Deed:
    return lambda _tx, _pull: reply


def _replan(visit: Visit, pull: PullRequest, command: Command, who: str) -> Deed:
    head = pull.seen.head
    # A bare `!replan` could be older than the latest push, and an author can make two commits begin alike.
    if head not in (pull.trusted_head, command.commit):
        raise RefusedError(f"A plan runs this pull request's code. Read it, then comment `!replan {head}`.")
    proposal = visit.examine(pull.seen)
    if command.stack is not None and proposal.problem is None and command.stack not in proposal.affected:
        raise RefusedError(f"This pull request affects no stack named `{command.stack}`.")

    def deed(tx: Tx, pull: PullRequest) -> str:
        planning.plan(tx, visit.project, tx.change(pull, trusted_head=head), proposal, who, command.stack)
        if proposal.problem is not None:
            return f"Cannot plan `{head[:12]}`; the plan's comment says why."
        if not proposal.affected:
            return f"`{head[:12]}` affects no stack."
        return f"Planning `{head[:12]}`; the plan's comment will show the result."

    return deed


def _apply(visit: Visit, pull: PullRequest, comment: Comment, command: Command, who: str) -> Deed:
    project, head = visit.project, pull.seen.head
    if not project.apply_before_merge:
        raise RefusedError("This project applies after the merge, so merge the pull request.")
    if time.time() - comment.created_at > _APPLY_WITHIN_SECONDS:
        raise RefusedError("This `!apply` was written over an hour ago. Repeat it if it still holds.")
    if project.separate_approver and comment.author.id == pull.seen.author.id:
        raise RefusedError("This project needs a separate approver, so someone else must comment `!apply`.")
    current = visit.forge.pull(pull.number)
    planned = pull.problem is None and current.head == pull.planned_head == pull.trusted_head == head
    if current.state != "open" or not planned:
        raise RefusedError("The pull request's current head has no plan.")
    if not visit.branch_is_current:
        raise RefusedError("The tracked branch cannot be read just now; see `tillage project check`.")
    if not all(
        visit.mirrors.descends(visit.remote, base, head) for base in {project.commit or "", pull.base}
    ):
        raise RefusedError(f"The branch is behind `{current.base}`. Update it first.")
    approvers = ", ".join(each.login for each in visit.forge.approvers(current))
    if not approvers:
        raise RefusedError(f"`{head[:12]}` needs another writer's approval, and no request for changes.")
    return lambda tx, pull: applying.apply(tx, pull, command, who, approvers, comment.created_at)


def _unlock(tx: Tx, visit: Visit, pull: PullRequest, who: str) -> str:
    if tx.exists(runs.c.pull_id == pull.id, runs.c.status == "applying"):
        raise RefusedError("An apply is in progress. Unlock when it has ended.")
    if not (released := ending.release(tx, visit.project, pull, who)):
        return "This pull request holds no stack."
    names = ", ".join(f"`{stack.name}`" for stack in released)
    return f"Released {names}. What was applied stays until someone approves a plan that undoes it."
