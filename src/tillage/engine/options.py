"""Sorts the user's engine options by the command that takes them. An unknown one is an error."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tillage.errors import UsageError

_VARIABLES, _INIT, _PLAN, _BOTH = ("variables",), ("init",), ("plan",), ("plan", "apply")
_WITH_VALUE = {
    "var": _VARIABLES,
    "var-file": _VARIABLES,
    "backend-config": _INIT,
    "target": _PLAN,
    "target-file": _PLAN,
    "exclude": _PLAN,
    "exclude-file": _PLAN,
    "replace": _PLAN,
    "generate-config-out": _PLAN,
    "lock-timeout": ("init", *_BOTH),
    "parallelism": _BOTH,
}
_SWITCHES = {
    "reconfigure": _INIT,
    "destroy": _PLAN,
    "refresh": _PLAN,
    "refresh-only": _PLAN,
    "lock": ("init", *_BOTH),
    "compact-warnings": _BOTH,
    "concise": _BOTH,
    "no-color": _BOTH,
}
_DESTROY = ("-destroy", "-destroy=true", "-destroy=t", "-destroy=1")
_INSTEAD = {
    "auto-approve": "use --auto-approve, before the `--`",
    "detailed-exitcode": "use --detailed-exitcode, before the `--`",
    "json": "use --json, before the `--`",
    "upgrade": "run `tillage exec PATH -- init -upgrade` first",
    "migrate-state": "run `tillage exec PATH -- init -migrate-state` first",
}


@dataclass(frozen=True)
class Options:
    variables: list[str] = field(default_factory=list)
    init: list[str] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)
    apply: list[str] = field(default_factory=list)

    @property
    def destroys(self) -> bool:
        return any(option.lower() in _DESTROY for option in self.plan)


def parse(arguments: Iterable[str]) -> Options:
    options = Options()
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.lstrip("-").partition("=")
        commands = _WITH_VALUE.get(name) or _SWITCHES.get(name)
        if not argument.startswith("-"):
            raise UsageError("only engine options, such as -var or -target, may follow `--`")
        if (name, value) == ("input", "false"):
            continue  # always so
        if commands is None:
            known = ", ".join(f"-{name}" for name in sorted(_WITH_VALUE | _SWITCHES))
            raise UsageError(
                f"the engine option -{name} is not supported; {_INSTEAD.get(name, f'use {known}')}"
            )
        if name in _WITH_VALUE and not equals:
            if (following := next(remaining, None)) is None:
                raise UsageError(f"the engine option -{name} needs a value")
            equals, value = "=", following
        for command in commands:
            getattr(options, command).append(f"-{name}{equals}{value}")
    return options
