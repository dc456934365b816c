"""The calls that say where a project's notifications go."""

from collections.abc import Iterator, Sequence

from tillage.api.model import Page
from tillage.api.notifications import TOPICS, Kind, Receiver, Topic
from tillage.client.connection import Connection, project_path


class NotificationCalls:
    _server: Connection

    def add_receiver(
        self,
        project: str | int,
        kind: Kind,
        url: str,
        *,
        secret: str | None = None,
        label: str | None = None,
        topics: Sequence[Topic] = (),
    ) -> Receiver:
        """Without `topics`, it is told of all."""
        body = {"kind": kind, "url": url, "secret": secret, "label": label, "topics": topics or TOPICS}
        return self._server.ask(Receiver, "POST", f"{project_path(project)}/receivers", json=body)

    def receivers(self, project: str | int) -> Iterator[Receiver]:
        return self._server.each(Page[Receiver], f"{project_path(project)}/receivers")

    def remove_receiver(self, project: str | int, receiver_id: int) -> None:
        self._server.send("DELETE", f"{project_path(project)}/receivers/{receiver_id}")

    def test_receiver(self, project: str | int, receiver_id: int) -> Receiver:
        """Send a message now. The result's `error` is None if it was accepted."""
        return self._server.ask(
            Receiver, "POST", f"{project_path(project)}/receivers/{receiver_id}/test", patient=True
        )
