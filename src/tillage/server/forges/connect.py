"""Chooses the client for a project's forge."""

from tillage.errors import UsageError
from tillage.server.forges.address import locate
from tillage.server.forges.forge import Forge, Settings
from tillage.server.forges.gitea import Gitea
from tillage.server.forges.github import GitHub
from tillage.server.forges.gitlab import GitLab


def connect(settings: Settings) -> Forge:
    """Makes no request. The result may be kept, and shared between threads."""
    address, token = locate(settings), settings.token.strip()
    if settings.app_id and settings.kind != "github":
        raise UsageError(f"only GitHub has Apps; {settings.kind} takes a token and no App id")
    if not settings.app_id and not (token and token.isascii() and token.isprintable()):
        raise UsageError("set TILLAGE_FORGE_TOKEN to a token of the forge; a private key needs its App's id")
    if settings.kind == "github":
        return GitHub(address, token, settings.app_id)
    return GitLab(address, token) if settings.kind == "gitlab" else Gitea(address, token)
