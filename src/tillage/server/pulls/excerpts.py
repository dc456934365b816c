"""The parts of an engine's log that a reviewer reads: the plan as a diff, and the errors."""

import re
from collections.abc import Iterable, Iterator

_OUTPUTS = "Changes to Outputs:"
_START = re.compile(
    rf"^(?:\w+ (?:will perform the following actions|planned the following actions, .*):|(?={_OUTPUTS}))",
    re.MULTILINE,
)
_WITHIN = (" ", "-/+ ", "+/- ", "./+ ", "+/. ", "}", "Plan: ", _OUTPUTS)
_SIGNED = re.compile(r"( *)(?:([-+.]/[-+.]|<=|[-+~.]) )?")
_HEREDOC = re.compile(r"<<-?EOT(?: # forces replacement)?$")
_STRING = r'"(?:[^"\\]|\\.)*+"'
_UPDATE = re.compile(rf"( *+(?:{_STRING}|[\w-]++) ++= )({_STRING}|[\w.-]++) -> (.*[^\[{{(])")
_ERROR = re.compile(r"^(?:│ )?Error: ", re.MULTILINE)


def diff(log: str) -> list[str]:
    """The plan with its signs in column one, where forges colour them. Empty if the log has none."""
    start = _START.search(log)
    if not start:
        return []
    lines = []
    for line in log[start.end() :].replace("\r", "").split("\n"):
        if line and not line.startswith(_WITHIN):
            break
        lines.append(line)
    text = "\n".join(_coloured(lines)).strip("\n")
    if not any(line.startswith(("Plan: ", _OUTPUTS)) for line in lines):
        return [*text.split("\n"), "… the log is cut off here"] if text else []
    return text.split("\n")


def errors(error: str | None, log: str) -> list[str]:
    """Why a run failed, with the engine's own diagnostics, which name the file and line."""
    text = error or ""
    if not _ERROR.search(text) and (found := _ERROR.search(log)):
        diagnostics = log[found.start() :]
        text = diagnostics if text in diagnostics else f"{text}\n\n{diagnostics}"
    lines = (line.removeprefix("│ ").rstrip() for line in text.split("\n"))
    return [line for line in lines if line not in ("", "╷", "│", "╵")]


def _coloured(lines: Iterable[str]) -> Iterator[str]:
    margin = None  # in a heredoc, the only column where a sign is the engine's and not the value's
    for line in lines:
        found = _SIGNED.match(line)
        assert found
        column, sign, rest = found.end(1), found[2], line[found.end() :]
        if margin is not None and (column >= margin or not line.strip()):
            yield f"{sign}{' ' * (column + 1)}{rest}" if sign and column == margin else line
            continue
        margin = found.end() + 2 if _HEREDOC.search(line) else None
        if not sign:
            yield line
            continue
        body = " " * (found.end() - len(sign)) + rest
        if sign == "~" and margin is None and (update := _UPDATE.fullmatch(body)):
            yield f"-{update[1]}{update[2]}"
            yield f"+{update[1]}{update[3]}"
        elif sign == "+/-":  # it would be green, and it destroys
            yield f"-/+{body} # the new one is created first"
        else:
            yield sign + body
