"""`tillage state list`, `show`, `mv`, `rm` and `import-resource`."""

from collections.abc import Sequence
from typing import Literal

import click

from tillage.cli.remote import client, harmless, json_option, print_json, say
from tillage.errors import TillageError

_project, _stack = click.argument("project"), click.argument("stack")


@click.command("list")
@_project
@_stack
@json_option
def list_addresses(project: str, stack: str, as_json: bool) -> None:
    """List the resource instances in a state."""
    for resource in client().state_resources(project, stack):
        print_json(resource) if as_json else say(resource.address)


@click.command()
@_project
@_stack
@click.argument("address")
@json_option
def show(project: str, stack: str, address: str, as_json: bool) -> None:
    """Show one resource instance, with its secrets masked."""
    found = client().state_resource(project, stack, address)
    if as_json:
        print_json(found)
    else:
        say("\n".join([address, *(f"    {path} = {value}" for path, value in found.attributes.items())]))


@click.command()
@_project
@_stack
@click.argument("source")
@click.argument("destination")
@json_option
def mv(project: str, stack: str, source: str, destination: str, as_json: bool) -> None:
    """Give a resource or module another address in the state."""
    _repair(project, stack, "mv", [source, destination], as_json)


@click.command()
@_project
@_stack
@click.argument("addresses", nargs=-1, required=True)
@click.option(
    "--allow-destroy", is_flag=True, help="Needed, since forgotten resources are no longer managed."
)
@json_option
def rm(project: str, stack: str, addresses: tuple[str, ...], allow_destroy: bool, as_json: bool) -> None:
    """Forget resources, without destroying them."""
    _repair(project, stack, "rm", addresses, as_json, allow_destroy)


@click.command("import-resource")
@_project
@_stack
@click.argument("address")
@click.argument("identifier", metavar="ID")
@json_option
def import_resource(project: str, stack: str, address: str, identifier: str, as_json: bool) -> None:
    """Bring an existing object into the state, as the engine's `import` does."""
    _repair(project, stack, "import", [address, identifier], as_json)


COMMANDS = (list_addresses, show, mv, rm, import_resource)


def _repair(
    project: str,
    stack: str,
    command: Literal["mv", "rm", "import"],
    arguments: Sequence[str],
    as_json: bool,
    allow_destroy: bool = False,
) -> None:
    server = client()
    started = server.repair_state(project, stack, command, arguments, allow_destroy=allow_destroy)
    say(f"Run {started.id}: {started.note}.", err=True)
    for text in server.logs(started.id, follow=True):
        click.echo(harmless(text), nl=False, err=True)
    ended = server.run(started.id)
    if as_json:
        print_json(ended)
    if ended.status != "applied":
        raise TillageError(f"{stack}: run {ended.id} is {ended.status}: {ended.error or ended.reason}")
