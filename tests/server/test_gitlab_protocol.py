"""Real engines, configured as GitLab's documentation and published pipelines configure them."""

import json
import os
import subprocess
import uuid

import pytest

from tests import programs
from tests.engines import ENGINES
from tests.server.harness import ADMIN, Backend, state
from tests.support import write
from tillage.errors import UsageError

BACKEND = 'terraform {\n backend "http" {}\n}'
STACK = """
    resource "terraform_data" "a" { input = "%s" }
    output "shown" { value = terraform_data.a.output }
    output "hidden" {
      value     = "swordfish"
      sensitive = true
    }
"""
ENCRYPTION = """
key_provider "pbkdf2" "k" {
  passphrase = "a passphrase for this test"
  iterations = 200000
}
method "aes_gcm" "m" {
  keys = key_provider.pbkdf2.k
}
state {
  method = method.aes_gcm.m
}
"""


@pytest.fixture
def site(sqlite_site):
    return sqlite_site


@pytest.fixture(params=["tofu", "terraform"])
def program(request):
    return ENGINES[request.param]


class Engine:
    def __init__(self, program, folder, **env):
        self.program, self.env = program, env
        self.folder = write(folder, {"main.tf": STACK % "first"})

    def __call__(self, command, *more, status=0):
        argv = [self.program, *command.split(), *more]
        env = {**os.environ, "TF_CLI_ARGS": "-no-color", **self.env}
        done = subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, text=True, input="")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def init(self, address, *more, **changes):
        settings = {
            "address": address,
            "lock_address": f"{address}/lock",
            "unlock_address": f"{address}/lock",
            "username": "gitlab-ci-token",
            "password": ADMIN,
            "lock_method": "POST",
            "unlock_method": "DELETE",
            "retry_wait_min": "5",
            **changes,
        }
        write(self.folder, {"backend.tf": BACKEND})
        self("init", *more, *(f"-backend-config={name}={value}" for name, value in settings.items() if value))
        return self


@pytest.fixture
def engine(program, tmp_path):
    return Engine(program, tmp_path / "stack")


@pytest.mark.parametrize(
    ("ending", "name", "changes"),
    [
        ("/production", "production", {}),
        ("", "default", {}),
        ("/", "default", {}),
        ("/app.v1.tfstate", "app.v1.tfstate", {"unlock_method": None}),
        ("/生产%2F网络", "生产/网络", {"lock_method": None}),
        ("/plain", "plain", {"lock_method": None, "unlock_method": None, "update_method": "PUT"}),
        ("/unlocked", "unlocked", {"lock_address": None, "unlock_address": None}),
        ("/same", "same", {"lock_method": None, "lock_address": "{}", "unlock_address": "{}"}),
    ],
)
def test_published_forms_of_the_address_and_the_methods(project, site, engine, ending, name, changes):
    address = f"{site.url}/api/v4/projects/{project.id}/terraform/state{ending}"
    engine.init(address, **{key: value and value.format(address) for key, value in changes.items()})
    engine("apply -auto-approve")
    assert "No changes" in engine("plan")
    (stack,) = site.client.stacks(project.name)
    assert (stack.name, stack.state_version, stack.lock, stack.state_deleted_at) == (name, 1, None, None)


def test_a_project_keeps_its_gitlab_id_and_path(site):
    path, number = f"Group/sub.group/p-{uuid.uuid4().hex[:8]}", uuid.uuid4().int % 10**8 + 1
    assert site.client.create_project(path, id=number).id == number
    assert site.client.create_project(f"{path}2").id > 10**9
    with pytest.raises(UsageError, match="already"):
        site.client.create_project("another", id=number)
    Backend(site.http, f"/api/v4/projects/{number}/terraform/state/a", ADMIN).write(state())
    for name in (path, path.lower()):
        address = f"/api/v4/projects/{name.replace('/', '%2F')}/terraform/state/a"
        for header in ("PRIVATE-TOKEN", "JOB-TOKEN"):
            assert site.http.get(address, headers={header: ADMIN}).content == state()
    assert site.client.pull_state(path, "a") == state()


def test_versions_and_deletion_at_gitlabs_routes(project, site):
    backend = project.state()

    def send(method, suffix=""):
        return site.http.request(method, backend.path + suffix, auth=backend.auth)

    for serial in (5, 6, 9):
        backend.write(state(serial))
    assert backend.lock().json()["ID"] == "L"
    assert send("DELETE").status_code == 409
    backend.unlock()
    assert send("GET", "/versions/6").content == state(6)
    codes = [
        send(method, f"/versions/{n}").status_code
        for method, n in (("GET", 7), ("DELETE", 6), ("GET", 6), ("DELETE", 9))
    ]
    assert codes == [404, 204, 404, 409]
    assert [send("DELETE").status_code, send("DELETE").status_code] == [200, 200]
    refusals = (
        backend.read(),
        backend.lock(),
        backend.write(state(10)),
        send("GET", "/outputs"),
        send("GET", "/versions/5"),
    )
    assert {response.status_code for response in refusals} == {410}


