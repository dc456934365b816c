"""`tillage audit`."""

import itertools
from datetime import UTC, datetime, timedelta

import click

from tillage.cli.remote import client, duration, json_option, print_list, say

_LISTED = 50


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError:
        return datetime.now(UTC) - timedelta(seconds=duration(text))


@click.command()
@click.option("--project")
@click.option("--stack")
@click.option("--who", help="A user's or a token's name.")
@click.option("--action", help="Such as refused, state.read, or state for all of those.")
@click.option("--since", type=_moment, metavar="WHEN", help="Such as 2027-01-31, or 12h for that long ago.")
@click.option("--until", type=_moment, metavar="WHEN")
@click.option(
    "--limit", type=click.IntRange(min=1), help=f"At most this many.  [default: {_LISTED}; all with --json]"
)
@json_option
def audit(
    since: datetime | None, until: datetime | None, limit: int | None, as_json: bool, **wanted: str | None
) -> None:
    """Read the audit log, newest first. --json exports it."""
    entries = client().audit(since=since, until=until, **wanted)
    print_list(
        itertools.islice(entries, limit or (None if as_json else _LISTED)),
        as_json,
        lambda each: {
            "when": each.at,
            "who": each.who,
            "action": each.action,
            "project": each.project or each.project_id,
            "stack": each.stack,
            "detail": each.detail,
        },
    )
    if not as_json and next(entries, None):
        say("There are older entries; raise --limit to see them.", err=True)
