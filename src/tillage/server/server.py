"""One server: its data folder, database, services, background threads and HTTP listener."""

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path

import uvicorn
from pydantic import SecretStr

from tillage.sandbox.data import owned
from tillage.server import memory, monitoring, upkeep
from tillage.server.access import routes as access_routes
from tillage.server.access.grants import Grants
from tillage.server.access.people import People
from tillage.server.access.tokens import Tokens
from tillage.server.app import create_app
from tillage.server.audit import routes as audit_routes
from tillage.server.audit.service import Audit
from tillage.server.credentials import routes as credential_routes
from tillage.server.credentials.identity import Issuer
from tillage.server.credentials.loans import Loans
from tillage.server.db.database import connect
from tillage.server.db.startup import open_database
from tillage.server.listener import local_url
from tillage.server.projects import routes as project_routes
from tillage.server.projects.mirrors import Mirrors
from tillage.server.projects.poller import Poller
from tillage.server.projects.service import Projects
from tillage.server.rules import routes as rule_routes
from tillage.server.rules.service import ProjectRules
from tillage.server.runs import job_routes
from tillage.server.runs import routes as run_routes
from tillage.server.runs.jobs import Jobs
from tillage.server.runs.service import Runs
from tillage.server.runs.transitions import JOBS_TOPIC
from tillage.server.settings import Settings
from tillage.server.stacks import routes as stack_routes
from tillage.server.stacks.service import Stacks
from tillage.server.states import backend_routes
from tillage.server.states import routes as state_routes

_LAST_REQUESTS_SECONDS = 20


class Server:
    """Constructing one opens its data. Then `start`, `drain` and `close` it, in that order."""

    def __init__(self, folder: Path, settings: Settings, *, behind_proxy: bool = False) -> None:
        memory.tune()
        self._settings = settings
        with contextlib.ExitStack() as opened:
            opened.enter_context(owned(folder))
            engine = connect(_reveal(settings.database_url), folder)
            opened.callback(engine.dispose)
            self.db = db = open_database(engine, _reveal(settings.key), folder / "key")
            self._opened = opened.pop_all()
        self._mirrors = Mirrors(folder / "mirrors", settings.git_timeout_seconds)
        self._poller = Poller(db, self._mirrors)
        self.tokens = Tokens(db)
        self._issuer = Issuer(db)
        self.loans = Loans(db, self._issuer)
        self.jobs = Jobs(db, self._mirrors, self.loans, settings.lease_seconds)
        runs, audit = Runs(db), Audit(db)
        self.app = create_app(
            self.tokens,
            audit,
            [
                backend_routes.routes(db),
                job_routes.routes(db, self.jobs),
                run_routes.routes(db.news, runs),
                project_routes.routes(Projects(db, self._poller)),
                stack_routes.routes(Stacks(db)),
                state_routes.routes(db),
                access_routes.routes(self.tokens, People(db), Grants(db)),
                audit_routes.routes(audit),
                credential_routes.routes(db, self._issuer, self.loans),
                rule_routes.routes(ProjectRules(db)),
                monitoring.routes(runs),
            ],
        )
        self._http = uvicorn.Server(
            uvicorn.Config(
                self.app,
                lifespan="off",
                ws="none",
                proxy_headers=behind_proxy,
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_keep_alive=120,
                timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
            )
        )
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, listener: socket.socket, show_admin_token: Callable[[str], None]) -> None:
        self.tokens.ensure_admin(_reveal(self._settings.admin_token), show_admin_token)
        self.jobs.extend_leases()
        self._issuer.url = (self._settings.public_url or local_url(listener)).rstrip("/")
        work: dict[str, Callable[[], None]] = {
            "http": lambda: self._http.run([listener]),
            "poller": self._poller.run,
            "leases": lambda: upkeep.watch_leases(self.jobs, self._settings.lease_seconds, self._stop),
            "history": lambda: upkeep.tend_history(self.db, self._settings.undo_days, self._stop),
            "loans": lambda: upkeep.tend_loans(self.loans, self._stop),
            "sweeper": lambda: upkeep.sweep_blobs(self.db, self._stop),
        }
        self._threads = [threading.Thread(target=task, name=name, daemon=True) for name, task in work.items()]
        for thread in self._threads:
            thread.start()

    @property
    def healthy(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def drain(self) -> None:
        """Start nothing new, but go on serving the jobs that are running."""
        self._poller.stop()
        self.jobs.draining = True
        self.db.news.announce({JOBS_TOPIC})

    def close(self) -> None:
        self.drain()
        self._stop.set()
        self._mirrors.close()
        self.db.news.close()
        self._http.should_exit = True
        for thread in self._threads:
            thread.join()
        self._opened.close()


def _reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()
