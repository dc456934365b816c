"""A report in one line. Only our own words and numbers, so it is safe anywhere."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from tillage.api.runs import MOVING
from tillage.server.pulls.report import Report, Row

State = Literal["pending", "success", "failure"]

LOSSES = ("delete", "replace", "forget", "unknown")
FAILED = ("failed", "interrupted")
VOID = ("stale", "canceled", "discarded")
_DONE = {
    "delete": "deleted",
    "replace": "replaced",
    "forget": "forgotten",
    "unknown": "unknown",
    "create": "created",
    "update": "updated",
    "import": "imported",
    "move": "moved",
    "read": "read",
}


def tally(row: Row) -> Counter[str]:
    """How many resources meet each action. `Counts` lacks some actions, and `changes` may be partial."""
    listed = Counter[str](change.action for change in row.changes)
    return listed | Counter(vars(row.counts)) if row.counts else listed


def blocked(row: Row) -> bool:
    overridden = row.status in ("applying", "applied")
    return not overridden and any(finding.level != "warning" for finding in row.findings)


def amounts(counts: Counter[str], actions: Iterable[str] = _DONE, *, done: bool = False) -> str:
    def amount(action: str) -> str:
        if action == "unknown":
            return plural(counts[action], "unknown action")
        return f"{counts[action]:,} {_DONE[action] if done else f'to {action}'}"

    return ", ".join(amount(action) for action in actions if counts[action])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict(report: Report) -> tuple[State, str]:
    state, news = _news(report)
    planned, applied = Counter[str](), Counter[str]()
    for row in report.rows:
        (applied if row.status == "applied" else planned).update(tally(row))
    totals = "; ".join(filter(None, [amounts(planned), amounts(applied, done=True)]))
    if totals:
        news += f" · {totals}"
    if report.merged or report.closed:
        news = f"{'Merged' if report.merged else 'Closed'} · {news}"
    return state, news


def _news(report: Report) -> tuple[State, str]:
    rows = report.rows
    statuses = Counter[str](row.status for row in rows)
    over = report.merged or report.closed

    def some(count: int) -> str:
        return ("" if count == len(rows) else f"{count:,} of ") + plural(len(rows), "stack")

    def having(*wanted: str) -> int:
        return sum(statuses[status] for status in wanted)

    if report.problem:
        return "failure", "Could not plan"
    if report.untrusted:
        return "pending", "Not planned" if over else "Waiting for a writer to allow this commit"
    if count := having(*FAILED):
        return "failure", f"{some(count)} failed"
    if count := sum(map(blocked, rows)):
        return "failure", f"Policy blocks {some(count)}"
    if count := having("applying"):
        return "pending", f"Applying {some(count)}"
    if count := having(*MOVING):
        return "pending", f"Planning {some(count)}"
    if report.merged and (count := having("waiting")):
        return "pending", f"{some(count)} waiting for approval"
    if count := having(*VOID):
        return ("success", f"{some(count)} not applied") if over else ("pending", f"{some(count)} to replan")
    if count := having("planned", "waiting"):
        return "success", f"{some(count)} {'not applied' if over else 'will change'}"
    if count := having("applied"):
        return "success", f"Applied {some(count)}"
    if report.removed:
        return "success", f"{plural(len(report.removed), 'stack')} removed, nothing destroyed"
    return "success", f"No changes in {some(len(rows))}" if rows else "No stack is affected"
