"""Borrows a stack's credentials from a server, for one command or job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from tillage.api.credentials import Phase
from tillage.cli.local.keeping import Server
from tillage.cli.local.supplied import Supply
from tillage.client import Client


@dataclass(frozen=True)
class Borrower:
    url: str
    token: str = field(repr=False)
    project: str
    purpose: Literal["exec", "ci"]

    @contextmanager
    def supply(self, stack: str, phase: Phase, *, only_backend: bool = False) -> Iterator[Supply]:
        with (
            Client(self.url, self.token) as client,
            client.borrowed(self.project, stack, phase, self.purpose, only_backend=only_backend) as loan,
        ):
            server = Server(self.url.rstrip("/"), self.token.strip(), loan.state_path, loan.backend)
            yield Supply(loan.project, loan.inputs, loan.rules, server, loan.plan_key)
