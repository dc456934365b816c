"""`tillage runner`, and the options that it shares with `tillage serve`."""

import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tillage.errors import UsageError
from tillage.runner.settings import DEFAULT_SLOTS, RunnerSettings

if TYPE_CHECKING:
    from tillage.runner.loop import Runner


def runner_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--pass-env", metavar="NAME", multiple=True, help="Give every run this variable."),
        click.option("--unconfined", is_flag=True, help="Let runs read and write all that this user can."),
        click.option(
            "--slots", type=click.IntRange(1, 256), help="Runs at once. Default: two for each core."
        ),
    ):
        command = option(command)
    return command


def build_runner(
    url: str,
    token: str,
    folder: Path,
    *,
    slots: int | None,
    unconfined: bool,
    pass_env: tuple[str, ...],
    hidden: tuple[Path, ...] = (),
) -> "Runner":
    from tillage.runner.loop import Runner

    return Runner(url, token, RunnerSettings(folder, slots or DEFAULT_SLOTS, unconfined, pass_env, hidden))


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="tillage-runner",
    show_default=True,
    help="Holds running jobs. Keep it across restarts.",
)
@runner_options
def runner(data: Path, slots: int | None, unconfined: bool, pass_env: tuple[str, ...]) -> None:
    """Execute the runs of the server at TILLAGE_URL, with the runner token in TILLAGE_TOKEN."""
    url, token = os.environ.get("TILLAGE_URL"), os.environ.get("TILLAGE_TOKEN")
    if not url or not token:
        raise UsageError("set TILLAGE_URL, and TILLAGE_TOKEN to a token made with `--role runner`")
    worker = build_runner(url, token, data, slots=slots, unconfined=unconfined, pass_env=pass_env)
    ending = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: worker.interrupt() if ending.is_set() else ending.set())
    worker.start()
    click.echo(f"Taking runs from {url}", err=True)
    ending.wait()
    click.echo("Finishing applies. Signal again to stop them early, with their state saved.", err=True)
    worker.drain()
