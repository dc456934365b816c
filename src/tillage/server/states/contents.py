"""The resources and outputs of a state, for people to look at."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tillage.engine import state as engine_state
from tillage.errors import UsageError
from tillage.secrets.masking import Masker

_NULL = msgspec.Raw(b"null")


class Instance(msgspec.Struct):
    attributes: msgspec.Raw = _NULL
    sensitive_attributes: list[list[dict[str, Any]]] | None = None
    index_key: str | int | None = None
    deposed: str = ""
    status: str = ""


class _Resource(msgspec.Struct):
    type: str
    name: str
    mode: str = "managed"
    module: str = ""
    instances: list[Instance] = []


class Output(msgspec.Struct):
    value: Any = None
    type: Any = None
    sensitive: bool = False


class _Outputs(msgspec.Struct):
    version: int = 0
    outputs: dict[str, msgspec.Raw] | None = None


class _State(_Outputs):
    resources: list[_Resource] | None = None


@dataclass(frozen=True)
class Contents:
    instances: dict[str, tuple[str, Instance]]
    """Type and instance, by address."""
    outputs: dict[str, Output]
    secrets: frozenset[str]


def read(data: bytes) -> Contents:
    state = _decode(data, _State)
    known = engine_state.read(data)
    if known is None:
        raise UsageError("the state's resources are not in the form that the engines write")
    instances = {
        address: (resource.type, each)
        for resource in state.resources or ()
        for address, each in _named(resource)
    }
    return Contents(instances, outputs(data), known.secrets)


def raw_outputs(data: bytes) -> dict[str, msgspec.Raw]:
    return _decode(data, _Outputs).outputs or {}


def outputs(data: bytes) -> dict[str, Output]:
    try:
        return {name: msgspec.json.decode(raw, type=Output) for name, raw in raw_outputs(data).items()}
    except (msgspec.DecodeError, RecursionError):
        raise UsageError("the state's outputs are not in the form that the engines write") from None


class _Identified(msgspec.Struct):
    id: msgspec.Raw = _NULL


def inventory(data: bytes) -> list[tuple[str, str, str | None]]:
    """Each instance's type, address and masked id."""
    contents = read(data)
    masker, found = Masker(contents.secrets), []
    for address, (kind, instance) in contents.instances.items():
        try:
            identifier = msgspec.json.decode(msgspec.json.decode(instance.attributes, type=_Identified).id)
        except msgspec.DecodeError:
            identifier = None
        hidden = any(
            path[:1] and path[0].get("value") == "id" for path in instance.sensitive_attributes or ()
        )
        found.append((kind, address, None if hidden or identifier is None else masker.mask(str(identifier))))
    return found


def _decode(data: bytes, form: type[_Outputs]) -> Any:
    try:
        state = msgspec.json.decode(data, type=form)
    except (msgspec.DecodeError, RecursionError):
        raise UsageError("the state is not in the form that the engines write") from None
    if state.version != 4:
        raise UsageError(
            "Tillage cannot look into this state: OpenTofu has encrypted it, or its format is not 4"
        )
    return state


def _named(resource: _Resource) -> Iterator[tuple[str, Instance]]:
    steps = [resource.module, "data" if resource.mode == "data" else "", resource.type, resource.name]
    base = ".".join(filter(None, steps))
    for instance in resource.instances:
        key = "" if instance.index_key is None else f"[{json.dumps(instance.index_key, ensure_ascii=False)}]"
        yield base + key + (f" (deposed {instance.deposed})" if instance.deposed else ""), instance
