"""`tillage exec`: one of the engine's other commands, on the user's own terminal."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial

import click

from tillage.cli.local import runs
from tillage.cli.local.batch import stopping_on_signals
from tillage.cli.local.targets import Target
from tillage.engine.command import Stop
from tillage.engine.transcript import Transcript
from tillage.errors import RefusedError, TillageError, UsageError

_NEED_NO_INIT = ("init", "fmt", "version", "get", "login", "logout", "metadata")
_NEED_ONLY_THE_STATES_TYPES = ("output", "state")
_REPAIR = ("force-unlock", "state", "workspace")
_TAKE_VARIABLES = ("console", "import", "plan", "refresh", "test")


def execute(target: Target, arguments: Sequence[str]) -> int:
    if not arguments or not arguments[0].replace("-", "").isalpha() or arguments[0].startswith("-"):
        raise UsageError(
            f"name an engine command after `--`, as in: tillage exec {target.name} -- state list"
        )
    name, rest = arguments[0], list(arguments[1:])
    if name in ("apply", "destroy"):
        raise RefusedError(f"`exec` does not {name}, as that would skip the guards; use `tillage {name}`")
    stop = Stop()
    transcript = Transcript(partial(click.echo, err=True, nl=False))
    with runs.opened(target, [], stop, transcript) as (session, workdir, config):
        if name not in _NEED_NO_INIT and not (name == "providers" and rest[:1] == ["lock"]):
            with stopping_on_signals(stop):
                try:
                    session.initialize(config, state=runs.local_state(workdir, config), planning=False)
                except TillageError as error:
                    # What stops `init` may be what this command is to repair. The engine itself
                    # refuses it if the backend is not set up.
                    if name not in _REPAIR or stop.requested:
                        raise
                    transcript.say(f"tillage: running `{name}` although `init` failed: {error}\n")
            stop.check()
        if name == "init":
            rest = [*session.sources.init_options, *rest]
        if name in _TAKE_VARIABLES:
            rest = [*(f"-var-file={file}" for file in target.stack.var_files), *rest]
        with session.hosting(enabled=name in _NEED_ONLY_THE_STATES_TYPES) as hosted:
            sys.stderr.flush()
            env = {"CHECKPOINT_DISABLE": "1", **workdir.env, **hosted, "PWD": str(target.folder)}
            with subprocess.Popen([workdir.engine.path, name, *rest], cwd=target.folder, env=env) as engine:
                # The terminal sends Ctrl-C to the engine itself.
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGTERM, lambda number, _: os.kill(engine.pid, number))
            return engine.returncode if engine.returncode >= 0 else 1
