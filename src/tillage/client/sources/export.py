"""Writes states as plain, private files. Each name gets a folder of its own, on any file system."""

import contextlib
import gc
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tillage.api.projects import Project
from tillage.api.stacks import Stack
from tillage.api.states import StateVersion
from tillage.client.client import Client
from tillage.client.sources.folder import INDEX, UNFINISHED, Entry, Saved
from tillage.client.sources.offer import Outcome
from tillage.errors import TillageError, UsageError

_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_/-]{0,99}")
_ATTEMPTS = 3


def folder_name(name: str) -> str:
    """Any name that could clash with another, or is not portable, is told apart by its digest."""
    if _PLAIN.fullmatch(name):
        return name.replace("/", "+")
    hint = re.sub(r"\W+", "-", name).strip("-")[:40] or "_"
    return f"{hint}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def export(client: Client, folder: Path, project: str | None, *, history: bool) -> Iterator[Outcome]:
    projects = list(client.projects()) if project is None else [client.project(project)]
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty; export into a new folder")
        for name in (UNFINISHED, INDEX):
            _write(folder, name, b"")
    except OSError as error:
        raise UsageError(f"cannot export into {folder}: {error.strerror}") from None
    whole = True
    for each in projects:
        for stack in client.stacks(each.id):
            try:
                yield _export(client, folder, each, stack, history)
            except (TillageError, OSError) as error:
                whole = False
                yield Outcome(project=each.name, stack=stack.name, status="failed", notes=(str(error),))
    if whole:
        (folder / UNFINISHED).unlink()


def _export(client: Client, folder: Path, project: Project, stack: Stack, history: bool) -> Outcome:
    if not (stack.state_deleted_at or stack.state_version):
        with contextlib.suppress(UsageError):  # there is none; but one whose import has begun is refused
            client.pull_state(project.id, stack.name)
    if stack.state_deleted_at or not stack.state_version:
        deleted = "it is deleted; see `tillage state undelete`"
        why = deleted if stack.state_deleted_at else "Tillage holds no state for it"
        return Outcome(project=project.name, stack=stack.name, status="skipped", notes=(why,))
    home = f"{folder_name(project.name)}/{folder_name(stack.name)}"

    def save(name: str, version: StateVersion, state: bytes) -> Saved:
        gc.collect(1)  # httpx keeps each body in a reference cycle
        _write(folder, f"{home}/{name}", state)
        return Saved(f"{home}/{name}", version.serial, version.created_at, version.who)

    head, state = _current(client, project.id, stack.name)
    current = save("terraform.tfstate", head, state)
    del state
    earlier, doubts = [], []
    for version in reversed(list(client.state_versions(project.id, stack.name))) if history else ():
        try:
            if (number := version.version) < head.version:
                name = f"history/{number:06}.tfstate"
                earlier.append(save(name, version, client.pull_state(project.id, stack.name, number)))
        except TillageError as error:
            doubts.append(f"version {version.version} is left out: {error}")
    with (folder / INDEX).open("ab") as index:
        index.write(
            msgspec.json.encode(Entry(project.name, project.id, stack.name, current, earlier)) + b"\n"
        )
    remarks = [f"it is locked by {stack.lock.who}, who may be changing it"] if stack.lock else []
    if any(each.recovered_as is None for each in client.rescued_states(project.id, stack.name)):
        remarks.append("its rescued states are not exported; see `tillage state rescued`")
    return Outcome(
        project=project.name,
        stack=stack.name,
        status="incomplete" if doubts else "exported",
        versions=len(earlier) + 1,
        serial=head.serial,
        path=str(folder / current.path),
        notes=(*doubts, *remarks),
    )


def _current(client: Client, project_id: int, stack: str) -> tuple[StateVersion, bytes]:
    """Read as an engine reads it, since by its number a half-imported state would pass for current."""
    for _ in range(_ATTEMPTS):
        head = next(client.state_versions(project_id, stack), None)
        state = client.pull_state(project_id, stack)
        if head and head.version == client.stack(project_id, stack).state_version:
            return head, state
    raise TillageError("it keeps being written; export again once its apply has ended")


def _write(folder: Path, name: str, content: bytes) -> None:
    for parent in reversed(Path(name).parents):
        (folder / parent).mkdir(0o700, exist_ok=True)
    with open(folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        except OSError:
            (folder / name).unlink()  # half a state must not pass for one
            raise
