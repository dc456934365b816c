"""Downloads over HTTP, honouring SSL_CERT_FILE and the proxy variables. No error shows a password."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from tillage.engine.install.progress import Progress
from tillage.errors import TillageError

_ATTEMPTS = 3


class UnreachableError(TillageError):
    """The source gave no usable answer; another source might."""


class MissingError(UnreachableError):
    """The source answered that it has no such file."""


class _DroppedError(UnreachableError):
    """The connection broke during the answer."""


def read(url: str) -> bytes:
    with _get(url) as response:
        return response.read()


def download(url: str, target: Path, sha256: str, what: str, progress: Progress) -> None:
    """Save the file, which belongs in a staging folder, and raise unless it has this checksum."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            found = _save(url, target, what, progress)
            break
        except _DroppedError:
            if attempt == _ATTEMPTS:
                raise
    if found != sha256.lower():
        raise TillageError(f"refusing {redact(url)}: its checksum is {found}, not the published {sha256}")


def redact(text: str) -> str:
    """Hide the passwords and conda channel tokens of any URLs in the text."""
    return re.sub(r"/t/[^/\s]+", "/t/***", re.sub(r"(?<=://)[^/\s]*@", "", text))


def _save(url: str, target: Path, what: str, progress: Progress) -> str:
    digest = hashlib.sha256()
    with _get(url) as response, target.open("wb") as file:
        total = int(response.headers.get("Content-Length", 0)) or None
        progress(what, 0, total)
        # Raw, because some servers label a .tar.gz as gzip-encoded, and the checksum is of the file.
        for chunk in response.iter_raw(1 << 18):
            digest.update(chunk)
            file.write(chunk)
            progress(what, file.tell(), total)
        if total is None:
            progress(what, file.tell(), file.tell())
    return digest.hexdigest()


@contextmanager
def _get(url: str) -> Iterator[httpx.Response]:
    failure = f"cannot fetch {redact(url)}"
    try:
        client = httpx.Client(
            follow_redirects=True,
            timeout=httpx.Timeout(60, connect=15),
            headers={"Accept-Encoding": "identity"},
        )
    except (OSError, ValueError, ImportError) as error:
        cause = redact(str(error))
        raise TillageError(f"{failure}: {cause}; check SSL_CERT_FILE and the proxy variables") from None
    try:
        with client, client.stream("GET", url) as response:
            if not response.is_success:
                kind = MissingError if response.status_code == 404 else UnreachableError
                raise kind(f"{failure}: HTTP {response.status_code} {response.reason_phrase}")
            yield response
    except (httpx.ReadError, httpx.RemoteProtocolError) as error:
        raise _DroppedError(f"{failure}: the download was cut off ({error})") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UnreachableError(f"{failure}: {redact(str(error)) or type(error).__name__}") from None
