"""`plan`, `apply`, `destroy` and `exec`, as typed."""

import json
import os
import signal
import subprocess

import pytest

from tests.engines import ENGINES
from tests.support import TILLAGE, commit, json_lines, tillage, until, write

ONE = 'resource "terraform_data" "a" { input = 1 }'


@pytest.fixture(params=["tofu", "terraform"])
def engine(request, monkeypatch):
    monkeypatch.setenv("TILLAGE_ENGINE", request.param)
    return ENGINES[request.param]


def statuses(done):
    return {result["stack"]: result["status"] for result in json_lines(done)}


def state(folder, name="terraform.tfstate"):
    return json.loads((folder / name).read_text())


def test_plan_covers_every_stack_and_one_failure_stays_its_own(tmp_path):
    write(tmp_path, {"a/main.tf": ONE, "b/main.tf": "\nresource {", "c/main.tf": "locals {}"})
    done = tillage("plan", "--json", cwd=tmp_path, status=1)
    assert statuses(done) == {"a": "planned", "b": "failed", "c": "unchanged"}
    assert "main.tf line 2" in done.stderr
    (first,) = (result for result in json_lines(done) if result["stack"] == "a")
    assert first["counts"] == {"create": 1, "update": 0, "replace": 0, "delete": 0, "forget": 0}
    assert first["plan"]["resource_changes"][0]["address"] == "terraform_data.a"
    shown = tillage("plan", "a", "c", "--detailed-exitcode", cwd=tmp_path, status=2).stdout
    assert "a |   # terraform_data.a will be created" in shown
    assert shown.splitlines()[-2:] == ["a  planned    1 to create", "c  unchanged"]


def test_since_plans_only_what_changed(tmp_path):
    base = commit(tmp_path, {"a/main.tf": ONE, "b/main.tf": ONE})
    assert statuses(tillage("plan", "--since", base, "--json", cwd=tmp_path)) == {}
    write(tmp_path, {"b/more.tf": "locals {}"})
    assert statuses(tillage("plan", "--since", base, "--json", cwd=tmp_path)) == {"b": "planned"}


def test_apply_asks_and_only_yes_applies(tmp_path):
    write(tmp_path, {"main.tf": ONE})
    for answer in ("", "y\n"):
        assert "not approved" in tillage("apply", tmp_path, stdin=answer, status=1).stderr
    assert not (tmp_path / "terraform.tfstate").exists()
    assert "will be created" in tillage("apply", tmp_path, stdin="yes\n").stdout
    assert len(state(tmp_path)["resources"]) == 1


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("locals {}", []),
        (ONE, ["-replace", "terraform_data.a"]),
        (ONE, ["-destroy"]),
        ("removed {\n from = terraform_data.a\n lifecycle {\n destroy = false\n }\n}", []),
    ],
)
def test_the_destroy_guard_holds_under_automatic_approval(tmp_path, code, arguments):
    tillage("apply", write(tmp_path, {"main.tf": ONE}), "--auto-approve")
    before = state(tmp_path)
    write(tmp_path, {"main.tf": code})
    refused = tillage("apply", tmp_path, "--auto-approve", "--", *arguments, status=3)
    assert "terraform_data.a" in refused.stderr
    assert state(tmp_path) == before
    tillage("apply", tmp_path, "--auto-approve", "--allow-destroy", "--", *arguments)
    assert state(tmp_path)["resources"] != before["resources"]


def test_destroy_needs_its_own_command_and_a_yes(tmp_path):
    tillage("apply", write(tmp_path, {"main.tf": ONE}), "--auto-approve")
    tillage("exec", tmp_path, "--", "destroy", "-auto-approve", status=3)
    tillage("exec", tmp_path, "--", "apply", "-destroy", "-auto-approve", status=3)
    tillage("exec", tmp_path, "--", "-chdir=.", "destroy", "-auto-approve", status=2)
    tillage("apply", tmp_path, "--auto-approve", env={"TF_CLI_ARGS_plan": "-destroy"}, status=3)
    tillage("destroy", tmp_path, status=1)
    assert tillage("exec", tmp_path, "--", "state", "list").stdout == "terraform_data.a\n"
    tillage("destroy", tmp_path, stdin="yes\n")
    assert state(tmp_path)["resources"] == []


