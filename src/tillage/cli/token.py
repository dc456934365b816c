"""`tillage token`: create and revoke tokens."""

from typing import TYPE_CHECKING

import click

from tillage.cli.remote import RemoteGroup, client, json_option, print_json, print_list, say
from tillage.errors import UsageError

if TYPE_CHECKING:
    from tillage.api.tokens import Role


@click.group(cls=RemoteGroup)
def token() -> None:
    """Create and revoke tokens."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["viewer", "planner", "applier", "admin", "runner"]), required=True)
@click.option("--project", help="The project in which the role holds.")
@click.option("--all-projects", is_flag=True, help="The role holds on the whole server.")
@click.option("--stacks", metavar="GLOB", help="Only these stacks of the project, such as '*/iam'.")
@json_option
def create(
    name: str, role: "Role", project: str | None, all_projects: bool, stacks: str | None, as_json: bool
) -> None:
    """Print a new token. It cannot be shown again."""
    if role != "runner" and (project is not None) == all_projects:
        raise UsageError("give either --project or --all-projects")
    issued = client().create_token(name, role, project=project, stacks=stacks)
    if as_json:
        print_json(issued)
    else:
        click.echo(issued.secret)


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens that are valid."""
    print_list(
        client().tokens(),
        as_json,
        lambda each: {
            "id": each.id,
            "name": each.name,
            "role": each.role,
            "project": each.project or "(all)",
            "stacks": each.stacks,
            "created": each.created_at,
        },
    )


@token.command()
@click.argument("name_or_id")
def revoke(name_or_id: str) -> None:
    """End a token at once."""
    server = client()
    found = [each for each in server.tokens() if name_or_id in (str(each.id), each.name)]
    found = [each for each in found if str(each.id) == name_or_id] or found
    if len(found) != 1:
        raise UsageError(f"{len(found)} tokens match {name_or_id!r}; give an id from `tillage token list`")
    server.revoke_token(found[0].id)
    say(f"Revoked {found[0].name}.", err=True)
