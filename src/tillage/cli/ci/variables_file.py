"""Reads `ci-variables.sh`, in which a stack names its Vault keys. It is never executed."""

import re
from dataclasses import dataclass

from tillage.errors import UsageError

NAME = "ci-variables.sh"
_KNOWN = ("TERRAFORM_GCP_KEY", "TERRAFORM_VARIABLES", "BACKEND_CONFIG")
_PIECE = r"""'([^']*)'|"([^"$`\\]*)"|([^\s'"$`\\;&|<>()~])"""
_ASSIGNMENT = re.compile(
    rf"(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)=(?P<value>(?:{_PIECE})*)(?:[ \t]*;)?(?:[ \t]+#.*)?"
)
# A comment, an export of names, and shell options change no value.
_IDLE = re.compile(r"(?:(?:export(?:[ \t]+\w+)+|set(?:[ \t]+[-+]?[a-z]+)+)(?:[ \t]+|$))?(?:#.*)?")


@dataclass(frozen=True)
class Keys:
    service_account: str | None = None
    variables: str | None = None
    backend: str | None = None


def parse(data: bytes, where: str) -> Keys:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{where}: not readable as text; save it as UTF-8") from None
    values = {}
    for number, line in enumerate((line.strip() for line in text.splitlines()), 1):
        if _IDLE.fullmatch(line):
            continue
        if not (found := _ASSIGNMENT.fullmatch(line)):
            raise UsageError(
                f"{where}:{number}: this line needs a shell, and the file is never executed; "
                "write NAME=value or NAME='value', with no `$`, backslash or command"
            )
        if found["name"] not in _KNOWN:
            raise UsageError(
                f"{where}:{number}: {found['name']} is not one of {', '.join(_KNOWN)}; "
                "set it in the pipeline, or under `vault` in tillage.yaml"
            )
        values[found["name"]] = "".join(map("".join, re.findall(_PIECE, found["value"]))) or None
    return Keys(*map(values.get, _KNOWN))