def test_stacks_are_applied_after_their_dependencies_and_not_after_a_failed_one(tmp_path):
    reader = """
        data "terraform_remote_state" "base" {
          backend = "local"
          config  = { path = "../z-base/terraform.tfstate" }
        }
        output "copy" { value = data.terraform_remote_state.base.outputs.id }
    """
    files = {"tillage.yaml": "stacks:\n- path: app\n  depends_on: [z-base]\n", "app/main.tf": reader}
    write(tmp_path, {**files, "z-base/main.tf": 'output "id" { value = nonsense }'})
    done = tillage("apply", ".", "--auto-approve", "--json", cwd=tmp_path, status=1)
    assert statuses(done) == {"z-base": "failed", "app": "canceled"}
    write(tmp_path, {"z-base/main.tf": 'output "id" { value = 7 }'})
    tillage("apply", ".", "--auto-approve", cwd=tmp_path)
    assert state(tmp_path / "app")["outputs"]["copy"]["value"] == 7


def test_independent_stacks_run_side_by_side(tmp_path):
    meeting = """
        resource "terraform_data" "a" {{
          provisioner "local-exec" {{ command = "touch here; until [ -e ../{}/here ]; do sleep 0.05; done" }}
        }}
    """
    write(tmp_path, {"a/main.tf": meeting.format("b"), "b/main.tf": meeting.format("a")})
    done = tillage("apply", "a", "b", "--auto-approve", "--json", cwd=tmp_path)
    assert statuses(done) == {"a": "applied", "b": "applied"}


def test_a_run_sees_the_backend_workspace_and_variables_that_the_plain_engine_does(tmp_path, engine):
    code = """
        terraform {
          backend "local" {}
        }
        variable "a" {}
        variable "b" {}
        variable "c" {}
        output "seen" { value = [terraform.workspace, var.a, var.b, var.c] }
    """
    write(tmp_path, {"main.tf": code, "x.auto.tfvars": 'a = "file"'})
    for command in (["init", "-backend-config=workspace_dir=kept"], ["workspace", "new", "blue"]):
        subprocess.run([engine, *command], cwd=tmp_path, check=True)
    tillage("apply", tmp_path, "--auto-approve", "--", "-var", "c=${a} b", env={"TF_VAR_b": "env"})
    seen = state(tmp_path, "kept/blue/terraform.tfstate")["outputs"]["seen"]["value"]
    assert seen == ["blue", "file", "env", "${a} b"]


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("backend", ["", 'terraform {\n backend "local" {}\n}\n'])
def test_variants_of_one_folder_have_their_own_state_and_variables(tmp_path, backend):
    settings = "stacks:\n- path: app\n  variants:\n    dev: {var_files: [d.tfvars]}\n    prod: {var_files: [p.tfvars]}\n"
    code = backend + 'variable "size" {}\noutput "seen" { value = "${terraform.workspace} ${var.size}" }'
    write(
        tmp_path,
        {
            "tillage.yaml": settings,
            "app/main.tf": code,
            "app/d.tfvars": "size = 1",
            "app/p.tfvars": "size = 9",
        },
    )
    done = tillage("apply", "app", "--auto-approve", "--json", cwd=tmp_path)
    assert statuses(done) == {"app:dev": "applied", "app:prod": "applied"}
    for name, seen in (("app:dev", "dev 1"), ("app:prod", "prod 9")):
        assert tillage("exec", name, "--", "output", "-raw", "seen", cwd=tmp_path).stdout == seen
    assert "several stacks" in tillage("destroy", "app", cwd=tmp_path, status=2).stderr
    assert (
        "TF_WORKSPACE"
        in tillage("plan", "app:dev", cwd=tmp_path, env={"TF_WORKSPACE": "prod"}, status=2).stderr
    )


