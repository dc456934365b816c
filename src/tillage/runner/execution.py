"""The two phases of a run. A plan leaves a bundle, from which any runner can apply it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tillage.api.jobs import Ended, EngineVersion, Job, Planned
from tillage.client.jobs import JobsClient
from tillage.engine.cache import cache_dir
from tillage.engine.choice import Preference, choose
from tillage.engine.command import KilledError, Stop
from tillage.engine.initialize import Needs
from tillage.engine.install.select import Engine, select_engine
from tillage.engine.options import parse
from tillage.engine.providers import lockfile
from tillage.engine.providers.sources import Sources
from tillage.engine.session import Session
from tillage.engine.transcript import Transcript
from tillage.engine.workdir import Workdir
from tillage.errors import TillageError
from tillage.hcl.affected import affected
from tillage.hcl.tree import DiskTree
from tillage.runner import archive, backend
from tillage.runner.backend import Keeper
from tillage.runner.confinement import Confinement
from tillage.runner.contact import patiently
from tillage.runner.desk import Desk, Entry
from tillage.runner.state_copy import StateCopy
from tillage.sandbox.site import scratch_folder

_ERRORED = "errored.tfstate"
_STALE = re.compile(r"Error: Saved plan (is stale|does not match the given state)")
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASS|KEY|CREDENTIAL|ENCRYPTION|CONN", re.IGNORECASE)


class Manifest(msgspec.Struct, frozen=True):
    """What an apply must know of its plan. Runs cannot write to it."""

    needs: Needs
    kept_by: Keeper
    folder: str
    """The stack's real folder, below the source."""
    seen_as: str
    secrets: set[str]


