"""The server's rules, and repairs of a state, with real engines."""

import json
import shutil

import pytest

from tests.support import tillage, write

PETS = """
    resource "random_pet" "a" {}
    resource "random_password" "b" { length = 12 }
"""
POLICY = """
    package main
    deny contains message if {
        some change in input.resource_changes
        change.type == "random_pet"
        "create" in change.change.actions
        message := sprintf("%s is a pet", [change.address])
    }
"""


def test_the_servers_rules_and_the_tracked_branchs_both_hold(team, tmp_path):
    team.serve(approve="auto")
    team.cli("rule", "policy", "infra", "no-pets", write(tmp_path / "policy", {"pets.rego": POLICY}))
    team.cli("rule", "providers", "infra", "known", "hashicorp/random")
    team.cli("rule", "protect", "infra", "passwords", "random_password")
    settings = "stacks:\n- path: app\n  protect: [random_pet.a]\n"
    team.push(
        {"tillage.yaml": settings, "app/main.tf": PETS, "other/main.tf": 'resource "null_resource" "a" {}'}
    )
    assert "hashicorp/null" in team.settled("other", expect="failed").error
    run = team.settled(expect="waiting")
    assert "random_pet.a is a pet" in team.cli("run", "approve", run.id, status=3).stderr
    team.approve(override_policy="agreed")

    team.push({"app/main.tf": "locals {}"})
    error = team.settled(expect="failed").error
    assert "random_password.b" in error
    assert "random_pet.a" in error
    team.push({"app/main.tf": PETS})
    team.settled(expect="unchanged")
    for command in (
        ["rm", "random_password.b", "--allow-destroy"],
        ["mv", "random_pet.a", "random_pet.free"],
    ):
        assert "protected" in team.cli("state", command[0], "infra", "app", *command[1:], status=1).stderr
    assert team.names() == ["a", "b"]


@pytest.mark.parametrize(("engine", "workspace"), [("tofu", "blue"), ("terraform", "default")])
def test_list_show_mv_rm_and_import_are_audited_and_can_be_undone(team, engine, workspace):
    def state(command, *arguments, **options):
        return team.cli("state", command, "infra", "app", *arguments, **options).stdout

    settings = json.dumps({"stacks": [{"path": "app", "engine": engine, "workspace": workspace}]})
    team.serve().push({"tillage.yaml": settings, "app/main.tf": PETS})
    team.approve()
    assert sorted(state("list").split()) == ["random_password.b", "random_pet.a"]
    assert "result = (sensitive)" in state("show", "random_password.b")

    team.push({"app/more.tf": 'resource "random_integer" "c" {\n min = 1\n max = 9\n}'})
    waiting = team.settled(expect="waiting")
    state("import-resource", "random_integer.c", "5,1,9")
    assert "5,1,9" not in team.log(team.latest()) + team.client.run(team.latest()).model_dump_json()
    (imported,) = (each for each in team.state()["resources"] if each["name"] == "c")
    assert imported["instances"][0]["attributes"]["result"] == 5
    assert team.client.run(waiting.id).status == "stale"
    state("mv", "random_pet.a", 'random_pet.d["x y"]')
    state("rm", "random_password.b", status=3)
    state("rm", "random_password.b", "--allow-destroy")
    state("mv", "--", "-state=x", "random_pet.z", status=1)
    assert team.names() == ["c", "d"]
    details = [each.detail.partition(": ")[2] for each in team.client.audit(action="state.repair")]
    assert details[1:] == [
        "rm random_password.b",
        "mv random_pet.a 'random_pet.d[\"x y\"]'",
        "import random_integer.c ID",
    ]
    state("rollback", "1")
    assert team.names() == ["a", "b"]


def test_a_state_without_code_is_repaired_by_the_engine_that_wrote_it(team, tmp_path):
    local = write(tmp_path / "local", {"main.tf": PETS})
    tillage("apply", local, "--auto-approve", env={"TILLAGE_ENGINE": "terraform"})
    team.serve().client.import_state("infra", "app", (local / "terraform.tfstate").read_bytes())
    team.cli("state", "mv", "infra", "app", "random_pet.a", "random_pet.c")
    assert team.names() == ["b", "c"]
    assert "registry.terraform.io" in team.state()["resources"][0]["provider"]
    assert team.state()["lineage"] == json.loads((local / "terraform.tfstate").read_text())["lineage"]


def test_the_tracked_branchs_protection_holds_for_a_stack_whose_folder_is_gone(team):
    team.serve(approve="auto").push({"app/main.tf": PETS})
    team.settled(expect="applied")
    team.push({"app/main.tf": None})
    team.client.start_run("infra", "app", destroy=True)
    team.settled(expect="waiting")
    team.push({"tillage.yaml": "stacks:\n- path: '**'\n  protect: [random_pet]\n"})
    shutil.rmtree(team.server.data / "mirrors")
    assert "rules have changed" in team.approve(expect="stale", allow_destroy=True).error
    refusal = team.cli("state", "rm", "infra", "app", "random_pet.a", "--allow-destroy", status=1)
    assert "protected" in refusal.stderr
    team.client.start_run("infra", "app", destroy=True)
    assert "random_pet.a, which is protected" in team.settled(expect="failed").error
    team.cli("state", "rm", "infra", "app", "random_password.b", "--allow-destroy")
    assert team.names() == ["a"]
