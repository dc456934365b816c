import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tillage.engine.cache import cache_dir, locked, staging, write_atomically
from tillage.errors import TillageError


@contextmanager
def process_inside(context):
    """Another process that stays inside the context until it is killed, at the end of the block."""
    code = (
        "from pathlib import Path\nfrom tillage.engine.cache import *\n"
        f"with {context} as value: print(value, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"TILLAGE_CACHE_DIR": "mine", "XDG_CACHE_HOME": "{}/xdg"}, "mine"),
        ({"XDG_CACHE_HOME": "{}/xdg"}, "xdg/tillage"),
        ({"XDG_CACHE_HOME": "relative"}, "home/.cache/tillage"),
        ({}, "home/.cache/tillage"),
    ],
)
def test_the_cache_is_absolute_and_private(tmp_path, monkeypatch, settings, expected):
    monkeypatch.chdir(tmp_path)
    for name, value in {"HOME": "{}/home", "TILLAGE_CACHE_DIR": "", **settings}.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    assert cache_dir() == tmp_path / expected
    assert cache_dir().stat().st_mode & 0o777 == 0o700


def test_a_cache_that_cannot_be_made_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILLAGE_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.raises(TillageError, match="set TILLAGE_CACHE_DIR"):
        cache_dir()


def test_a_lock_excludes_other_threads(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count(_):
        with locked(tmp_path / "new/lock"):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(count, range(200)))
    assert counter.read_text() == "200"


def test_a_lock_is_held_until_its_process_dies(tmp_path):
    def take():
        with locked(tmp_path / "lock"):
            return "taken"

    with ThreadPoolExecutor(1) as pool:
        with process_inside(f"locked(Path({str(tmp_path / 'lock')!r}))"):
            waiting = pool.submit(take)
            with pytest.raises(TimeoutError):
                waiting.result(0.1)
        assert waiting.result() == "taken"


def test_staging_sweeps_after_the_dead_and_spares_the_living(cache):
    with process_inside(f"staging(Path({str(cache)!r}))") as printed:
        theirs = Path(printed)
        (theirs / "sealed").mkdir()
        (theirs / "sealed/half").touch()
        (theirs / "sealed").chmod(0o500)
        with staging(cache) as mine, staging(cache):
            assert mine.is_dir()
            assert (theirs / "sealed/half").exists()
    with staging(cache):
        assert not theirs.exists()
    assert os.listdir(cache / "staging") == []


def test_a_staging_folder_can_be_renamed_into_place(cache):
    with staging(cache) as scratch:
        (scratch / "file").touch()
        scratch.rename(cache / "done")
    assert os.listdir(cache / "done") == ["file"]


def test_an_atomic_write_leaves_no_draft_whether_or_not_it_works(tmp_path):
    write_atomically(tmp_path / "folder/file", b"old")
    write_atomically(tmp_path / "folder/file", b"new")
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "folder", b"")
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "file"]
    assert (tmp_path / "folder/file").read_bytes() == b"new"
