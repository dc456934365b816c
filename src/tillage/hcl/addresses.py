"""Resource addresses, and the shapes of the patterns that rules use for resources and providers."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

_KEY = r'\[(?:[0-9]+|\*|"(?:[^"\\]|\\.)*")\]'
_NAME = r'[^\s.,:/\[\]"]+'
_STEP = rf"{_NAME}(?:{_KEY})?"
RESOURCE_PATTERN = rf"^(?:(?!module$){_NAME}|(?:module\.{_STEP}\.)*(?:\*|(?!data\.){_NAME}\.{_STEP}))$(?!\n)"
PROVIDER_PATTERN = r"^(?:[A-Za-z0-9_*.-]+(?::[0-9]+)?/)?[A-Za-z0-9_*-]+/[A-Za-z0-9_*-]+$(?!\n)"
RESOURCE_ADVICE = "use a type (aws_db_instance, aws_kms_*) or an address (module.db, aws_s3_bucket.logs)"
PROVIDER_ADVICE = "use NAMESPACE/TYPE or HOST/NAMESPACE/TYPE, such as hashicorp/aws or hashicorp/*"


class Step(NamedTuple):
    name: str
    key: str | int | None
    """None stands for every instance."""


def steps(address: str) -> list[Step] | None:
    """The parts between an address's dots; None if it is malformed."""
    if not re.fullmatch(rf"{_STEP}(?:\.{_STEP})*", address):
        return None
    return [Step(name, _key(key[1:-1])) for name, key in re.findall(rf"({_NAME})({_KEY})?", address)]


def _key(text: str) -> str | int | None:
    if text in ("", "*"):
        return None
    if text.isdigit():
        return int(text)
    with suppress(ValueError):
        return str(json.loads(text))
    return text