def test_migrating_in_pushing_and_forcing(project, site, engine):
    engine("init")
    engine("apply -auto-approve")
    engine.init(site.url + project.state().path, "-migrate-state", "-force-copy")
    assert "No changes" in engine("plan")
    pulled = json.loads(engine("state pull"))
    write(
        engine.folder,
        {
            "newer": json.dumps({**pulled, "serial": 7, "outputs": {}}),
            "other": json.dumps({**pulled, "lineage": "other"}),
        },
    )
    engine("state push newer")
    engine("state push other", status=1)
    engine("state push -force other")
    history = [(each.serial > 6, each.lineage) for each in site.client.state_versions(project.name, "app")]
    assert history[:2] == [(False, "other"), (True, pulled["lineage"])]
    assert project.state().read().json()["lineage"] == "other"


def test_force_unlock_and_the_write_that_comes_too_late(project, site, engine):
    backend = project.state()
    engine.init(site.url + backend.path)("apply -auto-approve")
    backend.lock("stuck")
    assert "locked by admin" in engine("plan", status=1)
    engine("force-unlock -force stuck")
    assert backend.write(state(), "stuck").status_code == 409
    assert len(list(site.client.rescued_states(project.name, "app"))) == 1
    assert "No changes" in engine("plan")


def test_remote_state_reads_all_or_with_the_lesser_role_only_outputs(project, site, engine, tmp_path):
    address = site.url + project.state().path
    engine.init(address)("apply -auto-approve")
    reader = Engine(engine.program, tmp_path / "reader", TF_HTTP_USERNAME="any")
    code = """
        data "terraform_remote_state" "a" {
          backend = "http"
          config  = { address = "%s" }
        }
        output "copy" { value = data.terraform_remote_state.a.outputs.shown }
    """
    for role, suffix, status in (
        ("planner", "", 0),
        ("outputs", "/outputs", 0),
        ("outputs", "", 1),
        ("viewer", "/outputs", 1),
    ):
        write(reader.folder, {"main.tf": code % (address + suffix)})
        reader.env["TF_HTTP_PASSWORD"] = project.token(role)
        assert ('copy = "first"' in reader("plan", status=status)) == (status == 0)
    assert "terraform_data" not in site.http.get(f"{address}/outputs", auth=("", ADMIN)).text


@pytest.mark.parametrize("program", [programs.TOFU, programs.OLD_TERRAFORM], ids=["tofu", "terraform-1.5"])
def test_a_diff_of_a_real_state_shows_no_secret(project, site, engine):
    code = """
        resource "random_password" "a" { length = 20 }
        resource "random_bytes" "a" { length = 20 }
        resource "terraform_data" "a" { input = { pin = sensitive("771"), map = sensitive({ k3y = 1 }) } }
    """
    write(engine.folder, {"main.tf": code})
    engine.init(site.url + project.state().path, f"-plugin-dir={programs.PLUGINS}")("apply -auto-approve")
    shown = {
        f"{resource.address}.{each.path}"
        for resource in site.client.diff_state(project.name, "app").resources
        for each in resource.attributes
        if each.new.startswith('"') or "k3y" in each.path
    }
    assert shown == {"random_password.a.id", "terraform_data.a.id"}


def test_a_rollback_makes_a_saved_plan_stale(project, site, engine):
    engine.init(site.url + project.state().path)("apply -auto-approve")
    for text, command in (("second", "apply -auto-approve"), ("third", "plan -out=saved")):
        write(engine.folder, {"main.tf": STACK % text})
        engine(command)
    assert site.client.roll_back_state(project.name, "app", 1).serial == 3
    assert "Saved plan is stale" in engine("apply saved", status=1)
    assert engine("output -raw shown") == "first"
    engine("apply -auto-approve")


def test_a_state_that_opentofu_encrypted_is_kept_and_rolled_back_but_not_looked_into(project, site, tmp_path):
    engine = Engine(ENGINES["tofu"], tmp_path / "stack", TF_ENCRYPTION=ENCRYPTION)
    engine.init(site.url + project.state().path)("apply -auto-approve")
    assert "encrypted_data" in project.state().read().json()
    for text, command in (("second", "apply -auto-approve"), ("third", "plan -out=saved")):
        write(engine.folder, {"main.tf": STACK % text})
        engine(command)
    site.client.roll_back_state(project.name, "app", 1)
    assert "Saved plan is stale" in engine("apply saved", status=1)
    assert engine("output -raw shown") == "first"
    for look in (site.client.diff_state, site.client.outputs):
        with pytest.raises(UsageError, match="encrypted"):
            look(project.name, "app")
    assert list(site.client.find_resources(project=project.name)) == []
