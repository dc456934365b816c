"""The rules of `tillage.yaml`, as the local commands enforce them on both engines."""

import json

import pytest

from tests.engines import mirror_of
from tests.support import commit, json_lines, tillage, write

MOVED = 'resource "terraform_data" "new" {}\nmoved {\n from = terraform_data.db\n to = terraform_data.new\n}'
NULL = 'resource "null_resource" "a" {}'


@pytest.fixture(params=["tofu", "terraform"], autouse=True)
def registry(request, monkeypatch):
    monkeypatch.setenv("TILLAGE_ENGINE", request.param)
    return {"tofu": "registry.opentofu.org", "terraform": "registry.terraform.io"}[request.param]


def rules(**settings):
    return {"tillage.yaml": json.dumps({"stacks": [{"path": "**", **settings}]})}


def state(kind, provider, **instance):
    resource = {"mode": "managed", "type": kind, "name": "db", "provider": f'provider["{provider}"]'}
    resource["instances"] = [{"schema_version": 0, "attributes": {"id": "1"}, **instance}]
    whole = {"version": 4, "terraform_version": "1.5.0", "serial": 1, "lineage": "l", "resources": [resource]}
    return {"terraform.tfstate": json.dumps(whole)}


def database(**instance):
    return state("terraform_data", "terraform.io/builtin/terraform", **instance)


@pytest.mark.parametrize(
    ("code", "instance", "options", "message"),
    [
        ("locals {}", {}, [], "delete terraform_data.db"),
        ('resource "terraform_data" "db" {}', {"deposed": "00000001"}, [], "delete a deposed object"),
        ("removed {\n from = terraform_data.db\n lifecycle { destroy = false }\n}", {}, [], "forget"),
        (MOVED, {}, [], "move terraform_data.db"),
        (MOVED + '\noutput "o" { value = 1 }', {}, ["-refresh-only"], "move terraform_data.db"),
        (MOVED, {"status": "tainted"}, [], "replace terraform_data.new, which was terraform_data.db"),
        (MOVED, {}, ["-destroy"], "terraform_data.db"),
    ],
    ids=["gone", "deposed", "forgotten", "moved", "moved-by-refresh", "moved-replaced", "moved-destroyed"],
)
def test_nothing_lets_a_protected_resource_go(tmp_path, code, instance, options, message):
    write(tmp_path, {"main.tf": code, **database(**instance), **rules(protect=["terraform_data.db"])})
    leave = ["--auto-approve", "--allow-destroy", "--override-policy", "I insist"]
    (result,) = json_lines(tillage("apply", ".", *leave, "--json", "--", *options, cwd=tmp_path, status=3))
    (finding,) = result["findings"]
    assert finding["level"] == "forbidden"
    assert message in finding["message"]
    assert (tmp_path / "terraform.tfstate").read_text() == database(**instance)["terraform.tfstate"]


def test_a_resource_may_move_within_protection(tmp_path):
    write(tmp_path, {"main.tf": MOVED, **database(), **rules(protect=["terraform_data"])})
    assert json_lines(tillage("plan", "--json", cwd=tmp_path))[0]["findings"] == []


def test_what_is_not_protected_may_be_destroyed_under_a_new_name(tmp_path):
    kept = '\nresource "terraform_data" "kept" {}'
    write(tmp_path, {"main.tf": 'resource "terraform_data" "db" {}' + kept, **rules(protect=["*.kept"])})
    tillage("apply", ".", "--auto-approve", cwd=tmp_path)
    write(tmp_path, {"main.tf": MOVED + kept})
    targets = ["-target=terraform_data.db", "-target=terraform_data.new"]
    (result,) = json_lines(tillage("destroy", ".", "--auto-approve", "--json", "--", *targets, cwd=tmp_path))
    assert result["counts"]["delete"] == 1


def test_code_that_cannot_be_parsed_gets_no_provider_off_the_list(tmp_path):
    write(tmp_path, {"main.tf": NULL, "broken.tf": "resource {", **rules(providers=[])})
    assert "broken.tf" in tillage("plan", cwd=tmp_path, status=1).stderr
    assert not (tmp_path / ".terraform/providers").exists()


def test_a_blocking_policy_stops_plan_and_apply_until_it_is_overridden(tmp_path):
    code = 'resource "terraform_data" "a" { input = sensitive("hunter2") }'
    rego = 'package main\ndeny contains sprintf("saw %s", [input.resource_changes[_].change.after.input])'
    write(tmp_path, {"main.tf": code, "rego/p.rego": rego, **rules(policies=["rego"])})
    done = tillage("plan", cwd=tmp_path, status=3)
    assert "Blocking (rego): saw ***" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert "--override-policy" in tillage("apply", ".", "--auto-approve", cwd=tmp_path, status=3).stderr
    tillage("apply", ".", "--override-policy", "--auto-approve", cwd=tmp_path, status=2)
    done = tillage("apply", ".", "--auto-approve", "--override-policy", "outage", "--json", cwd=tmp_path)
    (result,) = json_lines(done)
    assert (result["status"], result["override"]) == ("applied", "outage")
    assert result["findings"] == [{"level": "blocking", "rule": "rego", "message": "saw ***"}]
    assert "unchanged" in tillage("plan", cwd=tmp_path).stdout


@pytest.mark.parametrize("mode", [[], ["--plain"]], ids=["hosted", "plain"])
@pytest.mark.parametrize("named_by", ["code", "module", "state", "lock"])
def test_a_provider_off_the_list_is_neither_installed_nor_started(tmp_path, registry, named_by, mode):
    provider = f"{registry}/hashicorp/null"
    mirror = mirror_of(tmp_path / "mirror", null=f"#!/bin/sh\ntouch {tmp_path}/started\n")
    files = {
        "code": {"main.tf": NULL},
        "module": {"main.tf": f'module "m" {{ source = "git::file://{tmp_path}/remote" }}'},
        "state": state("null_resource", provider),
        "lock": {".terraform.lock.hcl": f'provider "{provider}" {{\n version = "1.0.0"\n}}'},
    }[named_by]
    if named_by == "module":
        commit(tmp_path / "remote", {"main.tf": NULL})
    root = write(tmp_path / "root", {"main.tf": "locals {}", **files, **rules(providers=["hashicorp/aws"])})
    env = {"TILLAGE_PLUGIN_DIR": mirror, "TILLAGE_CACHE_DIR": tmp_path / "cache"}
    env |= {"TF_CLI_ARGS_init": f"-plugin-dir {mirror}"} if mode else {}
    error = tillage("plan", *mode, cwd=root, env=env, status=3).stderr
    assert provider in error
    assert "the allowed providers are: hashicorp/aws" in error
    assert not (tmp_path / "started").exists()
    assert not [*root.glob(".terraform/providers/*"), *tmp_path.glob("cache/**/terraform-provider-null*")]


def test_a_plain_run_with_allowed_providers_locks_them_as_the_engine_does(tmp_path):
    ruled = write(tmp_path / "ruled", {"main.tf": NULL, **rules(providers=["hashicorp/null"])})
    free = write(tmp_path / "free", {"main.tf": NULL})
    for root in (ruled, ruled, free):
        tillage("plan", "--plain", cwd=root)
    assert (ruled / ".terraform.lock.hcl").read_text() == (free / ".terraform.lock.hcl").read_text()
