"""Turns new commits into runs. Each poll has a thread of its own, so a slow repository delays no other."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import quote

import sqlalchemy as sa
import structlog

from tillage.api.stacks import Code
from tillage.errors import TillageError
from tillage.hcl.affected import affected, changed_paths
from tillage.hcl.remote_state import link
from tillage.hcl.stacks import surveyed_stacks
from tillage.hcl.survey import Survey
from tillage.hcl.tree import GitTree
from tillage.server.db import blobs
from tillage.server.db.database import Database
from tillage.server.db.news import RECHECK_SECONDS
from tillage.server.db.tables import projects
from tillage.server.errors import NotFoundError
from tillage.server.projects.mirrors import Commit, Mirrors
from tillage.server.projects.records import Project, lock_project, remote_of
from tillage.server.projects.remote import Remote
from tillage.server.stacks.sync import sync

POLL_TOPIC = "poll"
_log = structlog.get_logger()


@dataclass(frozen=True)
class _Reading:
    commit: Commit
    ref: str
    stacks: dict[str, Code]
    affected: frozenset[str]
    authors: frozenset[str]


class Poller:
    def __init__(self, db: Database, mirrors: Mirrors) -> None:
        self._db = db
        self._mirrors = mirrors
        self._turns: dict[int, threading.Lock] = {}
        self._polling: set[int] = set()
        self._wake = threading.Event()
        self._stopped = False
        self.server_urls: tuple[str, ...] = ()

    def run(self) -> None:
        """Poll each project at its interval, until `stop`."""
        with self._db.news.listening(POLL_TOPIC, self._wake.set):
            while not self._stopped:
                pause = RECHECK_SECONDS
                try:
                    pause = min(pause, self._start_due())
                except Exception:
                    _log.exception("cannot schedule polls")
                self._wake.wait(pause)
                self._wake.clear()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def poll(self, project_id: int) -> None:
        """Read the head of the branch, and record the runs it calls for or the reason it cannot be read."""
        with self._turns.setdefault(project_id, threading.Lock()):
            while not self._stopped and not self._attempt(project_id):
                pass

    def _start_due(self) -> float:
        """Returns the seconds until the next poll is due."""
        now = time.time()
        idle = (projects.c.repo.is_not(None), projects.c.id.not_in(self._polling.copy()))
        with self._db.read() as tx:
            due = tx.all(Project, *idle, projects.c.next_poll_at <= now)
            later = sa.select(sa.func.min(projects.c.next_poll_at)).where(
                *idle, projects.c.next_poll_at > now
            )
            soonest: float | None = tx.execute(later).scalar()
        for project in due:
            self._polling.add(project.id)
            threading.Thread(target=self._poll_in_turn, args=(project,), name="poll", daemon=True).start()
        return RECHECK_SECONDS if soonest is None else soonest - now

    def _poll_in_turn(self, project: Project) -> None:
        unclaimed = (projects.c.id == project.id, projects.c.next_poll_at == project.next_poll_at)
        try:
            with self._db.write() as tx:
                # Of several servers that see the poll is due, one gets to move its time on.
                claim = (
                    projects.update().where(*unclaimed).values(next_poll_at=time.time() + projects.c.interval)
                )
                claimed = tx.execute(claim).rowcount
            if claimed:
                self.poll(project.id)
        except NotFoundError:
            pass  # the project was deleted meanwhile
        except Exception:
            _log.exception("cannot record a poll", project=project.name)
            time.sleep(RECHECK_SECONDS)
        finally:
            self._polling.discard(project.id)
            self._wake.set()

    def _attempt(self, project_id: int) -> bool:
        """False if the project changed while its repository was read."""
        with self._db.read() as tx:
            before = tx.find(Project, projects.c.id == project_id)
            if before is None:
                raise NotFoundError("the project has been deleted")
            remote = remote_of(tx, before)
        reading, error = None, None
        try:
            reading = self._read(remote, before.commit, self._state_addresses(before))
        except TillageError as failure:
            error = str(failure)
        except Exception as failure:
            _log.exception("cannot read a repository", project=before.name)
            error = f"cannot read the repository ({type(failure).__name__}); the server's log has more"
        if self._stopped:
            return True
        with self._db.write() as tx:
            project = lock_project(tx, project_id)
            if (remote_of(tx, project), project.commit) != (remote, before.commit):
                return False
            project = tx.change(project, polled_at=time.time())
            if blobs.get_text(tx, project.error_blob) != error:
                blobs.put_text(tx, project.error_blob, error)
            if reading is not None:
                project = tx.change(
                    project, commit=reading.commit.id, ref=reading.ref, subject=reading.commit.subject
                )
                sync(tx, project, reading.stacks, reading.affected, reading.authors)
        return True

    def _state_addresses(self, project: Project) -> list[str]:
        names = (project.id, quote(project.name, safe=""))
        return [
            f"{url}/api/v4/projects/{name}/terraform/state/" for url in self.server_urls for name in names
        ]

    def _read(self, remote: Remote, old: str | None, addresses: list[str]) -> _Reading | None:
        head = self._mirrors.fetch(remote)
        if head.id == old:
            return None
        mirror = self._mirrors.path(remote)
        with GitTree(mirror, head.id) as tree:
            survey = Survey(tree)
            linked = link(survey, surveyed_stacks(survey), addresses)
            found = touched = linked.stacks
            if old is not None and self._mirrors.descends(remote, old, head.id):
                with GitTree(mirror, old) as old_tree:
                    touched = affected(old_tree, tree, changed_paths(mirror, old, head.id))
        stacks = {stack.name: Code.model_validate(stack, from_attributes=True) for stack in found}
        stacks |= {
            name: stacks[name].model_copy(update={"cycle": text}) for name, text in linked.cycles.items()
        }
        authors = self._mirrors.authors(remote, old, head.id)
        return _Reading(
            head, self._mirrors.ref(remote), stacks, frozenset(stack.name for stack in touched), authors
        )
