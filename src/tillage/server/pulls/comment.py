"""What Tillage says on a pull request.

A body starts with its marker, so it is never read as a command. Whatever a repository or a person
wrote goes through `markdown`. The verdict, which counts what is destroyed, is never left out.
"""

from collections.abc import Sequence

from tillage.api.runs import MOVING
from tillage.engine.changes import Change
from tillage.engine.guards import destructive
from tillage.server.pulls import excerpts
from tillage.server.pulls.layout import Block, Section, share, size
from tillage.server.pulls.markdown import cell, code, fenced, link, prose, tag
from tillage.server.pulls.report import Report, Row
from tillage.server.pulls.verdict import FAILED, LOSSES, VOID, State, amounts, blocked, plural, tally, verdict

HELP = """\
Put one command on the first line of a comment.
`!replan [stack]` plans again. For a fork's or non-writer's commit, a writer adds its full hash.
`!apply [stack]` applies the plan before the merge, where the project allows that. \
Add `--allow-destroy` if it deletes, replaces or forgets anything.
`!unlock` releases the stacks that this pull request holds.
`!help` shows this."""

_SHORTENED = "_Shortened to fit this forge's limit. The runs have everything._\n\n"
_COLUMNS = ("delete", "replace", "create", "update")
_SIGNS = {"create": "+", "update": "~", "import": " ", "move": " ", "read": " "}
_LEVELS = ("forbidden", "blocking", "warning")
_STATUS_LIMIT = 140
_REPLY_LIMIT = 8000


def render(report: Report, marker: str, limit: int) -> str:
    top = f"{marker}\n\n### {_headline(report)}\n\n"
    footer = _footer(report)
    rows = sorted(report.rows, key=_urgency)
    summary: list[Block | Section] = [
        _fence("", (report.problem or "").splitlines()),
        _losses(rows),
        _table(rows),
        _errors(rows),
        _findings(rows),
        _reasons(rows),
        _names("**Removed** (nothing is destroyed; the resources stay, orphaned):", report.removed),
        _names("**Held** by this pull request:", report.held),
        _names("**Unchanged:**", [row.stack for row in rows if _quiet(row)]),
    ]
    diffs = _diffs(rows)
    room = limit - size(top + footer)
    if sum(part.wanted for part in summary) + diffs.wanted > room:
        footer = _SHORTENED + footer
        room -= size(_SHORTENED)
    if room < 0:
        return top
    # The diffs only elaborate on the rest, so they get what it leaves.
    body = "".join(share(summary, room))
    return top + body + diffs.fit(room - size(body)) + footer


def reply(marker: str, to: str, text: str) -> str:
    paragraphs = [f"{line}\n\n" for line in map(prose, text.split("\n")) if line]
    answer = Block(f"To {code(to)}: ", paragraphs, "", "… and {:,} more lines\n")
    return f"{marker}\n\n{answer.fit(_REPLY_LIMIT)}".rstrip() + "\n"


def status(report: Report) -> tuple[State, str]:
    state, line = verdict(report)
    return state, line if len(line) <= _STATUS_LIMIT else line[: _STATUS_LIMIT - 3].rsplit(",", 1)[0] + ", …"


def _headline(report: Report) -> str:
    state, line = verdict(report)
    if state == "failure":
        return f"❌ {line}"
    if any(_lost(row) and row.status != "applied" for row in report.rows):
        return f"⚠️ {line}"
    return f"⏳ {line}" if state == "pending" else line


def _lost(row: Row) -> int:
    counts = tally(row)
    return sum(counts[action] for action in LOSSES)


def _quiet(row: Row) -> bool:
    return row.status == "unchanged"


def _urgency(row: Row) -> tuple[bool, bool, bool, str]:
    return not _lost(row), row.status not in FAILED, not blocked(row), row.stack


def _run(row: Row) -> str:
    return link(f"run {row.run_id}", row.url) if row.url else f"`tillage run show {row.run_id}`"


def _fence(head: str, lines: Sequence[str], language: str = "text", tail: str = "") -> Block:
    return Block(f"{head}```{language}\n", fenced(lines), f"```\n\n{tail}", "… and {:,} more lines\n")


def _names(label: str, stacks: Sequence[str]) -> Block:
    names = [f"{',' if index else ''} {code(stack)}" for index, stack in enumerate(stacks)]
    return Block(label, names, "\n\n", " … and {:,} more")


def _listed(changes: Sequence[Change]) -> list[str]:
    return [f"{_SIGNS.get(change.action, '-')} {change.action:<7} {change.address}" for change in changes]


