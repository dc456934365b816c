import os

import pytest

from tests.support import commit, git, write
from tillage.errors import TillageError
from tillage.hcl.tree import MAX_SOURCE_BYTES, DiskTree, GitTree, Kind, Route, resolve


@pytest.fixture(params=["disk", "confined", "git"])
def tree(request, tmp_path):
    root = write(tmp_path / "work", {"a/b/f": "text", "a/é\tx": "odd", "big": bytes(MAX_SOURCE_BYTES + 1)})
    for name, target in {"deep": "a/b", "a/up": "../deep/f", "loop": "loop", "dangling": "none"}.items():
        (root / name).symlink_to(target)
    if request.param != "git":
        yield DiskTree(root, confined=request.param == "confined")
        return
    head = commit(root, {})
    git(tmp_path, "clone", "--mirror", root, "mirror")
    with GitTree(tmp_path / "mirror", head) as mirrored:
        yield mirrored


def test_every_tree_reads_as_the_system_does(tree):
    assert tree.entries("a") == {"b": Kind.FOLDER, "up": Kind.LINK, "é\tx": Kind.FILE}
    assert tree.entries("deep") == {"f": Kind.FILE}
    assert tree.entries("none") == tree.entries("a/b/f") == {}
    assert [tree.read(path) for path in ("a/up", "deep/../é\tx")] == [b"text", b"odd"]
    assert [tree.read(path) for path in ("none", "loop", "dangling", "a/b/f/x", "a\0")] == [None] * 5
    assert [tree.read_link(path) for path in ("deep", "a", "none")] == ["a/b", None, None]
    assert resolve(tree, "up", "a") == Route("a/b/f", ("a/up", "deep"))


def test_a_folder_or_an_oversized_file_is_refused_and_the_tree_still_works(tree):
    with pytest.raises(TillageError, match=r"big: .* at most 16 MiB"):
        tree.read("big")
    with pytest.raises(TillageError, match="a: not a regular file"):
        tree.read("a")
    assert tree.read("a/b/f") == b"text"


def test_only_an_unconfined_tree_leaves_its_root(tmp_path):
    write(tmp_path, {"root/f": "", "root2/outside": "x"})
    (tmp_path / "root/link").symlink_to("../root2")
    confined = DiskTree(tmp_path / "root", confined=True)
    for path in ("../root2/outside", str(tmp_path / "root2/outside"), "link/outside"):
        assert DiskTree(tmp_path / "root").read(path) == b"x"
        with pytest.raises(TillageError, match="leads outside"):
            confined.open(path)
    with pytest.raises(TillageError, match="leads outside"):
        confined.entries("link")


def test_a_link_swapped_in_after_the_check_is_not_followed(tmp_path, monkeypatch):
    write(tmp_path, {"root/a/f": "inside", "outside/f": "outside"})
    tree, realpath = DiskTree(tmp_path / "root", confined=True), os.path.realpath

    def check_then_swap(path):
        real = realpath(path)
        (tmp_path / "root/a").rename(tmp_path / "root/b")
        (tmp_path / "root/a").symlink_to("../outside")
        return real

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", check_then_swap)
        content = tree.read("a/f")
    assert content is None


def test_open_has_no_size_limit_and_never_waits_on_a_pipe(tmp_path):
    write(tmp_path, {"big": bytes(MAX_SOURCE_BYTES + 1)})
    os.mkfifo(tmp_path / "pipe")
    tree = DiskTree(tmp_path, confined=True)
    with tree.open("big") as file:
        assert len(file.read()) == MAX_SOURCE_BYTES + 1
    with pytest.raises(TillageError, match="pipe: not a regular file"):
        tree.open("pipe")


def test_an_unknown_commit_is_an_error_that_names_it(tmp_path):
    commit(tmp_path, {"f": ""})
    with pytest.raises(TillageError, match="nowhere"):
        GitTree(tmp_path / ".git", "nowhere")
