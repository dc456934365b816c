"""What a job was asked to do, read from its variables."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from tillage.engine import options
from tillage.errors import UsageError

PLANNING = ("plan", "apply", "destroy")
_OWN = ("validate", *PLANNING, "recover")
_READING = (
    *("state list", "state show", "state pull", "output", "show", "graph", "providers", "version", "fmt"),
    *("workspace list", "workspace show"),
)
_WRITING = (
    *("state rm", "state mv", "state push", "state replace-provider"),
    *("import", "taint", "untaint", "force-unlock"),
)
_VARIABLES = ("var", "var-file")
_ACCEPTED = {
    **dict.fromkeys(PLANNING, ("target", "replace", *_VARIABLES)),
    "validate": _VARIABLES,
    "recover": (),
}


@dataclass(frozen=True)
class Settings:
    command: str
    """One word or two, such as `state list`."""
    arguments: tuple[str, ...]
    workpath: str | None
    allow_destroy: bool
    saved_plan: bool | None
    """Whether the plan travels between jobs. None if the pipeline does not say."""
    project: str | None
    """None without a server."""

    @property
    def writes(self) -> bool:
        return self.command in ("apply", "destroy", "recover", *_WRITING)


def read(env: Mapping[str, str]) -> Settings:
    command, arguments = _command(env.get("COMMAND", ""))
    if command in _ACCEPTED:
        _check_options(command, arguments)
    url, project, workpath = (env.get(n, "").strip() for n in ("TILLAGE_URL", "TILLAGE_PROJECT", "WORKPATH"))
    if bool(url) != bool(project):
        raise UsageError("set both TILLAGE_URL and TILLAGE_PROJECT to use a server, or neither")
    allow_destroy, saved_plan = bool(_flag(env, "DESTROY")), _flag(env, "TILLAGE_SAVED_PLAN")
    settings = Settings(
        command, tuple(arguments), workpath or None, allow_destroy, saved_plan, project or None
    )
    if settings.writes and command != "apply" and not workpath:
        raise UsageError(f"`{command}` needs WORKPATH, the one stack that it is meant for")
    if saved_plan and command == "destroy":
        raise UsageError("`destroy` makes its own plan; unset TILLAGE_SAVED_PLAN for this job")
    if saved_plan and command == "apply" and arguments:
        raise UsageError("a saved plan is applied as it is; give options to the plan job's COMMAND")
    return settings


def _command(text: str) -> tuple[str, list[str]]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"COMMAND cannot be split into words: {str(error).lower()}") from None
    known = (*_OWN, *_READING, *_WRITING)
    for name in known:
        if words[: len(parts := name.split())] == parts:
            return name, words[len(parts) :]
    if not words:
        raise UsageError(f"set COMMAND to one of: {', '.join(known)}")
    named = " ".join(words[: 2 if words[0] in ("state", "workspace") else 1])
    raise UsageError(f"COMMAND: `{named}` is not known; use one of: {', '.join(known)}")


def _check_options(command: str, arguments: list[str]) -> None:
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, _ = argument.partition("=")
        if not name.startswith("-") or name.lstrip("-") not in _ACCEPTED[command]:
            accepted = ", ".join(f"-{each}" for each in _ACCEPTED[command]) or "nothing"
            raise UsageError(f"COMMAND: `{name}` is not accepted after `{command}`, which takes {accepted}")
        if not equals:
            next(remaining, None)
    options.parse(arguments)


def _flag(env: Mapping[str, str], name: str) -> bool | None:
    text = env.get(name, "").strip().lower()
    if text not in ("", "true", "false"):
        raise UsageError(f"{name} must be true or false, not {env[name]!r}")
    return text == "true" if text else None
