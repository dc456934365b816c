"""What the real Gitea and the fake forges have in common, for tests that run on all of them."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import commit, git
from tillage.server.forges.forge import Account

_serial = itertools.count(1)


@dataclass(frozen=True)
class User:
    id: int
    login: str
    token: str

    @property
    def account(self):
        return Account(self.id, self.login)


def unique(prefix):
    return f"{prefix}{next(_serial)}"


def push_files(remote, files, branch, start):
    """Commit `{path: text or None}` to the branch, which begins at `start` if it is new. Returns the commit."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        git(work, "init")
        git(work, "config", "gc.auto", "0")  # it would still be writing when the folder is removed
        git(work, "fetch", remote, "refs/heads/*:refs/remotes/origin/*")
        known = git(work, "for-each-ref", "--format=%(refname:lstrip=3)").split()
        if known:
            git(work, "switch", "--detach", f"origin/{branch if branch in known else start}")
        made = commit(work, files, unique("Change "))
        git(work, "push", remote, f"HEAD:refs/heads/{branch}")
        return made
