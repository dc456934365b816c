"""What git knows of a job's checkout: the stacks that its change affects, and the rules that bind it."""

import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tillage.cli.ci.forge import Pipeline
from tillage.cli.local.targets import Target, select
from tillage.engine.policy.rules import Rules
from tillage.engine.policy.source import rules_of
from tillage.errors import TillageError, UsageError
from tillage.hcl import git
from tillage.hcl.stacks import CONFIG_FILE
from tillage.hcl.tree import DiskTree, GitTree, child, lineage


class History:
    def __init__(self, root: Path, pipeline: Pipeline) -> None:
        self._root = root
        self._pipeline = pipeline

    @cached_property
    def commit(self) -> str:
        return self._resolved("HEAD") or self._pipeline.commit

    def affected(self, say: Callable[[str], None]) -> list[Target]:
        """In dependency order. In any doubt, all stacks."""
        everything = select([], None)
        if base := self._base():
            with suppress(UsageError, git.GitError):
                found = select([], base)
                say(f"The changes since {base[:12]} affect {len(found)} of {len(everything)} stacks.")
                return found
        say("There is no earlier commit to compare with in this checkout, so every stack is taken.")
        return everything

    def rules(self, target: Target) -> Rules:
        """Never those of a change under review."""
        stack = target.stack
        if self._pipeline.target is None:
            return rules_of(DiskTree(target.root), stack.name, stack.path)
        if self._target_tip is None:
            raise TillageError(
                f"the rules for a merge request are those of {self._pipeline.target}, which is not in this "
                "checkout and cannot be fetched; check out with the full history"
            )
        folder = git.ask(target.folder, "rev-parse", "--show-prefix").removesuffix("\n").rstrip("/") or "."
        # The change may have added a tillage.yaml nearer to the stack, so the target branch decides.
        with GitTree(self._root, self._target_tip) as whole:
            top = next((up for up in lineage(folder) if whole.read(child(up, CONFIG_FILE)) is not None), ".")
        path = posixpath.relpath(folder, top)
        with GitTree(self._root, f"{self._target_tip}:{'' if top == '.' else top}") as tree:
            return rules_of(tree, path + stack.name[len(stack.path) :], path)

    def _base(self) -> str | None:
        merging = self._pipeline.target is not None
        named = self._resolved(self._pipeline.base) or (self._target_tip if merging else None)
        if named is None:
            return None
        try:
            fork = git.ask(self._root, "merge-base", named, "HEAD").strip()
        except git.GitError:  # a shallow clone
            return None
        # A forced push also takes changes away, which no comparison with the fork would show.
        return fork if fork != self.commit and (merging or fork == named) else None

    @cached_property
    def _target_tip(self) -> str | None:
        branch = self._pipeline.target
        ref = f"refs/remotes/origin/{branch}"
        os.environ["GIT_TERMINAL_PROMPT"] = "0"
        # A job may have no right to fetch. One that has may have kept an old ref from an earlier job.
        with suppress(git.GitError):
            git.ask(self._root, "fetch", "--no-tags", "origin", f"+refs/heads/{branch}:{ref}")
        return self._resolved(ref)

    def _resolved(self, name: str | None) -> str | None:
        if not name:
            return None
        try:
            return git.ask(
                self._root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            ).strip()
        except git.GitError:
            return None
