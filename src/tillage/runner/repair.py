"""Runs `state mv`, `state rm` or `import`, within the stack's protection."""

from collections.abc import Mapping, Sequence

from tillage.api.jobs import Repair
from tillage.engine.policy.protection import protects
from tillage.engine.transcript import Transcript
from tillage.engine.workdir import Workdir
from tillage.errors import RefusedError


def carry_out(
    repair: Repair,
    workdir: Workdir,
    hosted: Mapping[str, str],
    variables: Sequence[str],
    protected: Sequence[str],
    transcript: Transcript,
) -> None:
    if repair.command == "import":
        transcript.masker.add(repair.arguments[1:])
        command = ["import", "-input=false", *variables]
    else:
        variables = variables if workdir.since(tofu="1.8.0", terraform=None) else []
        command = ["state", repair.command, *variables]
        if protected:
            addresses = workdir.capture(["state", "list", *variables], hosted).decode(errors="replace")
            check(repair.command, repair.arguments, addresses.splitlines(), protected)
    result = workdir.run(
        [*command, "-no-color", "-lock-timeout=1m", "--", *repair.arguments], hosted, transcript.hold_ending
    )
    transcript.say(transcript.take())
    workdir.checked(result)


def check(command: str, arguments: Sequence[str], addresses: Sequence[str], protected: Sequence[str]) -> None:
    """Refuse an `rm` or `mv` that would take one of the state's `addresses` out of protection."""
    sources = arguments[:1] if command == "mv" else arguments
    for source in sources:
        found = [
            each for each in addresses if each == source or each.startswith((f"{source}.", f"{source}["))
        ]
        # The engine reads more spellings of an address than it prints.
        if not found:
            raise RefusedError(f"{source} is not in the state; write it as `tillage state list` does")
        for address in (each for each in found if protects(protected, each)):
            if command == "rm":
                raise RefusedError(f"{address} is protected, and cannot be forgotten")
            if not protects(protected, arguments[1] + address[len(source) :]):
                raise RefusedError(f"{address} is protected, and would not be at its new address")
