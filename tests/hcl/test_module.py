import json
import re
import subprocess

import pytest

from tests import programs
from tests.support import write
from tillage.hcl.module import Backend, Call, read_module
from tillage.hcl.tree import DiskTree

EVERY_WAY_TO_NEED_A_PROVIDER = {
    "main.tf": """
        terraform {
          required_providers {
            dns    = { source = "Acme/DNS", version = "1.0.0", configuration_aliases = [dns.x] }
            legacy = "2.0.0"
            short  = { source = "brief" }
            moved  = { source = "old/moved", version = "1.0.0" }
          }
        }
        provider "configured" { version = "3.0.0" }
        resource "dns_record" "a" {}
        resource "unused_thing" "b" { provider = chosen }
        resource "unused_thing" "c" {}
        resource "terraform_data" "d" {}
        data "read_thing" "e" {}
        ephemeral "brieflived_thing" "f" {}
        check "g" {
          data "checked_thing" "g" {}
          assert {
            condition     = data.checked_thing.g.ok
            error_message = "No."
          }
        }
        import {
          to = unused_thing.b
          id = "x"
        }
        moved {
          from = module.m["a.b"].former_thing.a[0]
          to   = dns_record.a
        }
        removed {
          from = gone_thing.a
          lifecycle { destroy = false }
        }
    """,
    "a_override.tf": """
        terraform {
          required_providers {
            moved = { source = "new/moved" }
          }
        }
        resource "unused_thing" "c" { provider = overridden }
    """,
    "more.tf.json": json.dumps({"resource": {"unused_other": {"h": {"provider": "fromjson"}}}}),
    "dialect.tf": 'resource "onlyterraform_thing" "i" {}',
    "dialect.tofu": 'resource "onlytofu_thing" "i" {}',
    "dialect.tf.json": json.dumps({"resource": {"both_thing": {"j": {}}}}),
    **dict.fromkeys(
        (".hidden.tf", "backup.tf~", "#lock.tf#", "sub.tf/main.tf"), 'resource "no_thing" "k" {}'
    ),
}


def read(root, files, engine="tofu"):
    return read_module(DiskTree(write(root, files)), ".", engine)


@pytest.mark.parametrize(("engine", "program"), [("tofu", programs.TOFU), ("terraform", programs.TERRAFORM)])
def test_providers_are_those_that_the_engine_lists(tmp_path, engine, program):
    module = read(tmp_path, EVERY_WAY_TO_NEED_A_PROVIDER, engine)
    done = subprocess.run([program, "providers", "-no-color"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    listed = re.findall(r"provider\[registry\.[\w.]+/(.*)\] ?(.*)", done.stdout)
    assert {source: ", ".join(versions) for source, versions in module.providers.items()} == dict(listed)


def test_types_include_those_only_named_in_addresses(tmp_path):
    imported = 'import {\n  to = module.m[var.a["k"]].far_thing.x[each.key]\n  id = "x"\n}\n'
    module = read(tmp_path, {**EVERY_WAY_TO_NEED_A_PROVIDER, "import.tf": imported})
    assert module.types >= {"former_thing", "gone_thing", "checked_thing", "far_thing", "brieflived_thing"}
    assert "no_thing" not in module.types
    assert "hashicorp/far" in module.providers
    assert "hashicorp/far" not in read(tmp_path, {}, "terraform").providers


def test_override_files_replace_versions_backends_and_sources(tmp_path):
    files = {
        "z.tf": """
            terraform {
              required_version = ">= 1.0"
              backend "s3" { bucket = "b" }
            }
            module "m" {
              source  = "acme/net/aws"
              version = "1.0.0"
            }
            module "computed" { source = "./${var.x}" }
        """,
        "y.tf": 'terraform { required_version = "< 2" }',
    }
    module = read(tmp_path, files)
    assert module.required_versions == ("< 2", ">= 1.0")
    assert module.backend == Backend("s3", {"bucket": "b"})
    override = {
        "terraform": {"required_version": "1.9.0", "cloud": {"workspaces": {"name": "w"}}},
        "module": {"m": {"source": "acme/other/aws"}},
    }
    module = read(tmp_path, {"override.tf.json": json.dumps(override)})
    assert module.required_versions == ("1.9.0",)
    assert module.backend == Backend("cloud", {"workspaces": {"name": "w"}})
    assert module.calls == (Call("m", "acme/other/aws", "1.0.0"), Call("computed", None, None))
    assert module.files == ("y.tf", "z.tf", "override.tf.json")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.tf", 'resource "a" "b" {\n provisioner "local-exec" {}\n}', True),
        ("a.tf", 'removed {\n from = a.b\n provisioner "local-exec" {}\n}', True),
        ("a.tf.json", '{"resource": {"a": {"b": {"provisioner": [{"local-exec": {}}]}}}}', True),
        ("a.tf", 'resource "a" "b" {\n provisioner "file" {}\n}', False),
    ],
)
def test_local_commands_are_noticed(tmp_path, name, text, expected):
    assert read(tmp_path, {name: text}).runs_commands is expected


def test_a_broken_file_leaves_the_others_readable(tmp_path):
    module = read(tmp_path, {"a.tf": 'resource "x" {{', "b.tf": 'module "m" { source = "../m" }'})
    assert module.broken
    assert [call.is_local for call in module.calls] == [True]
