import os
import shutil
import subprocess
import sys

import pytest

from tests import programs
from tests.engine.install.mirror import script
from tests.support import write
from tillage.engine.install.select import Engine, engine_name, version_files
from tillage.errors import TillageError, UsageError

TF, OT = ".terraform-version", ".opentofu-version"


def executable(path, content):
    write(path.parent, {path.name: content})
    path.chmod(0o755)
    return path


@pytest.fixture
def two_terraforms(monkeypatch, mirror):
    monkeypatch.setenv("PATH", f"{programs.OLD_TERRAFORM.parent}:{programs.TERRAFORM.parent}")


@pytest.mark.parametrize(
    ("wanted", "files", "pinned", "setting", "expected"),
    [
        (None, [], None, "", "tofu"),
        (None, [], None, "terraform", "terraform"),
        (None, [], None, str(programs.TERRAFORM), "terraform"),
        (None, [], "terraform", "tofu", "terraform"),
        (None, [TF], None, "", "terraform"),
        (None, [OT], "terraform", "", "tofu"),
        (None, [TF, OT], "terraform", "", "terraform"),
        (None, [TF, OT], None, "", "tofu"),
        (None, [TF], None, "tofu", "tofu"),
        (None, [TF], "tofu", "tofu", "tofu"),
        (None, [OT], "terraform", "tofu", "tofu"),
        ("terraform", [OT], "tofu", "tofu", "terraform"),
    ],
)
def test_who_chooses_the_engine(monkeypatch, wanted, files, pinned, setting, expected):
    monkeypatch.setenv("TILLAGE_ENGINE", setting)
    assert engine_name(wanted=wanted, pinned=pinned, version_files=dict.fromkeys(files, "1.9.1")) == expected


@pytest.mark.parametrize("setting", ["pulumi", "./missing"])
def test_an_unknown_engine_is_bad_usage(monkeypatch, setting):
    monkeypatch.setenv("TILLAGE_ENGINE", setting)
    with pytest.raises(UsageError, match=f"TILLAGE_ENGINE.*{setting}"):
        engine_name(wanted=None, pinned=None, version_files={})


def test_the_nearest_version_file_of_each_engine_counts():
    tree = {TF: b"1.3.9", f"a/{TF}": b"1.5.7", OT: b"1.9.1", f"a/b/c/{OT}": b"1.6.0"}
    assert version_files(tree.get, "a/b") == {TF: "1.5.7", OT: "1.9.1"}
    assert version_files(tree.get, ".") == {TF: "1.3.9", OT: "1.9.1"}


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbf1.5.7\r\n", b"  v1.5.7\t\n\n", b"# caf\xe9\n1.5.7 # why\n", b"\r1.5.7\r"]
)
def test_version_files_are_read_as_editors_save_them(content):
    assert version_files({TF: content}.get, ".") == {TF: "1.5.7"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "'' is not a version"),
        (b"1.5.7\n1.6.0", "is not a version"),
        (b"../../bin", "is not a version"),
        ("1.5.7\r\n".encode("utf-16"), "save it as UTF-8"),
        (b"latest:[", "cannot use the pattern"),
        (b"latest:((.*)*)*x", "cannot use the pattern"),
        (b"min-required", "no required_version names a lowest version"),
    ],
)
def test_a_version_file_that_makes_no_sense_is_named(select, content, message):
    with pytest.raises(TillageError, match=f"{TF}.*{message}"):
        select("terraform", files=version_files({TF: content}.get, "."))


@pytest.mark.usefixtures("two_terraforms")
@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, "1.5.7"),
        ({"required": [">= 1.0", ">= 1.6"]}, "1.15.5"),
        ({"pinned": "1.15.5"}, "1.15.5"),
        ({"pinned": "1.5.7", "required": ["> 1.6"]}, "1.15.5"),
        ({"pinned": "1.5.7", "files": {TF: "1.15.5"}}, "1.15.5"),
        ({"pinned": "1.5.7", "files": {TF: "latest"}}, "1.5.7"),
        ({"wanted": "1.15"}, "1.15.5"),
        ({"wanted": "~> 1.5.0", "files": {TF: "1.15.5"}}, "1.5.7"),
        ({"files": {OT: "1.15.5"}}, "1.5.7"),
        ({"files": {TF: "latest"}}, "1.15.5"),
        ({"files": {TF: r"latest:^1\.5"}}, "1.5.7"),
        ({"files": {TF: "latest-allowed"}, "required": ["< 1.9"]}, "1.5.7"),
        ({"files": {TF: "min-required"}, "required": [">= 1.2", "~> 1.15.5"]}, "1.15.5"),
    ],
)
def test_a_suitable_engine_on_path_is_used(select, mirror, asked, expected):
    assert select("terraform", **asked).version == expected
    assert mirror.requests == []