def _losses(rows: Sequence[Row]) -> Section:
    blocks = []
    for row in filter(_lost, rows):
        lost = sorted(destructive(row.changes), key=lambda change: LOSSES.index(change.action))
        head = f"🔴 {code(row.stack)}: **{amounts(tally(row), LOSSES, done=row.status == 'applied')}**\n\n"
        blocks.append(_fence(head, _listed(lost) or ["The run lists them."], "diff"))
    return Section("", blocks, "🔴 **Stacks that destroy or forget resources, not listed here: {:,}.**\n\n")


def _table(rows: Sequence[Row]) -> Block:
    counted = [(row, tally(row)) for row in rows if not _quiet(row)]
    seen = {action for _, counts in counted for action in counts}
    order = (*LOSSES, "create", "update", "import", "move", "read")
    columns = [action for action in order if action in seen or (seen and action in _COLUMNS)]
    lines = []
    for row, counts in counted:
        numbers = [_number(counts[action], bold=action in LOSSES) for action in columns]
        state = f"❌ {row.status}" if row.status in FAILED else "⛔ blocked" if blocked(row) else row.status
        if not counts and row.status in ("planned", "waiting", "applied"):
            state += ", outputs only"
        lines.append(_cells(cell(row.stack), *numbers, state, _run(row)))
    head = _cells("Stack", *map(str.title, columns), "Status", "Run")
    rule = _cells(":--", *["--:"] * len(columns), ":--", ":--")
    return Block(head + rule, lines, "\n", "\nStacks left out of the table: {:,}.\n")


def _number(count: int, *, bold: bool) -> str:
    return "" if not count else f"**{count:,}**" if bold else f"{count:,}"


def _cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |\n"


def _errors(rows: Sequence[Row]) -> Section:
    blocks = [
        _fence(f"❌ {code(row.stack)}: **{row.status}**\n\n", lines)
        for row in rows
        if row.status in FAILED and (lines := excerpts.errors(row.error, row.log))
    ]
    return Section("", blocks, "Stacks whose errors are left out: {:,}.\n\n")


def _findings(rows: Sequence[Row]) -> Block:
    # Every stack's first finding of a level comes before any stack's second.
    ranked = sorted(
        (
            (_LEVELS.index(finding.level), turn, row.stack, finding.rule, finding.message)
            for row in rows
            for turn, finding in enumerate(row.findings)
        ),
    )
    lines = [
        f"- **{_LEVELS[level].title()}** in {code(stack)}, by {code(rule)}: {prose(message)}\n"
        for level, _, stack, rule, message in ranked
    ]
    return Block("**Policy**\n\n", lines, "\n", "- … and {:,} more\n")


def _reasons(rows: Sequence[Row]) -> Block:
    lines = [
        f"- Stack {code(row.stack)}: {prose(why)}\n"
        for row in rows
        if (why := row.reason or (None if row.status in FAILED else row.error))
        and not (_quiet(row) or (row.status in FAILED and why == row.error))
    ]
    return Block("**Notes**\n\n", lines, "\n", "- … and {:,} more\n")


def _diffs(rows: Sequence[Row]) -> Section:
    blocks = []
    for row in rows:
        if not _quiet(row) and (lines := excerpts.diff(row.log) or _listed(row.changes)):
            what = amounts(tally(row), done=row.status == "applied") or "outputs only"
            if row.status in VOID + FAILED:
                what = f"{what if row.counts else 'incomplete plan'} ({row.status})"
            head = f"<details><summary>{tag(row.stack)}: {what}</summary>\n\n"
            blocks.append(_fence(head, lines, "diff", "</details>\n\n"))
    return Section("", blocks, "Stacks whose diffs are left out: {:,}.\n\n")


def _footer(report: Report) -> str:
    head, base = code(report.head[:12]), code(report.base[:12])
    commit = f"Commit {head}"
    if report.base and not (report.problem or report.untrusted):
        commit += f", merged into {base}" if report.merged else f", as if merged into {base}"
    if report.rows:
        commit += f" · {plural(len(report.rows), 'stack')}"
    if report.merged or report.closed:
        return f"{commit}\n"
    if report.untrusted:
        return (
            "This commit comes from a fork or from someone without write access, and planning runs its code. "
            f"Once they have read it, a writer can comment {code(f'!replan {report.head}')}\n\n"
            f"{commit} · `!help`\n"
        )
    return f"{commit} · {' · '.join(f'`{command}`' for command in _commands(report))}\n"


def _commands(report: Report) -> list[str]:
    commands = ["!replan"]
    ready = [row for row in report.rows if row.status in ("planned", "waiting") and not blocked(row)]
    if report.may_apply and ready and not any(row.status in MOVING for row in report.rows):
        commands.append("!apply --allow-destroy" if any(map(_lost, ready)) else "!apply")
    if report.held:
        commands.append("!unlock")
    return [*commands, "!help"]
