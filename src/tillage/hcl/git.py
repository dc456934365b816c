"""Asks the `git` program read-only questions."""

import os
import subprocess
from pathlib import Path

from tillage.errors import TillageError


class GitError(TillageError):
    """Git is missing, or refused."""


def ask(folder: Path, *args: str) -> str:
    """Run git in a checkout or a bare repository and return what it prints."""
    try:
        done = subprocess.run(["git", "-C", folder, *args], stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise GitError("git is not installed, or not on PATH") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise GitError(f"{folder}: git {args[0]} failed: {cause}")
    return os.fsdecode(done.stdout)


def records(folder: Path, command: str, *args: str) -> list[str]:
    """The records of a listing, with file names exactly as they are."""
    return ask(folder, command, "-z", *args).split("\0")[:-1]
