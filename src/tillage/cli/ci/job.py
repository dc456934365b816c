"""Takes a job's stacks one after another, each after those it depends on."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from tillage.cli.ci import forge
from tillage.cli.ci.access import Access
from tillage.cli.ci.artifacts import FOLDER, Artifacts
from tillage.cli.ci.history import History
from tillage.cli.ci.settings import PLANNING, Settings
from tillage.cli.ci.work import Job, Work
from tillage.cli.local.batch import stopping_on_signals
from tillage.cli.local.targets import Target, select
from tillage.engine.command import Stop
from tillage.engine.transcript import Transcript
from tillage.errors import RefusedError, TillageError, UsageError

_WORDING = {
    "approve with --allow-destroy": "set DESTROY=true to allow that",
    ", or approve with --override-policy REASON": "; only a server's run can override a policy",
}


def run(settings: Settings) -> int:
    env, here = dict(os.environ), Path.cwd()
    if env.get("TF_DATA_DIR"):
        raise UsageError("unset TF_DATA_DIR: a job keeps the engine's data in `.terraform`, and removes it")
    pipeline = forge.pipeline(env)
    if settings.writes and pipeline.target is not None:
        raise RefusedError(f"`{settings.command}` does not run in a merge request; merge it first")
    history = History(here, pipeline)
    artifacts = Artifacts(here / FOLDER, settings.project or pipeline.repository, history.commit, pipeline.id)
    targets = _targets(settings, history, artifacts)
    names = tuple(target.name for target in targets)
    if settings.command == "plan":
        artifacts.begin(names)
        artifacts.report([])
    if not targets:
        _say("No stack is affected.")
        return 0
    job = Job(settings, Access(env, settings.project, pipeline), history, artifacts, names, Stop())
    if settings.writes and job.access.unreviewed:
        raise RefusedError(f"the server trusts this job only to plan, not to `{settings.command}`")
    results: dict[Target, tuple[str, int]] = {}
    with stopping_on_signals(job.stop):
        for target in targets:
            failed = [t.name for t in results if results[t][1] and t.stack.name in target.stack.depends_on]
            if job.stop.requested or (failed and settings.writes):
                results[target] = (
                    f"not started, because {failed[0]} did not succeed" if failed else "stopped",
                    1,
                )
            else:
                results[target] = _take(job, target)
    width = max(map(len, names))
    _say("".join(f"\n{target.name:<{width}}  {text}" for target, (text, _) in results.items()))
    # A stack that was never started says nothing of its own.
    statuses = {status for text, status in results.values() if not text.startswith("not started")}
    return min(statuses - {0}, default=0)


def _take(job: Job, target: Target) -> tuple[str, int]:
    speaks = job.settings.command in (*PLANNING, "validate")
    transcript = Transcript(lambda text: _write(text, to_stdout=speaks))
    _say(f"== {target.name}: {job.settings.command}")
    try:
        return Work(job, target, transcript, lambda text: _write(text, to_stdout=True)).do(), 0
    except (TillageError, OSError) as error:
        cause = transcript.masker.mask(str(error)).removeprefix(f"{target.name}: ")
        for theirs, ours in _WORDING.items():
            cause = cause.replace(theirs, ours)
        _say(f"tillage: {target.name}: {cause}")
        return "refused" if isinstance(error, RefusedError) else "failed", getattr(error, "exit_status", 1)


def _targets(settings: Settings, history: History, artifacts: Artifacts) -> list[Target]:
    applies_saved = settings.command == "apply" and settings.saved_plan
    if settings.command == "apply" and settings.saved_plan is None and artifacts.has_plans:
        raise UsageError(
            "this pipeline has a plan job; set TILLAGE_SAVED_PLAN=true to apply its plan, or else false"
        )
    recorded = artifacts.recorded() if applies_saved else ()
    if settings.workpath:
        targets = select([settings.workpath], None, below=False)
        if len(targets) > 1 and settings.writes and settings.command != "apply":
            raise UsageError(f"WORKPATH is several stacks; name one of {', '.join(t.name for t in targets)}")
    elif recorded:
        targets = select(recorded, None, below=False)
    else:
        # Also checks a record of no stacks, which no saved plan vouches for.
        targets = history.affected(_say)
    if applies_saved:
        for target in targets:
            artifacts.require_plan(target.name)
    return targets


def _say(text: str) -> None:
    _write(f"{text}\n", to_stdout=False)


def _write(text: str, *, to_stdout: bool) -> None:
    stream = (sys.stdout if to_stdout else sys.stderr).buffer
    with suppress(OSError):  # a lost log must not break off an apply
        stream.write(text.encode(errors="replace"))
        stream.flush()
