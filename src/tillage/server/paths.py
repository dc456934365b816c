"""Names of projects and states may hold slashes, sent as `%2F`, which must not become separators."""

from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

from tillage.errors import UsageError


class UndecodedPaths:
    """Routes on the path as it was sent. A route decodes each name that it takes from it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = scope["raw_path"].decode("latin-1")
        await self._app(scope, receive, send)


def segment(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise UsageError("the address is not UTF-8") from None


Segment = Annotated[str, AfterValidator(segment)]
