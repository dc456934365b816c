"""Which of the machine's files the operator shows to runs, and which may never be shown."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tillage.errors import UsageError
from tillage.sandbox.bubblewrap import OWN, SYSTEM


def exposed(given: Path, private: Sequence[Path], option: str) -> Path:
    """What to mount for `--expose`."""
    path = Path(os.path.abspath(given))
    if not path.exists():
        raise UsageError(f"{option} {given}: it does not exist")
    # Kubernetes rotates a volume's files by turning `..data`, which a mount of one file would not follow.
    if path.is_file() and (path.parent / "..data").is_symlink():
        path = path.parent
    return _checked(path, private, f"{option} {given}")


def tool(given: str, private: Sequence[Path]) -> tuple[Path, list[Path]]:
    """The program that `--tool` names, and what to mount so that it works."""
    if not (found := shutil.which(given)):
        raise UsageError(f"--tool {given}: there is no such program")
    program = Path(found).resolve()
    needed = [_installation(program)]
    if (needed[0] / "pyvenv.cfg").is_file():
        # A virtual environment links to its interpreter, perhaps by way of further links.
        link = needed[0] / "bin/python"
        while link.is_symlink() and link.exists():
            link = Path(os.path.normpath(link.parent / link.readlink()))
            needed.append(_installation(link))
    outside = [path for path in dict.fromkeys(needed) if not any(map(path.is_relative_to, SYSTEM))]
    return program, [_checked(path, private, f"--tool {given}") for path in outside]


def _installation(program: Path) -> Path:
    prefix = program.parent.parent
    # Not any folder with a `bin` and a `lib`: `~/.local` has those, and also its user's data.
    if program.parent.name == "bin" and any(
        any(prefix.glob(mark)) for mark in ("pyvenv.cfg", "conda-meta", "lib/python*/os.py")
    ):
        return prefix
    if program.is_relative_to("/opt"):
        return Path(*program.parts[:3])
    # The AWS CLI keeps its libraries beside the program.
    return program.parent if any(program.parent.glob("libpython*")) else program


def _checked(path: Path, private: Sequence[Path], option: str) -> Path:
    real = path.resolve()
    for folder in (each.resolve() for each in private):
        if folder.is_relative_to(real) or real.is_relative_to(folder):
            raise UsageError(f"{option}: runs must not see {folder}, which holds Tillage's own files")
    scratches = (tempfile.gettempdir(), "/dev/shm", os.environ.get("XDG_RUNTIME_DIR"))
    for folder in (Path.home(), *map(Path, filter(None, scratches))):
        if folder.resolve().is_relative_to(real):
            raise UsageError(f"{option}: runs must not see all of {folder}; name what they need in it")
    for own in OWN:
        if path.is_relative_to(own) or real.is_relative_to(own):
            raise UsageError(f"{option}: each run has a {own} of its own; move it elsewhere")
    return path