@pytest.mark.usefixtures("two_terraforms")
def test_a_pinned_version_is_fetched_rather_than_changed(select, mirror):
    with pytest.raises(TillageError, match=r"this stack last used \(1.4.6\)"):
        select("terraform", pinned="1.4.6")
    mirror.add_release("terraform", "1.4.6")
    assert select("terraform", pinned="1.4.6").version == "1.4.6"
    assert select("terraform").version == "1.5.7"


def test_links_are_resolved_and_a_changed_program_is_asked_again(select, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/terraform").symlink_to(real := tmp_path / "real")
    shutil.copy(programs.OLD_TERRAFORM, real)
    assert select("terraform") == Engine("terraform", "1.5.7", real)
    shutil.copy(programs.TERRAFORM, real)
    assert select("terraform").version == "1.15.5"
    real.unlink()


def test_shims_impostors_and_relative_entries_on_path_are_passed_over(select, tmp_path, monkeypatch):
    executable(tmp_path / "script/terraform", f"#!/bin/sh\n: > {tmp_path}/ran\necho Terraform v1.9.0\n")
    for folder, target in {
        "binary": sys.executable,
        "alias": programs.TOFU,
        "here": programs.TERRAFORM,
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "terraform").symlink_to(target)
    monkeypatch.chdir(tmp_path)
    folders = [tmp_path / "script", tmp_path / "binary", tmp_path / "alias", "here"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [*folders, programs.OLD_TERRAFORM.parent])))
    assert select("terraform").version == "1.5.7"
    assert not (tmp_path / "ran").exists()


def test_a_given_program_is_used_for_its_own_engine_only(select, mirror, monkeypatch):
    monkeypatch.setenv("TILLAGE_ENGINE", str(programs.OLD_TERRAFORM))
    mirror.add_package("tofu", "1.9.1")
    assert select("terraform").path == programs.OLD_TERRAFORM.resolve()
    assert select("tofu").version == "1.9.1"
    with pytest.raises(TillageError, match=r'Terraform 1.5.7, which does not meet required_version ">= 1.6"'):
        select("terraform", required=[">= 1.6"])


def test_a_given_wrapper_is_accepted_but_a_shim_or_another_program_is_not(select, tmp_path, monkeypatch):
    monkeypatch.setenv("TILLAGE_ENGINE", str(executable(tmp_path / "wrap", script("tofu", "1.9.0-dev"))))
    assert select(required=[">= 1.9.0"]).version == "1.9.0-dev"
    monkeypatch.setenv("TILLAGE_ENGINE", str(executable(tmp_path / "shims/tofu", script("tofu", "1.9.0"))))
    with pytest.raises(UsageError, match="shim"):
        select()
    monkeypatch.setenv("TILLAGE_ENGINE", str(executable(tmp_path / "other", "#!/bin/sh\necho hello")))
    with pytest.raises(TillageError, match="neither OpenTofu nor Terraform"):
        select()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"required": ["~> 1.5.0"]}, r"no OpenTofu release meets.*~> 1.5.0.*TILLAGE_ENGINE=terraform"),
        ({"required": ["> 1.9"], "files": {OT: "1.8.0"}}, r"opentofu-version \(1.8.0\) and required_version"),
        ({"required": ["1.9.1"], "wanted": "latest:^1.8"}, "no OpenTofu release meets"),
        ({"required": ["newest"]}, "'newest' is not a version constraint"),
    ],
)
def test_an_impossible_demand_fails_without_the_network(select, mirror, asked, message):
    with pytest.raises(TillageError, match=message):
        select(**asked)
    assert mirror.requests == []


def test_the_warm_path_starts_no_process_and_imports_nothing_heavy(select, mirror, cache, monkeypatch):
    monkeypatch.setenv("PATH", str(programs.TOFU.parent))
    mirror.add_package("tofu", "1.9.1")
    assert [select().version, select(wanted="1.9.1").version] == ["1.11.5", "1.9.1"]
    code = """if True:
        import pathlib, sys
        from tillage.engine.install import conda, select
        for version in None, "1.9.1":
            select.select_engine("tofu", wanted_version=version, version_files={}, required=[">= 1"],
                                 pinned_version=None, cache=pathlib.Path(sys.argv[1]))
        print(*sys.modules)
    """
    loaded = subprocess.check_output([sys.executable, "-c", code, cache], text=True).split()
    assert not {"subprocess", "asyncio", "rattler", "httpx", "rich", "pysequoia"}.intersection(loaded)


def test_an_engine_that_was_fetched_apart_is_not_at_hand_for_others(select, mirror, tmp_path):
    mirror.add_release("terraform", "1.4.6")
    mirror.add_release("terraform", "1.5.7")
    apart = tmp_path / "apart"
    assert select("terraform", wanted="1.4.6", fetch_into=apart).path.is_relative_to(apart)
    usual = select("terraform")
    assert usual.version == "1.5.7"
    assert select("terraform", fetch_into=apart) == usual
