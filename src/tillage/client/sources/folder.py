"""A folder that `export` wrote. Its index holds the names, authors and times that state files lack."""

import os
from collections import defaultdict
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec

from tillage.client.sources.offer import Offer, Version
from tillage.errors import TillageError, UsageError

INDEX = "index.jsonl"
UNFINISHED = "UNFINISHED"


class Saved(msgspec.Struct):
    path: str
    serial: int
    written_at: datetime
    written_by: str


class Entry(msgspec.Struct):
    project: str
    project_id: int
    stack: str
    current: Saved
    history: list[Saved]
    """Oldest first."""


def offers(folder: Path) -> dict[tuple[str, int], list[Offer]]:
    """By the name and id of their project."""
    if os.path.lexists(marker := folder / UNFINISHED):
        raise UsageError(
            f"the export into {folder} was cut short or lacks states; "
            f"export again, or delete {marker} to import those that it has"
        )
    try:
        entries = msgspec.json.Decoder(Entry).decode_lines((folder / INDEX).read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{folder} is not a folder that `tillage state export` wrote: {error}") from None
    found = defaultdict(list)
    for entry in entries:
        found[entry.project, entry.project_id].append(_offer(folder, entry))
    return found


def _offer(folder: Path, entry: Entry) -> Offer:
    def version(saved: Saved) -> Version:
        return Version(partial(_read, folder, saved.path), saved.serial, saved.written_at, saved.written_by)

    # An imported history rises in serial, which `state push -force` may have turned back.
    rising = [entry.current]
    for saved in reversed(entry.history):
        if saved.serial < rising[-1].serial:
            rising.append(saved)
    dropped = len(entry.history) + 1 - len(rising)
    return Offer(
        entry.stack,
        version(entry.current),
        lambda above, _: [version(saved) for saved in reversed(rising[1:]) if saved.serial > above],
        remark=f"old versions left out, as the serial was later turned back: {dropped}" if dropped else None,
    )


def _read(folder: Path, name: str) -> bytes | None:
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise TillageError(f"{name} is outside {folder}")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
        raise TillageError(f"cannot read {name!r}: {error}") from None
