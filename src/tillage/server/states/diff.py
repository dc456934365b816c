"""What differs between two states, by resource. A value that is secret in either shows in neither."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tillage.api.states import AttributeChange, ResourceChange
from tillage.engine.state import path_steps, unwrapped
from tillage.secrets.masking import Masker
from tillage.server.states.contents import Contents, Instance, Output

SENSITIVE = "(sensitive)"
_LONGEST = 2000
# Older engines do not record which attributes the provider's schema calls sensitive.
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|private_key|credential|sensitive|connection_string", re.I
)

Path = tuple[object, ...]


def compare(old: Contents, new: Contents) -> list[ResourceChange]:
    masker, found = Masker(old.secrets | new.secrets), []
    before, after = _items(old), _items(new)
    for address in sorted(before.keys() | after.keys()):
        was, now = before.get(address), after.get(address)
        if was != now and ((attributes := tuple(_changes(was, now, masker))) or not (was and now)):
            found.append(
                ResourceChange(
                    address=address,
                    change="changed" if was and now else "added" if now else "removed",
                    attributes=attributes,
                )
            )
    return found


def _items(contents: Contents) -> dict[str, Instance | Output]:
    outputs = {f"output.{name}": output for name, output in contents.outputs.items()}
    return {address: instance for address, (_, instance) in contents.instances.items()} | outputs


def _changes(
    was: Instance | Output | None, now: Instance | Output | None, masker: Masker
) -> Iterator[AttributeChange]:
    (old, old_marks), (new, new_marks) = _opened(was), _opened(now)
    marks = old_marks | new_marks
    before, after = dict(_leaves(old, marks)), dict(_leaves(new, marks))
    for path in {**before, **after}:
        sides = before.get(path), after.get(path)
        if sides[0] != sides[1]:
            shown = [side and (SENSITIVE if side[1] else masker.mask(side[0])[:_LONGEST]) for side in sides]
            yield AttributeChange(path=masker.mask(_spelt(path)), old=shown[0], new=shown[1])


def _opened(item: Instance | Output | None) -> tuple[Any, set[Path]]:
    if item is None:
        return {}, set()
    if isinstance(item, Output):
        return {"value": item.value}, {("value",)} if item.sensitive else set()
    attributes = msgspec.json.decode(item.attributes)
    marks = {_reached(attributes, path_steps(path)) for path in item.sensitive_attributes or ()}
    status = {"(status)": item.status} if item.status else {}
    return {**attributes, **status} if isinstance(attributes, dict) else status, marks


def _reached(value: Any, steps: list[object]) -> Path:
    """An element of a set has no address, so a path into one marks all of the set."""
    for depth, step in enumerate(steps):
        try:
            value = unwrapped(value)[step]
        except (LookupError, TypeError):
            return tuple(steps[: max(depth, 1)])
    return tuple(steps)


def _leaves(attributes: dict[str, Any], marks: set[Path]) -> Iterator[tuple[Path, tuple[str, bool]]]:
    """Each value as JSON, and whether it is secret. A secret is one leaf, so that its keys stay hidden."""
    pending: list[tuple[Path, Any]] = [((name,), attributes[name]) for name in reversed(attributes)]
    while pending:
        path, value = pending.pop()
        value = unwrapped(value)
        secret = () in marks or path in marks
        secret |= isinstance(value, str | dict | list) and bool(value and _SECRET_NAME.search(str(path[-1])))
        if value and isinstance(value, dict | list) and not secret:
            children = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [((*path, key), child) for key, child in children][::-1]
        elif value is not None:
            yield path, (json.dumps(value, ensure_ascii=False, sort_keys=True), secret)


def _spelt(path: Path) -> str:
    steps = (
        f".{step}" if str(step).isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path[1:]
    )
    return str(path[0]) + "".join(steps)
