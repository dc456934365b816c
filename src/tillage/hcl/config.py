"""`tillage.yaml`: its shape, and a strict reader whose errors name the line.

`python -m tillage.hcl.config` prints the JSON Schema.
"""

import re
from typing import Annotated, Literal

import msgspec
import yaml
from msgspec import UNSET, Meta, Struct, UnsetType

from tillage.errors import UsageError

_MAX_BYTES = 2**20
_MAX_VALUES = 100_000
_MAX_DEPTH = 12
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Text = Annotated[str, Meta(min_length=1)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$(?!\n)")]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a stack is run."""

    engine: Annotated[Literal["tofu", "terraform"] | UnsetType, Meta(description="The engine to run.")] = (
        UNSET
    )
    version: Annotated[Text | UnsetType, Meta(description="The engine's version, in quotes.")] = UNSET
    workspace: Annotated[Name | UnsetType, Meta(description="The engine's workspace.")] = UNSET
    var_files: Annotated[tuple[Text, ...], Meta(description="Variable files, from the stack's folder.")] = ()
    depends_on: Annotated[tuple[Text, ...], Meta(description="Stacks that run before this one.")] = ()
    watch: Annotated[tuple[Text, ...], Meta(description="Globs of more files that affect the stack.")] = ()


class Rule(Settings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Settings for the folders that match a glob. Later rules replace single values and add to lists."""

    path: Annotated[Text, Meta(description="A folder or a glob, from the repository's root.")]
    stack: Annotated[bool | UnsetType, Meta(description="Whether the matching folders are stacks.")] = UNSET
    variants: Annotated[
        dict[Name, Settings] | UnsetType, Meta(description="Makes one stack for each name, as `path:name`.")
    ] = UNSET


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The optional `tillage.yaml` at the root of a repository."""

    stacks: tuple[Rule, ...] = ()


def parse_config(data: bytes) -> Config:
    if len(data) > _MAX_BYTES:
        raise UsageError("tillage.yaml: larger than 1 MiB; use globs to shorten it")
    document = _Document()
    try:
        # BaseLoader leaves every scalar as it was typed, so `1.10` does not become 1.1.
        root = yaml.compose(data, yaml.BaseLoader)
        value = None if root is None else document.value(root, "$", 0)
        return Config() if value is None else msgspec.convert(value, Config)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; quote a glob that starts with *" if "alias" in f"{error.context}{error.problem}" else ""
        raise _error(line, ", ".join(filter(None, (error.context, error.problem))) + hint) from None
    except yaml.YAMLError:
        raise UsageError("tillage.yaml: not readable as text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError("tillage.yaml: nested too deeply") from None
    except msgspec.ValidationError as error:
        raise document.explain(str(error)) from None


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Config)}
    return msgspec.json.format(msgspec.json.encode(schema)).decode() + "\n"


def _error(line: int, problem: str) -> UsageError:
    return UsageError(f"tillage.yaml:{line}: {problem}")


class _Document:
    """Turns YAML nodes into plain values, noting each one's line under the path that msgspec reports."""

    def __init__(self) -> None:
        self._lines: dict[str, int] = {}
        self._count = 0

    def value(self, node: yaml.Node, path: str, depth: int) -> object:
        line = node.start_mark.line + 1
        self._lines.setdefault(path, line)
        self._count += 1
        if self._count > _MAX_VALUES or depth > _MAX_DEPTH:
            raise _error(line, "too many values or levels, once aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null"):
            return None
        return _FLAGS.get(node.value.lower(), node.value) if path.endswith("].stack") else node.value

    def _mapping(self, node: yaml.MappingNode, path: str, depth: int) -> dict[str, object]:
        values: dict[str, object] = {}
        names_variants = path.endswith("].variants")
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise _error(line, "a key must be a name")
            if key.value in values:
                raise _error(line, f"duplicate key `{key.value}`")
            inner = f"{path}.{key.value}"
            self._lines[inner] = line
            value = self.value(item, inner, depth + 1)
            if names_variants:
                value = Settings() if value is None else self._variant(value, inner)
            elif value is None and key.value in ("stacks", "var_files", "depends_on", "watch"):
                value = []
            values[key.value] = value
        return values

    def _variant(self, value: object, path: str) -> Settings:
        # Checked here because msgspec's errors leave a dictionary's keys out of the path.
        try:
            return msgspec.convert(value, Settings)
        except msgspec.ValidationError as error:
            raise self.explain(str(error), path) from None

    def explain(self, message: str, base: str = "$") -> UsageError:
        problem, _, where = message.partition(" - at ")
        path = base + where.rpartition("$")[2].rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            shape = Config if path == "$" else Rule if base == "$" else Settings
            known = ", ".join(sorted(shape.__struct_fields__))
            line = self._lines.get(f"{path}.{unknown[1]}", 1)
            return _error(line, f"unknown key `{unknown[1]}`; the keys here are {known}")
        if "matching regex" in problem:
            problem = "a name may hold only letters, digits, `_`, `.` and `-`"
        elif problem.startswith("Invalid enum"):
            problem = f"unknown engine {problem.removeprefix('Invalid enum value ')}; use tofu or terraform"
        for theirs, ours in (
            ("`array`", "a list"),
            ("`object`", "a mapping"),
            ("`str`", "text"),
            ("`null`", "nothing"),
        ):
            problem = problem.replace(theirs, ours)
        subject = f"{path[2:]}: " if path != "$" else ""
        return _error(self._lines.get(path, 1), f"{subject}{problem[0].lower()}{problem[1:]}")


if __name__ == "__main__":
    print(json_schema(), end="")
