"""Without a server: finds in Vault the keys that a stack names."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tillage.cli.ci import variables_file
from tillage.cli.local.targets import Target
from tillage.engine.inputs import RESERVED, Input, Kind
from tillage.errors import TillageError, UsageError
from tillage.hcl.stacks import VaultKeys
from tillage.hcl.tree import DiskTree
from tillage.secrets.vault.visit import MissingSecretError, Secret, VaultError, Visit

DEFAULT_PATH = "ci/terraform"
_FOR_CONTENT = ("value", "content", "contents", "data", "file")
_SETTING = re.compile(r'^\s*[\w-]+\s*=\s*["\[{\w<-]', re.MULTILINE)


@dataclass(frozen=True)
class Wanted:
    kind: Kind
    name: str
    key: str
    """PATH#FIELD, or a name under the stack's path."""
    optional: bool = False


def wanted_by(target: Target, *, has_backend: bool) -> Iterator[Wanted]:
    keys = target.stack.vault or VaultKeys()
    backend = Wanted("backend-file", "backend_config", keys.backend_config) if keys.backend_config else None
    if (data := DiskTree(target.folder).read(variables_file.NAME)) is not None:
        named = variables_file.parse(data, f"{target.stack.path}/{variables_file.NAME}")
        if named.service_account:
            yield Wanted("file", "GOOGLE_APPLICATION_CREDENTIALS", named.service_account)
        if named.variables:
            yield Wanted("tfvars", named.variables, named.variables)
        key = named.backend or "BACKEND_CONFIG"
        backend = backend or Wanted("backend-file", key, key, optional=not named.backend)
    for name, _ in (*keys.env, *keys.files):
        if name.startswith(RESERVED):
            raise UsageError(f"tillage.yaml: {name} cannot come from Vault; it decides what is run, or where")
    yield from (Wanted("env", name, key) for name, key in keys.env)
    yield from (Wanted("terraform", name, key) for name, key in keys.variables)
    yield from (Wanted("file", name, key) for name, key in keys.files)
    yield from (Wanted("tfvars", key, key) for key in keys.var_files)
    if backend and has_backend:
        yield backend


def read(visit: Visit, path: str, wanted: Wanted, say: Callable[[str], None]) -> Input | None:
    """A name is a field of the secret at `path`, or else a secret below it."""
    if "#" in wanted.key:
        return _input(wanted, visit.read(wanted.key))
    errors = []
    for as_field in (True, False):
        try:
            if as_field:
                return _input(wanted, visit.read(f"{path}#{wanted.key}"))
            return _input(wanted, _whole(visit, f"{path}/{wanted.key}", wanted))
        except VaultError as error:
            errors.append(error)
    # A policy that is written for one layout refuses a look at the other.
    if wanted.optional and any(isinstance(error, MissingSecretError) for error in errors):
        say(f"Vault has no {wanted.key} under {path}.")
        return None
    raise TillageError("; and ".join(map(str, errors)))


def _input(wanted: Wanted, secret: Secret) -> Input:
    return Input(wanted.kind, wanted.name, secret.value, fleeting=secret.expires)


def _whole(visit: Visit, path: str, wanted: Wanted) -> Secret:
    """A secret's only field is the content, unless it is plainly one variable or setting of its own."""
    whole = visit.read(path)
    if len(fields := json.loads(whole.value)) != 1:
        if wanted.kind == "env":
            raise UsageError(f"{path} has several fields; name one, as {path}#FIELD")
        return whole
    (name,) = fields
    only = visit.read(f"{path}#{name}")
    plain = wanted.kind not in ("tfvars", "backend-file") or name.lower() in (
        *_FOR_CONTENT,
        wanted.key.lower(),
    )
    return only if plain or _SETTING.search(only.value) else whole
