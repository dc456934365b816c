"""`tillage state`: read versions of a state, and recover a rescued one."""

import click

from tillage.cli.remote import RemoteGroup, client, json_option, print_list, print_one
from tillage.errors import UsageError


@click.group(cls=RemoteGroup)
def state() -> None:
    """Read versions of a state, and recover a rescued one."""


@state.command()
@click.argument("project")
@click.argument("stack")
@json_option
def versions(project: str, stack: str, as_json: bool) -> None:
    """List the writes of a state, newest first."""
    print_list(
        client().state_versions(project, stack),
        as_json,
        lambda each: {
            "version": each.version,
            "serial": each.serial,
            "bytes": each.size,
            "written": each.created_at,
            "by": each.who,
        },
    )


@state.command()
@click.argument("project")
@click.argument("stack")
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


@state.command()
@click.argument("project")
@click.argument("stack")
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


@state.command()
@click.argument("project")
@click.argument("stack")
@click.argument("rescued_id", metavar="ID", type=int)
@click.option("--force", is_flag=True, help="Even if it does not follow from the current state.")
@json_option
def recover(project: str, stack: str, rescued_id: int, force: bool, as_json: bool) -> None:
    """Make a rescued state the current one, as a new version."""
    version = client().recover_state(project, stack, rescued_id, force=force)
    print_one(version, as_json, {"Version": version.version, "Serial": version.serial})
