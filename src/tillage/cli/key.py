"""`tillage key`: the master keys."""

import click

from tillage.cli.remote import RemoteGroup, client, json_option, print_json, print_list, say
from tillage.errors import TillageError


@click.group(cls=RemoteGroup)
def key() -> None:
    """See and rotate the master key."""


@key.command()
@json_option
def status(as_json: bool) -> None:
    """Count the stored values that need each key."""
    print_list(
        client().master_keys(),
        as_json,
        lambda each: {
            "fingerprint": each.fingerprint,
            "status": "current" if each.current else "held" if each.held else "missing",
            "blobs": each.blobs,
        },
    )


@key.command()
@json_option
def rotate(as_json: bool) -> None:
    """Move everything to a new master key, while the server serves.

    A server with SQLite and a key file makes the key. Any other uses the first that it was given.
    """
    done = client().rotate_key()
    if as_json:
        print_json(done)
    else:
        say(f"Moved {done.rewrapped} values to the key {done.fingerprint}.")
    if done.generated:
        say("Copy the server's key file now: backups from here on need the new key.", err=True)
    if done.remaining:
        raise TillageError(
            f"{done.remaining} values still need another key: a server was stopping or has another key "
            "first, or they are damaged. Keep the old keys, and rotate again"
        )