@pytest.mark.usefixtures("engine")
def test_an_ephemeral_variable_reaches_the_apply(tmp_path):
    code = """
        variable "once" { ephemeral = true }
        variable "kept" {}
        resource "terraform_data" "a" {
          input = var.kept
          provisioner "local-exec" { command = "echo ${var.once} > seen" }
        }
    """
    write(tmp_path, {"main.tf": code, "v.tfvars": "kept = [1]"})
    tillage("apply", tmp_path, "--auto-approve", "--", "-var=once=now", "-var-file=v.tfvars")
    assert (tmp_path / "seen").read_text() == "now\n"


def test_state_that_opentofu_encrypts_with_a_variable_is_planned_and_applied(tmp_path):
    code = """
        variable "phrase" {}
        terraform {
          encryption {
            key_provider "pbkdf2" "k" {
              passphrase = var.phrase
              iterations = 200000
            }
            method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
            state { method = method.aes_gcm.m }
            plan { method = method.aes_gcm.m }
          }
        }
    """
    options = ["--auto-approve", "--allow-destroy", "--json", "--", "-var=phrase=sixteen-letters-or-more"]
    tillage("apply", write(tmp_path, {"main.tf": code, "pet.tf": 'resource "random_pet" "a" {}'}), *options)
    assert "encrypted_data" in state(tmp_path)
    (result,) = json_lines(tillage("apply", write(tmp_path, {"pet.tf": None}), *options))
    assert result["counts"]["delete"] == 1


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_stops_a_hosted_apply_with_its_state_saved(tmp_path, send):
    code = """
        resource "null_resource" "first" {}
        data "external" "long" {
          program    = ["sh", "-c", "touch started; exec sleep 60"]
          depends_on = [null_resource.first]
        }
    """
    write(tmp_path, {"a/main.tf": code, "b/main.tf": ONE})
    command = [TILLAGE, "apply", "a", "b", "--auto-approve", "--jobs", "1"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        until((tmp_path / "a/started").exists)
        send(run.pid, signal.SIGINT)
        rest = run.stdout.read()
    assert run.returncode == 1
    assert [line.split()[:2] for line in rest.splitlines()[-2:]] == [["a", "canceled"], ["b", "canceled"]]
    assert "null_resource" in [resource["type"] for resource in state(tmp_path / "a")["resources"]]
    assert not list(tmp_path.glob("*/.terraform.tfstate.lock.info"))


def test_an_apply_whose_tillage_is_killed_still_saves_its_state(tmp_path):
    code = """
        resource "terraform_data" "first" {}
        resource "terraform_data" "long" {
          depends_on = [terraform_data.first]
          provisioner "local-exec" { command = "touch started; exec sleep 60" }
        }
    """
    write(tmp_path, {"main.tf": code})
    with subprocess.Popen(
        [TILLAGE, "apply", ".", "--auto-approve"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        until((tmp_path / "started").exists)
        run.kill()
    until(lambda: not (tmp_path / ".terraform.tfstate.lock.info").exists(), 20)
    assert "first" in [resource["name"] for resource in state(tmp_path)["resources"]]


@pytest.mark.usefixtures("engine")
def test_a_secret_that_a_provider_copies_into_a_plain_attribute_is_masked(tmp_path):
    code = """
        variable "password" { sensitive = true }
        resource "terraform_data" "a" { input = nonsensitive("user:${var.password}") }
    """
    write(tmp_path, {"main.tf": code})
    shown = tillage("apply", tmp_path, "--auto-approve", env={"TF_VAR_password": "hunter2hunter2"}).stdout
    assert "user:***" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plan", "nowhere"], "no such folder"),
        (["plan", "empty"], "not a stack"),
        (["plan", "a", "--", "-out=x"], "-out is not supported"),
        (["plan", "a", "--", "-var"], "needs a value"),
        (["plan", "a", "--", "stray"], "only engine options"),
        (["apply", "a", "--", "-auto-approve"], "use --auto-approve"),
        (["exec", "a"], "name an engine command"),
    ],
)
def test_bad_usage_is_named(tmp_path, arguments, cause):
    write(tmp_path, {"a/main.tf": ONE, "empty/README": ""})
    assert cause in tillage(*arguments, cwd=tmp_path, status=2).stderr


FAILING = 'data "external" "a" {{ program = ["sh", "-c", "echo wrong: {} >&2; exit 1"] }}'


@pytest.mark.usefixtures("engine")
def test_a_secret_in_the_error_of_a_failed_plan_is_masked(tmp_path):
    write(tmp_path, {"main.tf": 'variable "p" { sensitive = true }\n' + FAILING.format("${var.p}")})
    done = tillage("plan", tmp_path, env={"TF_VAR_p": "hunter2hunter2"}, status=1)
    assert "wrong: ***" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    ("use", "status"), [(FAILING, 1), ('output "a" {{ value = nonsensitive("wrong: {}") }}', 0)]
)
def test_a_secret_that_the_apply_itself_makes_is_masked(tmp_path, use, status):
    code = 'resource "random_password" "a" {\n length = 20\n special = false\n}\n'
    write(tmp_path, {"main.tf": code + use.format("${random_password.a.result}")})
    done = tillage("apply", tmp_path, "--auto-approve", status=status)
    (made,) = (each for each in state(tmp_path)["resources"] if each["type"] == "random_password")
    assert "wrong: ***" in done.stdout
    assert made["instances"][0]["attributes"]["result"] not in done.stdout + done.stderr


