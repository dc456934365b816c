"""A provider's schema, read once and kept split by type so that any subset is cheap to serve."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet

import msgspec

from tillage.engine.cache import locked, write_atomically
from tillage.engine.host.link import OK, UNIMPLEMENTED, Reply
from tillage.engine.host.provider import Provider
from tillage.engine.providers.store import Package
from tillage.sandbox.site import Site, scratch_folder

SCHEMA_CALLS = {5: b"/tfplugin5.Provider/GetSchema", 6: b"/tfplugin6.Provider/GetProviderSchema"}
IDENTITY_CALLS = {version: b"/tfplugin%d.Provider/GetResourceIdentitySchemas" % version for version in (5, 6)}

# Field numbers in the two replies. The maps are resources, data sources, ephemeral resources, list
# resources and actions; functions and everything else stay whole.
_SCHEMA_MAPS, _SCHEMA_DIAGNOSTICS = frozenset({2, 3, 8, 9, 11}), 4
_IDENTITY_MAPS, _IDENTITY_DIAGNOSTICS = frozenset({1}), 2
_CAPABILITIES, _SCHEMA_OPTIONAL = 6, 2

_READ_SECONDS = 120
_KEPT_ENVIRONMENTS = 16
# Any variable may be a switch that changes a schema, so all count unless known not to be one.
_NO_SWITCH = re.compile(
    r"_|PWD|OLDPWD|SHLVL|PATH|HOME|TMPDIR|TERM.*|COLORTERM|COLUMNS|LINES|DISPLAY|WINDOWID|TMUX.*|HOSTNAME|STY"
    r"|(SSH|XDG|DBUS|VSCODE|ITERM|KITTY|DIRENV|PYTEST|TILLAGE|TF_VAR|TF_HTTP|CI|GITLAB_USER|RUNNER|BUILD|JOB"
    r"|ACTIONS)_.*|TF_(WORKSPACE|DATA_DIR|CLI_ARGS.*)|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
    r"|GITHUB_(ACT.*|BASE_REF|ENV|EVENT.*|HEAD_REF|JOB|OUTPUT|PATH|REF.*|RUN.*|SHA|STATE|STEP.*|TRIG.*|WORK.*)"
)
_CREDENTIAL = re.compile(r".*(SECRET|TOKEN|PASSWORD|KEY|KEY_ID|CREDENTIALS|EXPIRATION)")


class Split(msgspec.Struct, frozen=True):
    """A protobuf message as its per-type map entries and the rest."""

    rest: memoryview
    types: dict[str, memoryview]

    def trimmed(self, types: AbstractSet[str] | None) -> bytes:
        names = self.types if types is None else sorted(name for name in types if name in self.types)
        return b"".join([self.rest, *(self.types[name] for name in names)])


class Schema(msgspec.Struct, frozen=True):
    protocol: int
    optional: bool
    """The provider works without having been asked for its schema."""
    main: Split
    identities: Split | None


def load(site: Site, package: Package, env: Mapping[str, str]) -> Schema | None:
    """The schema that the provider gives in this environment, or None if it cannot be hosted."""
    path = package.home / f"schema-{environment_key(env)}"
    if schema := _cached(path.name, package):
        return schema
    with locked(package.home / "lock"):
        if schema := _cached(path.name, package):
            return schema
        if schema := _read(site, package, env):
            for old in sorted(package.home.glob("schema-*"), key=lambda p: -p.stat().st_mtime)[
                _KEPT_ENVIRONMENTS:
            ]:
                old.unlink()
            write_atomically(path, msgspec.msgpack.encode(schema))
        return schema


def environment_key(env: Mapping[str, str]) -> str:
    switches = {
        name: "" if _CREDENTIAL.fullmatch(name) and len(value) > len("enabled") else value
        for name, value in sorted(env.items())
        if not _NO_SWITCH.fullmatch(name)
    }
    return hashlib.sha256(json.dumps(switches).encode()).hexdigest()[:32]


def _cached(name: str, package: Package) -> Schema | None:
    try:
        return msgspec.msgpack.decode((package.home / name).read_bytes(), type=Schema)
    except (OSError, msgspec.DecodeError):
        return None


def _read(site: Site, package: Package, env: Mapping[str, str]) -> Schema | None:
    # Away from the repository: what is learnt here is served to other stacks.
    with scratch_folder() as scratch:
        provider = Provider(site.apart(scratch), package, scratch, env)
        try:
            link = provider.link()
            main, identities = Reply(), Reply()
            for calls, reply in ((SCHEMA_CALLS, main), (IDENTITY_CALLS, identities)):
                link.call(calls[provider.protocol], reply)
                reply.done.wait(_READ_SECONDS)
            if main.status != OK or identities.status not in (OK, UNIMPLEMENTED):
                return None
            return Schema(
                provider.protocol,
                _is_optional(main.message),
                split(main.message, _SCHEMA_MAPS, _SCHEMA_DIAGNOSTICS),
                split(identities.message, _IDENTITY_MAPS, _IDENTITY_DIAGNOSTICS)
                if identities.status == OK
                else None,
            )
        except (OSError, ValueError):
            return None
        finally:
            provider.ask_to_stop()
            provider.stop()


def split(message: bytes, maps: AbstractSet[int], diagnostics: int) -> Split:
    rest = bytearray()
    types: dict[str, bytearray] = {}
    for number, value, whole in _fields(memoryview(message)):
        if number == diagnostics:
            raise ValueError("a reply with diagnostics is not one to remember")
        if number in maps:
            name = next((bytes(key).decode() for field, key, _ in _fields(value) if field == 1), "")
            types.setdefault(name, bytearray()).extend(whole)
        else:
            rest += whole
    return Split(memoryview(rest), {name: memoryview(entries) for name, entries in types.items()})


def _is_optional(message: bytes) -> bool:
    return any(
        field == _SCHEMA_OPTIONAL and bytes(flag) == b"\1"
        for number, value, _ in _fields(memoryview(message))
        if number == _CAPABILITIES
        for field, flag, _ in _fields(value)
    )


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, value and exact bytes. Unknown fields must survive untouched."""
    end = 0
    while (start := end) < len(message):
        tag, value = _varint(message, start)
        if tag & 7 == 0:
            end = _varint(message, value)[1]
        elif tag & 7 == 2:
            length, value = _varint(message, value)
            end = value + length
        elif tag & 7 in (1, 5):
            end = value + (8 if tag & 7 == 1 else 4)
        else:
            raise ValueError("not a protobuf message")
        if end > len(message):
            raise ValueError("a protobuf message was cut short")
        yield tag >> 3, message[value:end], message[start:end]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError("a protobuf number was cut short")
