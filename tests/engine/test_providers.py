"""Which package a stack gets, from where, and what its lock file says afterwards."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import programs
from tests.engine.mirror import network_mirror
from tests.engines import binary, mirror_of
from tests.support import TILLAGE, commit, json_lines, tillage, write
from tillage.engine.providers import lockfile
from tillage.engine.providers.lockfile import Entry
from tillage.errors import TillageError

LOCK = ".terraform.lock.hcl"


def needing(version):
    return f"""
        terraform {{
          required_providers {{
            null = {{ source = "hashicorp/null", version = "{version}" }}
          }}
        }}
        resource "null_resource" "a" {{}}
    """


def locked(folder):
    (entry,) = lockfile.read((folder / LOCK).read_bytes()).values()
    return entry


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILLAGE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["tofu", "terraform"])
def mirror(request, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("TILLAGE_ENGINE", request.param)
    with network_mirror(tmp_path) as mirror:
        for name, value in mirror.env.items():
            monkeypatch.setenv(name, value)
        yield mirror


def test_twenty_stacks_on_a_cold_cache_share_one_download(tmp_path, mirror):
    stacks = [write(tmp_path / f"s{n}", {"main.tf": needing(f">= 2.{n % 4}")}) for n in range(20)]
    commands = [[TILLAGE, "plan", "--json", "--jobs", "5", *stacks[n::4]] for n in range(4)]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    assert sum(each.communicate()[0].count('"status": "planned"') for each in running) == 20
    assert mirror.downloads == ["3.3.0"]

    for n in range(4):
        plain = write(tmp_path / f"plain{n}", {"main.tf": needing(f">= 2.{n}")})
        tillage("plan", plain, "--plain")
        assert (plain / LOCK).read_text() == (stacks[n] / LOCK).read_text()


def test_a_download_cut_halfway_leaves_nothing_behind(tmp_path, mirror, cache):
    stack = write(tmp_path / "stack", {"main.tf": needing(">= 3")})
    (tmp_path / "tmp").mkdir()
    mirror.cut = True
    assert "hashicorp/null" in tillage("plan", stack, env={"TMPDIR": tmp_path / "tmp"}, status=1).stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 100_000] == []
    assert not (stack / LOCK).exists()
    mirror.cut = False
    tillage("plan", stack)
    assert locked(stack).version == "3.3.0"


def test_a_lock_file_from_another_platform_keeps_its_version_and_gains_our_hash(tmp_path, mirror):
    engine = os.environ["TILLAGE_ENGINE"]
    entry = Entry("3.1.0", (mirror.hashes["3.1.0"],), ">= 3.0.0")
    lock = lockfile.render({lockfile.full_address("null", engine): entry}, engine)
    stacks = [
        write(tmp_path / name, {"main.tf": needing(">= 3"), LOCK: lock}) for name in ("a", "b", "plain")
    ]
    tillage("plan", *stacks[:2])
    assert mirror.downloads == ["3.1.0"]
    tillage("plan", stacks[2], "--plain")
    assert len({(stack / LOCK).read_text() for stack in stacks}) == 1
    assert len(locked(stacks[0]).hashes) == 2


def test_a_package_that_the_lock_file_does_not_vouch_for_is_refused_even_if_stored(tmp_path, mirror):
    stack = write(tmp_path / "stack", {"main.tf": needing("3.3.0")})
    tillage("plan", stack)
    engine = os.environ["TILLAGE_ENGINE"]
    wrong = Entry("3.3.0", (mirror.hashes["3.1.0"],), "3.3.0")
    lock = lockfile.render({lockfile.full_address("null", engine): wrong}, engine)
    write(stack, {LOCK: lock})
    assert "checksums" in tillage("plan", stack, status=1).stderr
    assert (stack / LOCK).read_bytes() == lock


def test_a_locked_version_outside_the_constraint_is_an_error_until_upgraded(tmp_path, mirror):
    stack = write(tmp_path / "stack", {"main.tf": needing("3.1.0")})
    tillage("plan", stack)
    write(stack, {"main.tf": needing(">= 3.2")})
    assert "does not match configured version constraint" in " ".join(
        tillage("plan", stack, status=1).stderr.split()
    )
    assert locked(stack).version == "3.1.0"
    tillage("exec", stack, "--", "init", "-upgrade")
    tillage("plan", stack)
    assert locked(stack).version == "3.3.0"


def test_a_constraint_that_no_version_meets_is_an_error(tmp_path):
    stack = write(tmp_path, {"main.tf": needing(">= 3")})
    tillage("plan", stack)
    write(stack, {"main.tf": needing(">= 99"), LOCK: None})
    assert "no available releases match" in " ".join(tillage("plan", stack, status=1).stderr.split())


def test_a_malformed_constraint_is_reported_with_its_file_and_line(tmp_path):
    assert "main.tf line 4" in tillage("plan", write(tmp_path, {"main.tf": needing("soon")}), status=1).stderr


def test_the_default_engine_does_not_take_over_a_stack_and_a_chosen_one_keeps_its_versions(tmp_path, cache):
    old = {"TILLAGE_PLUGIN_DIR": programs.OLD_PLUGINS, "TILLAGE_ENGINE": "terraform"}
    stack = write(tmp_path / "stack", {"main.tf": needing(">= 3")})
    tillage("plan", stack, env=old)
    mirror_of(tmp_path / "both", null=binary("null"))
    both = {"TILLAGE_PLUGIN_DIR": mirror_of(tmp_path / "both", null=binary("null", programs.OLD_PLUGINS))}
    (result,) = json_lines(tillage("plan", stack, "--json", env=both))
    assert result["plan"]["terraform_version"] == "1.15.5"
    tillage("plan", stack, env={**both, "TILLAGE_ENGINE": "tofu"})
    assert locked(stack).version == "3.1.0"
    assert "registry.opentofu.org" in (stack / LOCK).read_text()


def test_a_new_version_in_the_plugin_directory_is_seen_at_once(tmp_path, cache):
    env = {"TILLAGE_PLUGIN_DIR": mirror_of(tmp_path / "mirror", null=binary("null", programs.OLD_PLUGINS))}
    tillage("plan", write(tmp_path / "a", {"main.tf": needing(">= 3")}), env=env)
    mirror_of(tmp_path / "mirror", null=binary("null"))
    tillage("plan", write(tmp_path / "b", {"main.tf": needing(">= 3")}), env=env)
    assert [locked(tmp_path / name).version for name in "ab"] == ["3.1.0", "3.3.0"]


def test_a_stored_package_that_was_altered_is_replaced(tmp_path, cache):
    stack = write(tmp_path / "stack", {"main.tf": needing(">= 3")})
    tillage("plan", stack)
    (stored,) = cache.glob("providers/*/*/hashicorp/null/*/files/*")
    stored.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    tillage("plan", stack)
    assert not (tmp_path / "ran").exists()
    assert stored.read_bytes() == binary("null").read_bytes()


@pytest.mark.parametrize(
    "damage", ['<<<<<<< HEAD\nprovider "', 'provider "a/b/c" {}', 'provider "../../x" {}']
)
def test_a_damaged_lock_file_is_refused_and_kept(tmp_path, damage):
    stack = write(tmp_path, {"main.tf": needing(">= 3"), LOCK: damage})
    assert LOCK in tillage("plan", stack, status=1).stderr
    assert (stack / LOCK).read_text() == damage


names = st.from_regex(r"[a-z][a-z0-9-]{0,8}", fullmatch=True)
texts = st.text(st.characters(codec="utf-8"), max_size=12)
entries = st.builds(
    Entry,
    st.from_regex(r"[0-9]\.[0-9]{1,2}\.[0-9](-rc[0-9])?", fullmatch=True),
    st.sets(texts, max_size=3).map(lambda hashes: tuple(sorted(hashes))),
)


@given(st.dictionaries(st.tuples(names, names, names).map("/".join), entries, max_size=3))
def test_a_written_lock_file_reads_back(lock):
    assert lockfile.read(lockfile.render(lock, "tofu")) == lock


@given(st.text("ab./-:\\\0", max_size=12))
def test_an_address_never_leaves_the_store(source):
    try:
        parts = Path(lockfile.full_address(source, "tofu")).parts
    except TillageError:
        return
    assert len(parts) == 3
    assert not {"..", "/"} & set(parts)


@pytest.mark.parametrize("engine", ["tofu", "terraform"])
def test_a_downloaded_module_that_is_no_longer_called_has_no_say(tmp_path, engine):
    commit(tmp_path / "old", {"main.tf": needing("3.3.0")})
    commit(tmp_path / "new", {"main.tf": 'resource "random_pet" "a" {}'})
    old, new = (f'module "{name}" {{ source = "git::file://{tmp_path}/{name}" }}' for name in ("old", "new"))
    files = {"old.tf": old, "main.tf": 'module "inner" { source = "./inner" }', "inner/main.tf": new}
    stack = write(tmp_path / "stack", files)
    tillage("plan", stack, env={"TILLAGE_ENGINE": engine})
    tillage("plan", write(stack, {"old.tf": None}), env={"TILLAGE_ENGINE": engine})
    assert locked(stack).version == "3.9.0"


def test_a_linked_lock_file_that_needs_no_change_stays_a_link(tmp_path):
    first, second = (write(tmp_path / name, {"main.tf": needing("3.3.0")}) for name in "ab")
    tillage("plan", first)
    (second / LOCK).symlink_to(first / LOCK)
    tillage("plan", second)
    assert (second / LOCK).is_symlink()
