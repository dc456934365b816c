"""A connection that can also receive an answer too large for memory."""

from typing import IO

import httpx

from tillage.client.connection import Connection
from tillage.errors import TillageError


class DownloadingConnection(Connection):
    def download(self, path: str, into: IO[bytes]) -> None:
        try:
            with self._http.stream("GET", path) as response:
                if response.is_success:
                    into.writelines(response.iter_bytes())
                    return
                response.read()
        except httpx.HTTPError as error:
            raise TillageError(f"cannot download from {self.url}: {error}") from None
        try:
            detail = response.json()["detail"]
        except (ValueError, KeyError, TypeError):
            detail = response.reason_phrase
        raise TillageError(f"{self.url} answered {response.status_code}: {detail}")