def test_a_mistyped_workspace_is_refused_as_the_engines_init_refuses_it(tmp_path):
    write(tmp_path, {"main.tf": 'terraform {\n backend "local" {}\n}\n' + ONE})
    tillage("exec", tmp_path, "--", "workspace", "new", "prod", env={"TILLAGE_ENGINE": "terraform"})
    env = {"TILLAGE_ENGINE": "terraform", "TF_WORKSPACE": "prdo"}
    assert "does not exist" in tillage("apply", tmp_path, "--auto-approve", env=env, status=1).stderr
    assert not list(tmp_path.glob("terraform.tfstate.d/prdo/*"))


@pytest.mark.usefixtures("engine")
def test_exec_can_repair_a_state_that_stops_init(tmp_path):
    tillage("apply", write(tmp_path, {"main.tf": 'resource "random_pet" "a" {}'}), "--auto-approve")
    broken = (tmp_path / "terraform.tfstate").read_text().replace("hashicorp/random", "gone/random")
    write(tmp_path, {"terraform.tfstate": broken})
    tillage("plan", tmp_path, status=1)
    tillage(
        "exec",
        tmp_path,
        "--",
        "state",
        "replace-provider",
        "-auto-approve",
        "gone/random",
        "hashicorp/random",
    )
    assert tillage("plan", tmp_path).stdout.endswith("unchanged\n")


@pytest.mark.parametrize("option", ["-destroy", "--destroy", "-destroy=true"])
def test_stacks_are_destroyed_before_their_dependencies(tmp_path, option):
    write(tmp_path, {"tillage.yaml": "stacks:\n- {path: b, depends_on: [a]}", "a/m.tf": ONE, "b/m.tf": ONE})
    done = tillage("plan", "--json", "--jobs", "1", "--", option, cwd=tmp_path)
    assert list(statuses(done)) == ["b", "a"]


def test_output_is_utf_8_in_any_locale(tmp_path):
    write(tmp_path, {"main.tf": 'output "a" { value = "中文" }'})
    assert "中文" in tillage("plan", tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(("sink", "status", "said"), [("| true", 0, ""), ("> /dev/full", 1, "No space left")])
def test_output_that_cannot_be_written_does_not_stop_an_apply(tmp_path, monkeypatch, sink, status, said):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = ["bash", "-o", "pipefail", "-c", f'"$0" apply . --auto-approve {sink}', TILLAGE]
    done = subprocess.run(command, cwd=write(tmp_path, {"main.tf": ONE}), capture_output=True, text=True)
    assert done.returncode == status
    assert said in done.stderr
    assert state(tmp_path)["resources"]


def test_a_failure_points_to_state_that_the_engine_could_not_save(tmp_path):
    write(tmp_path, {"main.tf": "resource {", "errored.tfstate": "{}"})
    (result,) = json_lines(tillage("plan", tmp_path, "--json", status=1))
    assert "errored.tfstate" in result["error"]
