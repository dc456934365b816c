"""The public Python API. Each method is one thing a person can do with a server."""

import math
import time
from collections.abc import Iterator
from typing import Self
from urllib.parse import quote

from tillage.api.model import Page
from tillage.api.projects import Approval, Project
from tillage.api.runs import MOVING, Log, Run, RunDetail, Status
from tillage.api.stacks import Stack
from tillage.api.states import RescuedState, StateVersion
from tillage.api.tokens import IssuedToken, Role, Token
from tillage.client.connection import Connection
from tillage.errors import TillageError, UsageError

_LONG_POLL_SECONDS = 30


class Client:
    """Talks to the server at `url` (default: TILLAGE_URL) with `token` (default: TILLAGE_TOKEN).

    Raises `UsageError` for a wrong request or name, `RefusedError` when a guard says no, and
    `TillageError` for anything else. A project is given by its name or its id.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._server = Connection(url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def create_project(
        self,
        name: str,
        *,
        repo: str | None = None,
        branch: str | None = None,
        interval: float = 30,
        approve: Approval = "manual",
        forge_token: str | None = None,
    ) -> Project:
        body = {"name": name, "repo": repo, "branch": branch, "interval": interval, "approve": approve}
        return self._server.ask(Project, "POST", "/projects", json={**body, "forge_token": forge_token})

    def update_project(
        self,
        project: str | int,
        *,
        repo: str | None = None,
        branch: str | None = None,
        interval: float | None = None,
        approve: Approval | None = None,
        forge_token: str | None = None,
    ) -> Project:
        """None leaves a setting as it is."""
        body = {"repo": repo, "branch": branch, "interval": interval, "approve": approve}
        return self._server.ask(
            Project, "PATCH", _project(project), json={**body, "forge_token": forge_token}
        )

    def projects(self) -> Iterator[Project]:
        return self._server.each(Page[Project], "/projects")

    def project(self, project: str | int) -> Project:
        return self._server.ask(Project, "GET", _project(project))

    def poll(self, project: str | int) -> Project:
        """Read the branch now. On return its runs are queued, or the project's `error` says why not."""
        return self._server.ask(Project, "POST", f"{_project(project)}/poll", patient=True)

    def delete_project(self, project: str | int) -> None:
        self._server.send("DELETE", _project(project))

    def stacks(self, project: str | int) -> Iterator[Stack]:
        return self._server.each(Page[Stack], f"{_project(project)}/stacks")

    def stack(self, project: str | int, name: str) -> Stack:
        for stack in self._server.each(Page[Stack], f"{_project(project)}/stacks", name=name):
            return stack
        raise UsageError(f"{project} has no stack {name!r} that you may see; see `tillage stack list`")

    def move_stack(self, project: str | int, name: str, to: str) -> Stack:
        return self._server.ask(Stack, "POST", f"{self._stack(project, name)}/move", json={"to": to})

    def unlock_stack(self, project: str | int, name: str) -> Stack:
        return self._server.ask(Stack, "POST", f"{self._stack(project, name)}/unlock")

    def state_versions(self, project: str | int, stack: str) -> Iterator[StateVersion]:
        """Newest first."""
        return self._server.each(Page[StateVersion], f"{self._stack(project, stack)}/versions")

    def pull_state(self, project: str | int, stack: str, version: int | None = None) -> bytes:
        found = self.stack(project, stack)
        if version is None and not found.state_version:
            raise UsageError(f"Tillage holds no state for {stack}")
        wanted = found.state_version if version is None else version
        return self._server.send("GET", f"/stacks/{found.id}/versions/{wanted}")

    def rescued_states(self, project: str | int, stack: str) -> Iterator[RescuedState]:
        """Newest first."""
        return self._server.each(Page[RescuedState], f"{self._stack(project, stack)}/rescued")

    def pull_rescued(self, project: str | int, stack: str, rescued_id: int) -> bytes:
        return self._server.send("GET", f"{self._stack(project, stack)}/rescued/{rescued_id}")

    def recover_state(
        self, project: str | int, stack: str, rescued_id: int, *, force: bool = False
    ) -> StateVersion:
        path = f"{self._stack(project, stack)}/rescued/{rescued_id}/recover"
        return self._server.ask(StateVersion, "POST", path, json={"force": force})

    def start_run(
        self, project: str | int, stack: str, *, destroy: bool = False, upgrade: bool = False
    ) -> RunDetail:
        body = {"stack": stack, "destroy": destroy, "upgrade": upgrade}
        return self._server.ask(RunDetail, "POST", f"{_project(project)}/runs", json=body)

    def runs(
        self, project: str | int, *, stack: str | None = None, status: Status | None = None
    ) -> Iterator[Run]:
        """Newest first."""
        return self._server.each(Page[Run], f"{_project(project)}/runs", stack=stack, status=status)

    def run(self, run_id: int) -> RunDetail:
        return self._server.ask(RunDetail, "GET", f"/runs/{run_id}")

    def wait(self, run_id: int, timeout: float = math.inf) -> RunDetail:
        """Return the run once it waits for a person or has ended."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(_LONG_POLL_SECONDS, max(0, deadline - time.monotonic()))
            run = self._server.ask(RunDetail, "GET", f"/runs/{run_id}", params={"wait": seconds})
            if run.status not in MOVING:
                return run
            if time.monotonic() >= deadline:
                raise TillageError(f"run {run_id} is still {run.status} after {timeout:g} seconds")

    def logs(self, run_id: int, *, follow: bool = False) -> Iterator[str]:
        """The log in pieces. `follow` goes on until the run waits for a person or has ended."""
        params = {"cursor": 0, "wait": _LONG_POLL_SECONDS if follow else 0}
        while True:
            log = self._server.ask(Log, "GET", f"/runs/{run_id}/log", params=params)
            if log.text:
                yield log.text
            if not log.more and not (follow and log.status in MOVING):
                return
            params["cursor"] = log.next

    def approve(self, run_id: int, *, allow_destroy: bool = False) -> RunDetail:
        body = {"allow_destroy": allow_destroy}
        return self._server.ask(RunDetail, "POST", f"/runs/{run_id}/approve", json=body)

    def discard(self, run_id: int) -> RunDetail:
        return self._server.ask(RunDetail, "POST", f"/runs/{run_id}/discard")

    def cancel(self, run_id: int) -> RunDetail:
        return self._server.ask(RunDetail, "POST", f"/runs/{run_id}/cancel")

    def create_token(
        self, name: str, role: Role, *, project: str | None, stacks: str | None = None
    ) -> IssuedToken:
        """With `project=None`, the role holds in every project."""
        body = {"name": name, "role": role, "project": project, "stacks": stacks}
        return self._server.ask(IssuedToken, "POST", "/tokens", json=body)

    def tokens(self) -> Iterator[Token]:
        return self._server.each(Page[Token], "/tokens")

    def revoke_token(self, token_id: int) -> None:
        self._server.send("DELETE", f"/tokens/{token_id}")

    def _stack(self, project: str | int, name: str) -> str:
        return f"/stacks/{self.stack(project, name).id}"


def _project(project: str | int) -> str:
    if not str(project).strip(".") or "/" in str(project):
        raise UsageError(f"there is no project {project!r}")
    return f"/projects/{quote(str(project), safe='')}"
