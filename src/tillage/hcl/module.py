"""What one folder of configuration declares, by the engine's own rules for files and overrides."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from tillage.hcl.syntax import UNKNOWN, Block, Body, parse
from tillage.hcl.tree import Kind, Tree, child

Engine = Literal["tofu", "terraform"]

_FILE = re.compile(r"(?P<stem>[^.].*)\.(?P<dialect>tf|tofu)(?P<json>\.json)?", re.DOTALL)
_OVERRIDE = re.compile(r"(?:^|_)override\.(?:tf|tofu)(?:\.json)?\Z")
_TYPED = ("resource", "data", "ephemeral", "action", "list")
_INDEX = re.compile(r'"(?:[^"\\]|\\.)*"|\[[^\[\]"]*\]')


@dataclass(frozen=True, slots=True)
class Call:
    """A `module` block. Its source and version are None unless they are literal."""

    name: str
    source: str | None
    version: str | None

    @property
    def is_local(self) -> bool:
        return self.source is not None and self.source.startswith(("./", "../", ".\\", "..\\"))


@dataclass(frozen=True, slots=True)
class Backend:
    """A `backend` block, or a `cloud` block as type "cloud". A nested block is a dictionary."""

    type: str
    settings: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Variable:
    ephemeral: bool
    sensitive: bool


@dataclass(frozen=True, slots=True)
class Module:
    files: tuple[str, ...]
    """The configuration files, as paths in the tree."""
    calls: tuple[Call, ...]
    required_versions: tuple[str, ...]
    providers: Mapping[str, tuple[str, ...]]
    """Version constraints by source, for declared and implied providers."""
    types: frozenset[str]
    """Every resource, data source, ephemeral, action and list type that the module may need."""
    variables: Mapping[str, Variable]
    backend: Backend | None
    runs_commands: bool
    broken: bool


def is_configuration(name: str) -> bool:
    """Whether either engine loads a file of this name."""
    return _FILE.fullmatch(name) is not None


def configuration_files(entries: Mapping[str, Kind], engine: Engine) -> list[str]:
    """The names that an engine loads from a folder, in its order: override files last."""
    names = []
    for name, kind in entries.items():
        if kind is Kind.FOLDER or not (file := _FILE.fullmatch(name)):
            continue
        twin = entries.get(f"{file['stem']}.tofu{file['json'] or ''}", Kind.FOLDER)
        hidden = engine == "tofu" and twin is not Kind.FOLDER
        if engine == "tofu" if file["dialect"] == "tofu" else not hidden:
            names.append(name)
    return sorted(names, key=lambda name: (bool(_OVERRIDE.search(name)), name))


def read_module(tree: Tree, folder: str, engine: Engine) -> Module:
    merged = _Declarations(engine)
    names = configuration_files(tree.entries(folder), engine)
    for name in names:
        data = tree.read(child(folder, name))
        if data is None:  # a dangling link
            merged.broken = True
        else:
            merged.add_file(parse(data, name), override=bool(_OVERRIDE.search(name)))
    return merged.module(tuple(child(folder, name) for name in names))


class _Declarations:
    """A module's files, merged one at a time. A later file's settings replace those of the same name."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.broken = False
        self._calls: dict[str, dict[str, object]] = {}
        self._required_versions: list[str] = []
        self._requirements: dict[str, object] = {}
        self._provider_versions: dict[tuple[str, str | None], str | None] = {}
        self._provider_of: dict[tuple[str, ...], str] = {}
        self._imports: dict[tuple[str, ...], str] = {}
        self._types: set[str] = set()
        self._variables: dict[str, dict[str, object]] = {}
        self._backend: Backend | None = None
        self._runs_commands = False

    def add_file(self, body: Body, *, override: bool) -> None:
        self.broken |= body.broken
        versions = []
        for block in body.blocks:
            match block.type, block.labels:
                case "terraform", _:
                    self._add_settings(block.body)
                    versions += _strings([block.body.attributes.get("required_version")])
                case "module", (name,):
                    self._calls.setdefault(name, {}).update(block.body.attributes)
                case "variable", (name,):
                    self._variables.setdefault(name, {}).update(block.body.attributes)
                case "provider", (name,):
                    key = (name, _string(block.body.attributes.get("alias")))
                    version = _version(block.body.attributes.get("version"))
                    self._provider_versions[key] = version or self._provider_versions.get(key)
                case "check", _:
                    for inner in block.body.blocks:
                        self._add_resource(inner)
                case "import" | "moved" | "removed", _:
                    self._add_addresses(block)
                case _:
                    self._add_resource(block)
        if override and versions:
            self._required_versions.clear()
        self._required_versions += versions

    def _add_settings(self, body: Body) -> None:
        for block in body.blocks:
            if block.type == "required_providers":
                self._requirements.update(block.body.attributes)
            elif block.type in ("backend", "cloud", "state_store"):
                kind = block.labels[0] if block.labels else block.type
                self._backend = Backend(kind, _settings(block.body))

    def _add_resource(self, block: Block) -> None:
        if block.type not in _TYPED or not block.labels:
            return
        self._types.add(block.labels[0])
        self._note_commands(block.body)
        key = (block.type, *block.labels)
        implied = self._provider_of.get(key) or block.labels[0].partition("_")[0]
        self._provider_of[key] = _chosen_provider(block.body) or implied

    def _add_addresses(self, block: Block) -> None:
        self._note_commands(block.body)
        for end in ("from", "to"):
            steps = _steps(block.body.expression(end) or "")
            self._types.update(steps[-2:-1] if steps[-2:-1] != ["module"] else ())
            if block.type == "import" and len(steps) >= 2:
                implied = steps[-2].partition("_")[0]
                self._imports["resource", *steps] = _chosen_provider(block.body) or implied

    def _note_commands(self, body: Body) -> None:
        self._runs_commands |= any(
            block.type == "provisioner" and block.labels == ("local-exec",) for block in body.blocks
        )

    def _providers(self) -> dict[str, tuple[str, ...]]:
        sources: dict[str, str] = {}
        wanted: list[tuple[str, str | None]] = []
        for name, requirement in self._requirements.items():
            fields = requirement if isinstance(requirement, dict) else {"version": requirement}
            if source := _string(fields.get("source")):
                sources[name] = source
            wanted.append((name, _version(fields.get("version"))))
        wanted += [(name, version) for (name, _), version in self._provider_versions.items()]
        wanted += [(name, None) for name in self._provider_of.values()]
        for target, name in self._imports.items():
            # OpenTofu requires it for every import; Terraform only where it would generate the resource.
            if self._engine == "tofu" or ("module" not in target[1:2] and target not in self._provider_of):
                wanted.append((name, None))

        providers: dict[str, tuple[str, ...]] = {}
        for name, version in wanted:
            source = sources.get(name, name).lower()
            if source == "terraform" or source.startswith("terraform.io/builtin/"):
                continue
            source = source if "/" in source else f"hashicorp/{source}"
            known = providers.get(source, ())
            providers[source] = (*known, version) if version and version not in known else known
        return providers

    def module(self, files: tuple[str, ...]) -> Module:
        calls = [(name, call.get("source"), call.get("version")) for name, call in self._calls.items()]
        return Module(
            files=files,
            calls=tuple(Call(name, _string(source), _version(version)) for name, source, version in calls),
            required_versions=tuple(self._required_versions),
            providers=self._providers(),
            types=frozenset(self._types),
            variables={
                name: Variable(*(settings.get(flag) in (True, "true") for flag in ("ephemeral", "sensitive")))
                for name, settings in self._variables.items()
            },
            backend=self._backend,
            runs_commands=self._runs_commands,
            broken=self.broken,
        )


def _settings(body: Body, depth: int = 0) -> dict[str, object]:
    nested = {
        ".".join((block.type, *block.labels)): _settings(block.body, depth + 1) if depth < 8 else UNKNOWN
        for block in body.blocks
    }
    return {**body.attributes, **nested}


def _chosen_provider(body: Body) -> str | None:
    name = re.search(r"[\w-]+", body.expression("provider") or "")
    return name[0] if name else None


def _steps(address: str) -> list[str]:
    """The names in an address such as `module.a["x.y"].aws_vpc.main[each.key]`."""
    address = address.strip('"')
    for _ in range(8):
        address = _INDEX.sub("", address)
    return re.findall(r"[\w-]+", address)


def _string(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _strings(values: Iterable[object]) -> list[str]:
    return [text for value in values if (text := _version(value))]


def _version(value: object) -> str | None:
    """The engines take a bare number for a version too."""
    return str(value) if type(value) in (int, float) else _string(value)
