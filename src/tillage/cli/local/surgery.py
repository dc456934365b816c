"""Holds the commands that edit a state to the stack's protected resources."""

from collections.abc import Iterator, Mapping, Sequence

from tillage.cli.local.supplied import Opened
from tillage.errors import RefusedError
from tillage.runner import repair

_WITH_VALUE = ("lock-timeout", "backup", "backup-out", "var", "var-file")


def check(opened: Opened, words: Sequence[str], protected: Sequence[str], hosted: Mapping[str, str]) -> None:
    if not protected or words[0] != "state" or len(words) < 2:
        return
    if words[1] == "push":
        raise RefusedError("`state push` could forget protected resources; use `tillage state import`")
    # The engines have these longer names too.
    if (command := {"remove": "rm", "move": "mv"}.get(words[1], words[1])) not in ("rm", "mv"):
        return
    addresses = tuple(_addresses(words[2:]))
    if command == "mv" and len(addresses) != 2:
        raise RefusedError("`state mv` takes a source and a destination")
    listed = opened.workdir.capture(["state", "list", *opened.early_variables], hosted).decode(
        errors="replace"
    )
    repair.check(command, addresses, listed.splitlines(), protected)


def _addresses(arguments: Sequence[str]) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, _ = argument.lstrip("-").partition("=")
        if not argument.startswith("-"):
            yield argument
        elif name in ("state", "state-out"):
            raise RefusedError(f"-{name} could take a protected resource out of this state")
        elif name in _WITH_VALUE and not equals:
            next(remaining, None)