@dataclass(frozen=True)
class Execution:
    job: Job
    client: JobsClient
    confinement: Confinement
    desk: Desk
    transcript: Transcript
    stop: Stop

    def plan(self) -> Planned:
        job, desk = self.job, self.desk
        folder = self._check_out()
        engine, config = choose(
            DiskTree(desk.source, confined=True),
            job.path,
            Preference(job.wanted_engine, job.wanted_version),
            Preference(job.pinned_engine.name, job.pinned_engine.version)
            if job.pinned_engine
            else Preference(),
            cache_dir(),
        )
        kept_by = backend.keeper(config.root, job)
        # A plan changes nothing, and one that holds no lock can leave none behind.
        arguments = ["-lock=false", *(["-destroy"] if job.destroy else [])]
        with self._session(folder, engine, kept_by, arguments) as (session, workdir):
            stored = None if kept_by is Keeper.OWN else self._fetch_state()
            backend.supply(workdir, kept_by, job, stored or b"")
            session.initialize(
                config, pins=lockfile.read((job.pinned_providers or "").encode()), state=stored
            )
            self.transcript.say(f"Using {', '.join(session.versions)}\n")
            found = backend.describe(workdir, kept_by, config.root, job, empty=session.state_was_empty)
            providers = workdir.read(folder / lockfile.NAME)
            plan = session.plan()
            if plan.has_changes:
                where = workdir.relative(folder), str(workdir.site.inside(folder))
                self._upload(
                    session, Manifest(session.needs, kept_by, *where, self.transcript.masker.secrets)
                )
        return Planned(
            has_changes=plan.has_changes,
            changes=plan.changes,
            engine=EngineVersion(name=engine.name, version=engine.version),
            providers=providers.decode(errors="replace") if providers else None,
            backend=found,
            types=None if session.needs.types is None else tuple(sorted(session.needs.types)),
        )

    def apply(self) -> Ended:
        job, desk = self.job, self.desk
        self._download("bundle", desk.bundle)
        manifest = msgspec.json.decode((desk.bundle / "manifest.json").read_bytes(), type=Manifest)
        folder = desk.source / manifest.folder
        self.transcript.masker.add(manifest.secrets)
        with self._session(folder, self._plans_engine(), manifest.kept_by, ["-lock-timeout=1m"]) as opened:
            session, workdir = opened
            if str(workdir.site.inside(folder)) != manifest.seen_as:
                raise TillageError(
                    f"the plan was made in {manifest.seen_as}, and this runner would apply it elsewhere; "
                    "confine all runners, or give unconfined ones the same folder"
                )
            shutil.move(desk.bundle / "plan", session.plan_file)
            session.resume(manifest.needs)
            copy = backend.copy_path(folder, job) if manifest.kept_by is Keeper.COPY else None
            unsaved = [folder / _ERRORED, *([copy] if copy else [])]
            for path in unsaved:
                workdir.writer.remove(path)
            desk.write(Entry(job=job, unsaved=tuple(map(workdir.relative, unsaved))))
            try:
                with StateCopy(self.client, job, workdir, copy).held() if copy else nullcontext():
                    session.apply()
            except KilledError as error:
                return Ended(outcome="interrupted", error=str(error))
            except TillageError as error:
                if not _STALE.match(str(error)):
                    raise
                return Ended(outcome="stale", error="the state has changed since the plan was made")
        return Ended(outcome="applied")

    def _check_out(self) -> Path:
        desk = self.desk
        hollow = self._download("source", desk.source)
        desk.tmp.mkdir()
        folder = (desk.source / self.job.path).resolve()
        if not folder.is_relative_to(desk.source):
            raise TillageError(f"{self.job.path} leads outside the repository")
        tree = DiskTree(desk.source, confined=True)
        if hollow and any(stack.name == self.job.stack for stack in affected(tree, tree, hollow)):
            raise TillageError(
                f"the stack may read a git submodule or LFS file ({', '.join(hollow[:3])}), "
                "which runs do not fetch"
            )
        backend.discard(folder / ".terraform")
        return folder

    def _plans_engine(self) -> Engine:
        used = self.job.pinned_engine
        assert used
        return select_engine(
            used.name,
            wanted_version=f"= {used.version}",
            version_files={},
            required=(),
            pinned_version=None,
            cache=cache_dir(),
        )

    @contextmanager
    def _session(
        self, folder: Path, engine: Engine, kept_by: Keeper, arguments: list[str]
    ) -> Iterator[tuple[Session, Workdir]]:
        job, desk, passed = self.job, self.desk, self.confinement.passed
        self.transcript.masker.add([job.state_token, *(passed[n] for n in passed if _SECRET_NAME.search(n))])
        options = parse(["-no-color", *arguments, *(f"-var-file={name}" for name in job.var_files)])
        sources = replace(Sources.of(os.environ, engine.name), overridden=frozenset())
        with scratch_folder() as scratch:
            site = self.confinement.site(desk.source, desk.tmp, scratch, [desk.lock])
            env = self.confinement.environment(site) | backend.environment(kept_by, job, self.client.url)
            workdir = Workdir(site, folder, engine, env, self.stop)
            with Session(workdir, sources, cache_dir(), self.transcript, options) as session:
                yield session, workdir

    def _fetch_state(self) -> bytes:
        return patiently(lambda: self.client.read_state(self.job), lambda: self.stop.requested)

    def _download(self, what: str, folder: Path) -> list[str]:
        folder.mkdir(parents=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            patiently(lambda: self.client.download(self.job, what, file), lambda: self.stop.requested)
            return archive.unpack(file, folder)

    def _upload(self, session: Session, manifest: Manifest) -> None:
        bundle = self.desk.bundle
        (bundle / "manifest.json").write_bytes(msgspec.json.encode(manifest))
        saved = DiskTree(session.plan_file.parent, confined=True).open(session.plan_file.name)
        assert saved
        with saved, open(bundle / "plan", "xb") as copy:
            shutil.copyfileobj(saved, copy)
        with tempfile.TemporaryFile(dir=bundle.parent) as file:
            archive.pack(bundle, file)
            patiently(lambda: self.client.upload_bundle(self.job, file), lambda: self.stop.requested)
