"""What a source has to give, and what became of it. Contents are fetched only when they are needed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tillage.api.model import Response

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Version:
    fetch: Callable[[], bytes | None]
    """Gives None if the source does not have it after all."""
    serial: int | None = None
    written_at: datetime | None = None
    written_by: str | None = None
    guessed: bool = False
    """The source cannot list versions, so this serial may never have existed."""


@dataclass(frozen=True)
class Offer:
    stack: str
    current: Version | None
    earlier: Callable[[int, int], Iterable[Version]] = lambda *_: ()
    """The history between two serials, oldest first."""
    remark: str | None = None
    doubt: str | None = None
    """Why the import cannot be taken for complete, even if all of it arrives."""


class Outcome(Response):
    project: str
    stack: str
    status: Literal["imported", "exported", "unchanged", "skipped", "incomplete", "refused", "failed"]
    versions: int = 0
    serial: int | None = None
    path: str | None = None
    notes: tuple[str, ...] = ()


def locked(holder: str | None) -> str:
    by = f" by {holder}" if holder else ""
    return f"it is locked{by} at the source, where an apply may be changing it; import again once it is free"
