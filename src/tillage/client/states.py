"""The client's calls about states."""

from collections.abc import Iterator
from datetime import datetime

from tillage.api.model import Page
from tillage.api.stacks import Stack
from tillage.api.states import (
    Address,
    Imported,
    Instance,
    Output,
    RescuedState,
    Resource,
    StateDiff,
    StateVersion,
)
from tillage.client.connection import Connection, project_path
from tillage.errors import UsageError


class StateCalls:
    _server: Connection

    def stack(self, project: str | int, name: str) -> Stack:
        for stack in self._server.each(Page[Stack], f"{project_path(project)}/stacks", name=name):
            return stack
        raise UsageError(f"{project} has no stack {name!r} that you may see; see `tillage stack list`")

    def state_versions(
        self, project: str | int, stack: str, *, deleted: bool = False
    ) -> Iterator[StateVersion]:
        """Newest first. `deleted` lists those that can still be brought back instead."""
        return self._server.each(
            Page[StateVersion], f"{self._stack(project, stack)}/versions", deleted=deleted
        )

    def pull_state(self, project: str | int, stack: str, version: int | None = None) -> bytes:
        if version is not None:
            return self._server.send("GET", f"{self._stack(project, stack)}/versions/{version}")
        if state := self._server.send("GET", f"{self._stack(project, stack)}/state"):
            return state
        raise UsageError(f"Tillage holds no state for {stack}")

    def diff_state(
        self, project: str | int, stack: str, old: int | None = None, new: int | None = None
    ) -> StateDiff:
        """By default, what the last write changed."""
        return self._server.ask(
            StateDiff, "GET", f"{self._stack(project, stack)}/diff", params={"old": old, "new": new}
        )

    def outputs(self, project: str | int, stack: str, *, sensitive: bool = False) -> Iterator[Output]:
        path = f"{self._stack(project, stack)}/outputs"
        return iter(self._server.ask(Page[Output], "GET", path, params={"sensitive": sensitive}).items)

    def state_resources(self, project: str | int, stack: str) -> Iterator[Address]:
        return iter(self._server.ask(Page[Address], "GET", f"{self._stack(project, stack)}/resources").items)

    def state_resource(self, project: str | int, stack: str, address: str) -> Instance:
        return self._server.ask(
            Instance, "GET", f"{self._stack(project, stack)}/resource", params={"address": address}
        )

    def find_resources(
        self,
        text: str | None = None,
        *,
        project: str | None = None,
        type: str | None = None,
        address: str | None = None,
        id: str | None = None,
    ) -> Iterator[Resource]:
        """`text` is a part of the address or id. The others match whole, with `*` for any text."""
        wanted = {"text": text, "project": project, "type": type, "address": address, "id": id}
        return self._server.each(Page[Resource], "/resources", **wanted)

    def roll_back_state(self, project: str | int, stack: str, version: int) -> StateVersion:
        return self._server.ask(
            StateVersion, "POST", f"{self._stack(project, stack)}/versions/{version}/rollback"
        )

    def delete_state(self, project: str | int, stack: str, version: int | None = None) -> None:
        """The whole state, or one old version."""
        self._server.send(
            "DELETE", self._stack(project, stack) + ("/state" if version is None else f"/versions/{version}")
        )

    def undelete_state(self, project: str | int, stack: str, version: int | None = None) -> None:
        part = "" if version is None else f"/versions/{version}"
        self._server.send("POST", f"{self._stack(project, stack)}{part}/undelete")

    def purge_state(self, project: str | int, stack: str) -> None:
        self._server.send("POST", f"{self._stack(project, stack)}/purge")

    def import_state(
        self,
        project: str | int,
        stack: str,
        state: bytes,
        *,
        last: bool = True,
        written_at: datetime | None = None,
        written_by: str | None = None,
        force: bool = False,
    ) -> Imported:
        """Store a state unchanged. Send a history oldest first, with `last=False` until the end."""
        wanted = {"stack": stack, "last": last, "force": force, "written_by": written_by}
        wanted["written_at"] = written_at and written_at.isoformat()
        return self._server.ask(
            Imported, "POST", f"{project_path(project)}/imports", params=wanted, content=state
        )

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

    def _stack(self, project: str | int, name: str) -> str:
        return f"/stacks/{self.stack(project, name).id}"
