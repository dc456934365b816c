"""The typed client of a Tillage server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tillage.client.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the other modules of this package load without its models.
    if name == "Client":
        from tillage.client.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
