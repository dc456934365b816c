"""Tells a forge's API and a repository's path from the URL that git fetches from.

No message repeats a URL, which may hold a secret.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import httpx

from tillage.errors import UsageError
from tillage.server.forges.forge import Kind, Settings
from tillage.server.projects.remote import LOOPBACK, check_url

_SUFFIX = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_SCP_LIKE = re.compile(r"(?:[^@]+@)?(\[.+\]|[^:]+):(.+)")
_NAME = re.compile(r"(?!\.+$)[\w.+-]+", re.ASCII)


@dataclass(frozen=True)
class Address:
    api: str
    path: str
    """Such as `owner/name`, or `group/subgroup/name`."""


def locate(settings: Settings) -> Address:
    origin, names, over_http = _split(settings.repo)
    if settings.url:
        site = _site(settings.url).removesuffix(_SUFFIX[settings.kind])
        root = _names(urlsplit(site).path)
        # A relative URL root is part of an http clone URL, and not of an ssh one.
        if over_http and names[: len(root)] == root:
            names = names[len(root) :]
        elif origin is None or settings.kind != "gitlab":
            names = names[-2:]
    elif origin is None:
        raise UsageError("a repository on disk does not tell where its forge is; give the forge's URL")
    elif over_http and settings.kind == "gitea":
        site, names = "/".join([_site(origin), *names[:-2]]), names[-2:]
    else:
        site = _site(origin)
    if len(names) < 2 or (len(names) > 2 and settings.kind != "gitlab"):
        raise UsageError("the repository URL does not end in OWNER/NAME; correct it, or give the forge's URL")
    if not all(map(_NAME.fullmatch, names)):
        raise UsageError("the repository's path has a character that no forge allows")
    return Address(_api(settings.kind, site), "/".join(names))


def _split(repo: str) -> tuple[str | None, list[str], bool]:
    """The web server that the URL suggests, the names in its path, and whether git speaks HTTP to it."""
    check_url(repo)
    if repo.startswith(("/", "file://")):
        return None, _repository_names(repo.removeprefix("file://")), False
    if "://" not in repo and (scp := _SCP_LIKE.fullmatch(repo)):
        repo = f"ssh://{scp[1]}/{scp[2]}"
    parts = urlsplit(repo)
    names = _repository_names(parts.path)
    if parts.scheme != "ssh":
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", names, True
    host = parts.hostname or ""
    return f"https://[{host}]" if ":" in host else f"https://{_SSH_HOSTS.get(host, host)}", names, False


def _names(path: str) -> list[str]:
    return [unquote(name) for name in path.split("/") if name]


def _repository_names(path: str) -> list[str]:
    return _names(path.rstrip("/").removesuffix(".git"))


def _site(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise UsageError("the forge's URL cannot be parsed") from None
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and url.host in LOOPBACK)):
        raise UsageError("the forge's URL must start with https://; http:// is for loopback only")
    if url.userinfo or "?" in text or "#" in text:
        raise UsageError("the forge's URL may hold no user, password or query")
    return str(url).rstrip("/")


def _api(kind: Kind, site: str) -> str:
    host = httpx.URL(site).host.removeprefix("www.").removeprefix("api.")
    if kind == "github" and (host == "github.com" or host.endswith(".ghe.com")):
        return f"https://api.{host}"
    return site + _SUFFIX[kind]
