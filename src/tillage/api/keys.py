"""The master keys, which the API names only by fingerprint."""

from pydantic import Field

from tillage.api.model import Response


class MasterKey(Response):
    fingerprint: str
    current: bool = Field(description="It wraps what this server writes")
    held: bool = Field(description="This server has it")
    blobs: int = Field(description="How many stored values need it")


class Keys(Response):
    keys: tuple[MasterKey, ...]


class Rotation(Response):
    fingerprint: str
    generated: bool = Field(description="The key is new, and the key file needs a new backup")
    rewrapped: int
    remaining: int = Field(description="Values that still need another key")
