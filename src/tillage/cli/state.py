"""`tillage state`: a state's history and contents."""

import json
import sys
from collections.abc import Callable

import click

from tillage.cli import repair
from tillage.cli.remote import (
    RemoteGroup,
    client,
    harmless,
    json_option,
    print_json,
    print_list,
    print_one,
    say,
)
from tillage.cli.transfer import export_, import_
from tillage.errors import UsageError

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


@click.group(cls=RemoteGroup)
def state() -> None:
    """Read, compare, search, roll back, import and export states."""


for _command in (import_, export_, *repair.COMMANDS):
    state.add_command(_command)


def _of_a_stack(function: Callable[..., None]) -> click.Command:
    return state.command()(click.argument("project")(click.argument("stack")(function)))


@_of_a_stack
@click.option("--deleted", is_flag=True, help="Those that can still be brought back.")
@json_option
def versions(project: str, stack: str, deleted: bool, as_json: bool) -> None:
    """List the writes of a state, newest first."""
    print_list(
        client().state_versions(project, stack, deleted=deleted),
        as_json,
        lambda each: {
            "version": each.version,
            "serial": each.serial,
            "bytes": each.size,
            "written": each.created_at,
            "by": each.who,
            "how": each.origin,
            "commit": (each.commit or "")[:8],
        },
    )


@_of_a_stack
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@json_option
def diff(project: str, stack: str, old: int | None, new: int | None, as_json: bool) -> None:
    """Show what changed between two versions; by default, in the last write. Secrets are masked."""
    found = client().diff_state(project, stack, old, new)
    say(f"Version {found.old} to {found.new}: {len(found.resources) or 'no'} changed", err=True)
    for resource in found.resources:
        if as_json:
            print_json(resource)
            continue
        lines = [f"{_SIGNS[resource.change]} {resource.address}"]
        for each in resource.attributes:
            both = f"{each.old or 'null'} -> {each.new or 'null'}"
            lines.append(f"    {each.path}: {both if resource.change == 'changed' else each.old or each.new}")
        say("\n".join(lines))


@_of_a_stack
@click.argument("name", required=False)
@click.option("--sensitive", is_flag=True, help="Show the sensitive ones too.")
@json_option
def outputs(project: str, stack: str, name: str | None, sensitive: bool, as_json: bool) -> None:
    """List a state's outputs, or print the value of one, even if it is sensitive."""
    found = list(client().outputs(project, stack, sensitive=sensitive or name is not None))
    if name is None:
        print_list(
            found,
            as_json,
            lambda each: {
                "name": each.name,
                "value": "(sensitive)"
                if each.sensitive and not sensitive
                else json.dumps(each.value, ensure_ascii=False),
            },
        )
    elif (chosen := next((each for each in found if each.name == name), None)) is None:
        raise UsageError(f"{stack} has no output {name!r}")
    elif as_json:
        print_json(chosen)
    else:
        text = chosen.value if isinstance(chosen.value, str) else json.dumps(chosen.value)
        # A program gets the value exactly; a terminal, without its control characters.
        print(harmless(text) if sys.stdout.isatty() else text)


@state.command()
@click.argument("text", required=False)
@click.option("--project")
@click.option("--type", metavar="PATTERN", help="Such as 'aws_iam_*'.")
@click.option("--address", metavar="PATTERN")
@click.option("--id", metavar="PATTERN")
@json_option
def search(text: str | None, as_json: bool, **wanted: str | None) -> None:
    """Find resources, in every state that you may read, whose address or id contains TEXT."""
    print_list(
        client().find_resources(text, **wanted),
        as_json,
        lambda each: {"project": each.project, "stack": each.stack, "address": each.address, "id": each.id},
    )


@_of_a_stack
@click.argument("version", type=int)
@json_option
def rollback(project: str, stack: str, version: int, as_json: bool) -> None:
    """Make an old version the current state, as a new version. No resource is changed."""
    made = client().roll_back_state(project, stack, version)
    print_one(made, as_json, {"Version": made.version, "Serial": made.serial})


@_of_a_stack
@click.option("--version", type=int, help="Only this old version.")
def delete(project: str, stack: str, version: int | None) -> None:
    """Delete a state, with time to undo. No resource is destroyed."""
    client().delete_state(project, stack, version)
    say("Deleted. `tillage state undelete` brings it back.", err=True)


@_of_a_stack
@click.option("--version", type=int, help="Only this version.")
def undelete(project: str, stack: str, version: int | None) -> None:
    """Bring back a deleted state."""
    client().undelete_state(project, stack, version)
    say("Brought back.", err=True)


@_of_a_stack
def purge(project: str, stack: str) -> None:
    """Erase a deleted state with all its versions, for good, and free its name."""
    client().purge_state(project, stack)
    say("Purged.", err=True)


@_of_a_stack
@click.option("--version", type=int, help="This version instead of the current one.")
@click.option("--rescued", "rescued_id", type=int, metavar="ID", help="This rescued state instead.")
def pull(project: str, stack: str, version: int | None, rescued_id: int | None) -> None:
    """Print a state exactly as it was written, secrets included."""
    if rescued_id is None:
        click.echo(client().pull_state(project, stack, version), nl=False)
    elif version is None:
        click.echo(client().pull_rescued(project, stack, rescued_id), nl=False)
    else:
        raise UsageError("give --version or --rescued, not both")


@_of_a_stack
@json_option
def rescued(project: str, stack: str, as_json: bool) -> None:
    """List states that could not be saved and were kept aside."""
    print_list(
        client().rescued_states(project, stack),
        as_json,
        lambda each: {
            "id": each.id,
            "from": each.who,
            "kept": each.created_at,
            "serial": each.serial,
            "recovered as version": each.recovered_as,
        },
    )


@_of_a_stack
@click.argument("rescued_id", metavar="ID", type=int)
@click.option("--force", is_flag=True, help="Even if it does not follow from the current state.")
@json_option
def recover(project: str, stack: str, rescued_id: int, force: bool, as_json: bool) -> None:
    """Make a rescued state the current one, as a new version."""
    version = client().recover_state(project, stack, rescued_id, force=force)
    print_one(version, as_json, {"Version": version.version, "Serial": version.serial})
