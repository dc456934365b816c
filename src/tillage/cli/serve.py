"""`tillage serve`: the server, wired to its built-in runner."""

import contextlib
import os
from pathlib import Path
from typing import Unpack

import click

from tillage.cli.runner import RunnerOptions, build_runner, configure_logging, runner_options, watch_signals
from tillage.errors import TillageError, UsageError


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "tillage"


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=_default_folder,
    help="The server's private folder.  [default: ~/.local/share/tillage]",
)
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:8470", show_default=True)
@click.option("--behind-proxy", is_flag=True, help="A proxy provides TLS, so listen beyond loopback.")
@click.option("--no-runner", is_flag=True, help="Leave all runs to `tillage runner` processes.")
@runner_options
def serve(
    data: Path,
    listen: str,
    behind_proxy: bool,
    no_runner: bool,
    **options: Unpack[RunnerOptions],
) -> None:
    """Start the server. SIGTERM or Ctrl-C lets applies finish; a second one stops them gracefully."""
    from tillage.server import listener
    from tillage.server.server import Server
    from tillage.server.settings import Settings

    if no_runner and (given := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]):
        raise UsageError(f"{', '.join(given)}: that is for the runner that --no-runner turns off")
    configure_logging()
    with contextlib.ExitStack() as opened:
        server = opened.enter_context(
            contextlib.closing(Server(data, Settings.from_environment(), behind_proxy=behind_proxy))
        )
        socket = listener.listen(listen, behind_proxy=behind_proxy)
        url = listener.local_url(socket)
        runner = None
        if not no_runner:
            token, folder = server.tokens.builtin_runner_token, data / "runner"
            runner = build_runner(url, token, folder, options, hidden=(data,))
        stopping = watch_signals(runner)
        server.start(socket, lambda token: click.echo(f"Administrator's token, shown only now: {token}"))
        if runner is not None:
            runner.start()
        click.echo(f"Listening on {url}", err=True)
        while server.healthy and not stopping.wait(1):
            pass
        server.drain()
        if runner is not None:
            click.echo(
                "Stopping once running applies have finished; signal again to interrupt them", err=True
            )
            runner.drain()
        if not stopping.is_set():
            raise TillageError("a part of the server has failed; the cause is above")
