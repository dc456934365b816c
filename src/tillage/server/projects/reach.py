"""Where the server goes at a repository's request, and which credential it shows there.

The project's token goes only to the project's host. The server's ssh identity opens every project's
repository, so it goes only to the project's own. Anything else gets its host's `fetch` credential.
"""

import hashlib
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tillage.errors import TillageError
from tillage.secrets.hosts import Keyring, Login
from tillage.server.projects.git import Repository
from tillage.server.projects.remote import check_url

_PORTS = {"https": 443, "http": 80, "ssh": 22}
_SCP_LIKE = re.compile(r"(?:([^@/]+)@)?(\[[^]]+\]|[^:/]+):(.*)")
# Git, curl, ssh and Python must not be able to disagree about which host a URL names.
_PLAIN_AUTHORITY = re.compile(r"(\w[\w.+-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?", re.ASCII)


@dataclass(frozen=True)
class Place:
    scheme: str
    user: str | None
    host: str
    port: int
    path: str

    @classmethod
    def of(cls, url: str) -> "Place":
        if url.startswith(("/", "file:///")):
            return cls("file", None, "", 0, unquote(url[7:]) if url[0] == "f" else url)
        if "://" not in url and (found := _SCP_LIKE.fullmatch(url)):
            return cls("ssh", found[1], found[2].strip("[]").lower(), 22, found[3])
        try:
            parts = urlsplit(url)
            port = parts.port or _PORTS.get(parts.scheme, 0)
        except ValueError:
            raise TillageError("its URL cannot be parsed") from None
        return cls(parts.scheme, parts.username, parts.hostname or "", port, parts.path)

    @property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port


@dataclass(frozen=True)
class Reach:
    project: Repository
    keyring: Keyring

    def submodule(self, parent: Repository, given: str) -> Repository:
        url = _resolved(parent.url, given)
        if url == self.project.url:
            return self.project
        place = self.checked(url)
        if place.scheme == "file":
            if Place.of(parent.url).scheme != "file":
                raise TillageError("a remote repository may not name a path on the server")
            if "\0" in place.path:
                raise TillageError("its URL has a control character in it")
            if Path(place.path).resolve().is_relative_to(self.project.path.parent.resolve()):
                raise TillageError("it names one of the server's own mirrors")
        credential = (
            self.keyring.keys.get((place.host, place.port)) if place.scheme == "ssh" else self.login(url)
        )
        mirror = self.project.path / "submodules" / f"{short(url)}.git"
        return Repository(mirror, url, credential, as_server=False)

    def checked(self, url: str) -> Place:
        check_url(url)
        place = Place.of(url)
        if place.scheme != "file" and "://" in url and not _PLAIN_AUTHORITY.fullmatch(url.split("/")[2]):
            raise TillageError("its URL does not name a host plainly")
        if place.scheme == "http" and place.origin != Place.of(self.project.url).origin:
            raise TillageError("its URL must start with https://")
        return place

    def login(self, url: str) -> Login | None:
        place = Place.of(url)
        own = self.project.credential if place.origin == Place.of(self.project.url).origin else None
        given = self.keyring.logins.get((place.host, place.port))
        return given or (own if isinstance(own, Login) else None)


def _resolved(base: str, url: str) -> str:
    """Git reads a relative URL as if the parent's were a folder."""
    if not url.startswith(("./", "../")):
        return url
    found = re.fullmatch(r"(\w+://[^/]*/|/|(?:[^@/]+@)?(?:\[[^]]+\]|[^:/]+):/?)(.*)", base)
    path = posixpath.normpath(posixpath.join(found[2], url)) if found else ".."
    if not found or path.split("/")[0] == "..":
        raise TillageError("its relative URL leads above the host")
    return found[1] + path


def short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
