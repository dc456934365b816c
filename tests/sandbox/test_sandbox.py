"""The pieces that stand between a confined process and the runner."""

import io
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import write
from tillage.errors import TillageError
from tillage.runner import archive
from tillage.sandbox.bubblewrap import Bubblewrap, Confined
from tillage.sandbox.folder import Folder
from tillage.sandbox.site import Launch, scratch_folder


@pytest.fixture
def site(tmp_path):
    for name in ("source", "tmp"):
        (tmp_path / name).mkdir()
    with scratch_folder() as scratch:
        bubblewrap = Bubblewrap(Path(shutil.which("bwrap")), hidden=[Path("/usr/share")])
        yield Confined(bubblewrap, tmp_path / "source", scratch, tmp_path / "tmp")


def shell(site, script, **options):
    process = site.start(Launch(["/bin/sh", "-c", script], site.source, {"PATH": "/usr/bin:/bin"}, **options))
    output = process.output.read().decode()
    process.wait()
    return output


def test_a_process_has_no_capabilities_and_leaves_nothing_running(site):
    assert shell(site, "grep CapEff /proc/self/status; sleep 600 &").split() == ["CapEff:", "0" * 16]


def test_only_the_runs_own_folders_are_writable(site, tmp_path):
    write(tmp_path, {"store/package": ""})
    store = site.inside(tmp_path / "store")
    script = f"for d in . /tmp /tillage/run / /usr /etc {store}; do touch $d/x 2>/dev/null && echo $d; done"
    assert shell(site, script, reads=[tmp_path / "store"]).split() == [".", "/tmp", "/tillage/run"]


def test_a_hidden_folder_among_the_systems_is_covered(site):
    assert shell(site, "ls /usr/share; ls /etc/shadow 2>/dev/null") == ""


def test_the_host_cannot_be_steered_to_a_socket_outside(site, tmp_path):
    with (
        socket.socket(socket.AF_UNIX) as inner,
        socket.socket(socket.AF_UNIX) as outer,
        scratch_folder() as other,
    ):
        for listener, path in ((inner, site.scratch / "own"), (outer, other / "other")):
            listener.bind(str(path))
            listener.listen()
        (site.scratch / "link").symlink_to(other / "other")
        site.connect("/tillage/run/own").close()
        for name in (other / "other", "/tillage/run/link", f"/tillage/run/../{other.name}/other"):
            with pytest.raises((PermissionError, FileNotFoundError)):
                site.connect(str(name))


def test_writes_follow_no_link(tmp_path):
    write(tmp_path, {"outside/file": "kept", "root/own": ""})
    (tmp_path / "root/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "root/file").symlink_to(tmp_path / "outside/file")
    folder = Folder(tmp_path / "root", confined=True)
    for path in ("folder/file", "../outside/file"):
        with pytest.raises(TillageError, match="cannot write"):
            folder.write(tmp_path / "root" / path, b"lost")
    folder.write(tmp_path / "root/file", b"new")
    assert (tmp_path / "root/file").read_text() == "new"
    assert (tmp_path / "outside/file").read_text() == "kept"


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/x", None)],
        [("a", "../outside"), ("a/x", None)],
        [("a", "../outside"), ("a/x", "anything")],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, target in members:
            member = tarfile.TarInfo(name)
            if target:
                member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
    for name in ("outside", "root"):
        (tmp_path / name).mkdir()
    buffer.seek(0)
    with pytest.raises(TillageError):
        archive.unpack(buffer, tmp_path / "root")
    assert list((tmp_path / "outside").iterdir()) == []


def test_a_bundle_keeps_programs_and_links_of_both_kinds(tmp_path):
    before = write(tmp_path / "before", {"d/script": "#!/bin/sh", "d/名 字": "text"})
    (before / "d/script").chmod(0o755)
    (before / "d/twin").hardlink_to(before / "d/名 字")
    (before / "d/link").symlink_to("/etc/passwd")
    buffer = io.BytesIO()
    archive.pack(before, buffer)
    buffer.seek(0)
    archive.unpack(buffer, after := tmp_path / "after")
    assert (after / "d/script").stat().st_mode & 0o777 == 0o755
    assert (after / "d/twin").read_text() == (after / "d/名 字").read_text() == "text"
    assert (after / "d/link").readlink() == Path("/etc/passwd")


def test_a_scratch_folder_is_removed_whatever_its_modes_and_no_link_in_it_is_followed():
    script = """if True:
        import os
        from tillage.sandbox.site import scratch_folder

        if os.getuid() == 0:  # modes do not hinder root
            os.setuid(65534)
        with scratch_folder() as other:
            (other / "file").touch(0o600)
            with scratch_folder() as scratch:
                (scratch / "closed").mkdir()
                (scratch / "closed/link").symlink_to(other / "file")
                (scratch / "closed").chmod(0o500)
            print(scratch.exists(), oct((other / "file").stat().st_mode))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "0o100600"]
