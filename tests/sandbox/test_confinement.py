"""What the operator gives to every run."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import programs
from tests.support import write
from tillage.errors import TillageError, UsageError
from tillage.runner.confinement import Confinement
from tillage.runner.settings import RunnerSettings
from tillage.sandbox.site import Launch, scratch_folder


@pytest.fixture
def machine():
    """A folder outside /tmp, which every run has to itself."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def start(tmp_path):
    with scratch_folder(in_memory=True) as scratch:

        def start(script, env=None, unreviewed=False, **settings):
            confinement = Confinement(RunnerSettings(tmp_path, **settings), unreviewed=unreviewed)
            site = confinement.site(tmp_path, scratch, scratch, [])
            env = confinement.environment(site) | (env or {})
            return site.start(Launch(["/bin/sh", "-c", script], tmp_path, env))

        yield start


def said(process):
    output = process.output.read().decode()
    process.wait()
    return output


def test_a_runs_environment_acts_only_inside_the_sandbox(start):
    # The loader names a missing library once for each program that it starts.
    output = said(start('printf %s "$TEXT"', {"LD_PRELOAD": "/missing.so", "TEXT": "two\n--lines"}))
    assert output.count("/missing.so") == 1
    assert output.endswith("two\n--lines")


def test_a_nul_cannot_end_a_value(start):
    with pytest.raises(TillageError, match="NUL"):
        start(":", {"TEXT": "a\0b"})


def test_a_projected_token_is_read_only_and_rotates_under_a_running_process(start, machine, tmp_path):
    write(machine, {"..1/token": "first\n", "..2/token": "second\n"})
    for name, target in (("..data", "..1"), ("..next", "..2"), ("token", "..data/token")):
        (machine / name).symlink_to(target)
    os.mkfifo(tmp_path / "go")
    token = machine / "token"
    process = start(f"cat {token}; cat go; cat {token}; echo >{token}", expose=(token,))
    assert process.output.readline() == b"first\n"
    (machine / "..next").replace(machine / "..data")
    (tmp_path / "go").write_text("")
    second, refusal = said(process).splitlines()
    assert second == "second"
    assert "Read-only" in refusal


def test_tools_work_from_a_prefix_and_from_a_virtual_environment(start, machine):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", machine / "venv"], check=True)
    write(
        machine, {"venv/bin/aws": f"#!{machine}/venv/bin/python\nimport sys; print(sys.prefix)", "other": ""}
    )
    (machine / "venv/bin/aws").chmod(0o755)
    tools = (str(machine / "venv/bin/aws"), "git-lfs")
    output = said(start(f"aws; git-lfs version; ls {machine}", tools=tools)).splitlines()
    assert [output[0], output[1][:7], *output[2:]] == [str(machine / "venv"), "git-lfs", "venv"]


def test_tillages_own_files_cannot_be_exposed(machine):
    write(machine, {"data/key": ""})
    (machine / "link").symlink_to("data")
    cache = Path(os.environ["TILLAGE_CACHE_DIR"])
    cache.mkdir(exist_ok=True)
    for path in (
        "/",
        machine,
        machine / "data/key",
        machine / "link",
        cache,
        "/dev/shm",
        "/proc",
        "/missing",
    ):
        with pytest.raises(UsageError, match=f"--expose {path}: "):
            Confinement(RunnerSettings(programs.ROOT, hidden=(machine / "data",), expose=(Path(path),)))


@pytest.mark.parametrize(
    "option", ["-target=a.b", "-refresh=false", "-lock=false", "-parallelism=0", "-what"]
)
def test_an_engine_option_that_is_not_mere_tuning_is_refused(tmp_path, option):
    with pytest.raises(UsageError, match=f"--engine-option {option.partition('=')[0]}"):
        Confinement(RunnerSettings(tmp_path, engine_options=(option,)))


@pytest.mark.parametrize(("unreviewed", "seen"), [(False, "key region abc"), (True, " region b")])
def test_unreviewed_code_gets_only_what_is_marked_for_it(start, machine, monkeypatch, unreviewed, seen):
    monkeypatch.setenv("KEY", "key")
    monkeypatch.setenv("REGION", "region")
    write(machine, {"token": "a", "open/file": "b", "open/token": "c"})
    process = start(
        f'printf "%s " "$KEY" "$REGION"; cd {machine}; cat token open/file open/token 2>/dev/null',
        unreviewed=unreviewed,
        pass_env=("KEY",),
        pass_env_unreviewed=("REGION",),
        expose=(machine / "token", machine / "open/token"),
        expose_unreviewed=(machine / "open",),
    )
    assert said(process) == seen


@pytest.mark.parametrize(
    ("option", "login"), [("pass_env", ""), ("pass_env_unreviewed", "me:p@ss@")], ids=["plain", "marked"]
)
def test_unreviewed_code_gets_a_proxys_login_only_if_it_is_marked(start, monkeypatch, option, login):
    monkeypatch.delenv("https_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "http://me:p@ss@proxy.invalid:3128")
    process = start("echo $HTTPS_PROXY $https_proxy", unreviewed=True, **{option: ("HTTPS_PROXY",)})
    assert said(process).split() == [f"http://{login}proxy.invalid:3128"] * 2


def test_planning_pull_requests_unconfined_needs_an_unconfined_runner(tmp_path):
    with pytest.raises(UsageError, match="without --unconfined"):
        Confinement(RunnerSettings(tmp_path, unconfined_unreviewed=True))
