"""Who gets which variables, with the runner played by hand."""

import time

import pytest
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from tests import issuer
from tests.server.harness import module, state
from tests.support import json_lines, tillage, until
from tillage.client import Client
from tillage.client.credentials import exchange
from tillage.errors import RefusedError, TillageError, UsageError
from tillage.server.db import tables


def lent(job):
    return {
        each["name"]: each["value"] for each in job.send("POST", "loan").raise_for_status().json()["inputs"]
    }


def test_each_phase_and_stack_gets_its_own_values_and_nobody_reads_them_back(project, site, client, runner):
    def cli(*args, stdin=""):
        return tillage("variable", *args, env=site.env, stdin=stdin)

    cli("set", project.name, "KEY", "--kind=env", stdin="swordfish-all\r\n")
    cli("set", project.name, "KEY", "--kind=env", "--phase=apply", stdin="swordfish-apply")
    cli("set", project.name, "KEY", "--kind=file", "--stacks=other/*", stdin="swordfish-other")
    cli("set", project.name, "PULLS", "--kind=env", "--phase=unreviewed", "--value=x")
    project.push({"app/main.tf": module()})
    job = runner.claim()
    assert lent(job) == {"KEY": "swordfish-all"}
    client.approve(job.plan("create").run_id)
    assert job.send("POST", "loan").status_code == 410
    assert lent(runner.claim()) == {"KEY": "swordfish-apply"}

    listed = cli("list", project.name, "--json")
    assert [each["phases"] for each in json_lines(listed)] == [
        ["plan"],
        ["apply"],
        ["plan", "apply"],
        ["unreviewed"],
    ]
    with site.server.db.read() as tx:
        dump = repr([list(tx.execute(table.select())) for table in tables.metadata.sorted_tables])
    assert "swordfish" not in listed.stdout + dump


def test_two_globs_that_fit_equally_are_not_guessed_between(project, client, runner):
    for glob in ("a*", "*p"):
        client.set_variable(project.name, "size", glob, stacks=glob)
    project.push({"app/main.tf": module()})
    assert "set for both" in runner.claim().send("POST", "loan").json()["detail"]
    client.set_variable(project.name, "size", "own", stacks="app")
    assert lent(runner.claim()) == {"size": "own"}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("TF_CLI_ARGS_apply", {"kind": "env"}, "set by Tillage"),
        ("TF_VAR_a", {"kind": "env"}, "kind terraform"),
        ("a=b", {"kind": "env"}, "not a valid name"),
        ("a", {"kind": "tfvars", "phases": ["plan"]}, "saved plan keeps"),
        ("a", {"vault": "secret/a#b"}, "exactly one"),
    ],
)
def test_a_variable_that_cannot_work_is_refused(project, client, name, options, cause):
    with pytest.raises(UsageError, match=cause):
        client.set_variable(project.name, name, "value", **options)


def test_a_change_of_variables_or_rules_makes_the_plans_it_touches_stale(project, client):
    run = project.planned({"app/main.tf": module()}, "create")
    client.set_variable(project.name, "a", "1", stacks="other")
    assert client.run(run.id).status == "waiting"
    client.set_variable(project.name, "a", "1")
    assert client.run(run.id).status == "stale"
    run = project.planned(None, "create")
    client.set_rule(project.name, "keep", "protect", ["thing"])
    assert client.run(run.id).status == "stale"


def test_a_runs_identity_names_it_and_verifies_with_the_published_key(project, site, client, runner):
    client.set_variable(project.name, "TOKEN", kind="env", identity="cloud")
    head = project.push({"app/main.tf": module()})
    token = lent(runner.claim())["TOKEN"]
    settings = site.http.get("/.well-known/openid-configuration").json()
    claims = jwt.decode(token, KeySet.import_key_set(site.http.get(settings["jwks_uri"]).json())).claims
    assert claims["sub"] == f"project:{project.name}:phase:plan:trigger:push:stack:app"
    assert [claims[name] for name in ("iss", "aud", "commit", "ref")] == [
        site.url,
        "cloud",
        head,
        "refs/heads/main",
    ]
    assert "d" not in site.http.get(settings["jwks_uri"]).json()["keys"][0]


def test_a_run_reads_only_the_states_it_was_granted_and_can_do_nothing_else_there(
    project, site, client, runner
):
    for name in ("net", "dns", "iam"):
        project.state(name).write(state())
    for role, stacks, readers in (
        ("planner", "net", "app"),
        ("outputs", "dns", None),
        ("planner", "iam", "other"),
    ):
        client.add_grant(role, project=project.name, stacks=stacks, runs_of=project.name, run_stacks=readers)
    job = project.applying({"app/main.tf": module()})

    def get(path):
        return site.http.get(path, auth=("", job.state_token)).status_code

    paths = [project.state(name).path + end for name in ("net", "dns", "iam") for end in ("", "/outputs")]
    assert list(map(get, paths)) == [200, 200, 403, 200, 403, 403]
    net = project.state("net", job.state_token)
    assert [net.lock().status_code, net.write(state(2)).status_code] == [403, 403]
    assert [get(f"/api/v1/projects/{project.name}/runs"), get("/api/v1/resources")] == [403, 403]
    job.end("applied")
    assert net.read().status_code == 401


def test_people_borrow_by_role_and_never_an_applys_credentials(project, site, client):
    for phase in ("unreviewed", "plan", "apply"):
        client.set_variable(project.name, "KEY", phase, kind="env", phases=[phase])
    for role, allowed in (("viewer", []), ("planner", ["unreviewed"]), ("admin", ["unreviewed", "plan"])):
        with Client(site.url, project.token(role)) as person:
            for phase in ("unreviewed", "plan", "apply"):
                borrowing = person.borrowed(project.name, "app", phase, "exec")
                if phase in allowed:
                    with borrowing as loan:
                        assert [each.value for each in loan.inputs] == [phase]
                else:
                    with pytest.raises(TillageError, match=r"lacks the|only to runs"), borrowing:
                        pass
    assert len(list(client.audit(project=project.name, action="credentials.borrow"))) == 3


@pytest.mark.parametrize(
    ("access", "lock", "write"), [("read", 403, 403), ("lock", 200, 403), ("write", 200, 200)]
)
def test_a_loans_token_opens_one_state_as_far_as_asked_and_ends_with_the_loan(
    project, site, client, access, lock, write
):
    for name in ("app", "other"):
        project.state(name).write(state())
    with client.borrowed(project.name, "app", "plan", "exec", access=access) as loan:
        token = loan.state_token
        own = project.state("app", token)
        assert [own.read().status_code, project.state("other", token).read().status_code] == [200, 403]
        assert [own.write(state(2)).status_code, own.lock().status_code] == [write, lock]
        assert site.http.delete(f"{loan.state_path}/lock", auth=("", token)).status_code == write
        assert site.http.delete(loan.state_path, auth=("", token)).status_code == 403
        with Client(site.url, token) as engine:
            for forbidden in (
                engine.borrowed(project.name, "app", "unreviewed", "exec").__enter__,
                lambda: engine.create_token("more", "viewer", project=project.name),
                lambda: list(engine.tokens()),
                lambda: engine.give_back(project.name, loan),
            ):
                with pytest.raises(TillageError, match="lacks the"):
                    forbidden()
        assert project.state("app", "x" + token[1:]).read().status_code == 401
    assert own.read().status_code == 401

    def is_forgotten():
        with site.server.db.read() as tx:
            return not tx.exists(tables.loans.c.id == loan.id)

    until(is_forgotten)


def test_a_loans_token_never_does_more_than_its_borrower(project, site, client):
    for name in ("prod/app", "prod/net", "prod/iam", "dev/net"):
        project.state(name).write(state())
    client.add_grant("planner", project=project.name, stacks="*/net", runs_of=project.name)
    issued = client.create_token("borrower", "planner", project=project.name, stacks="prod/*")
    with Client(site.url, issued.secret) as person:
        with (
            pytest.raises(TillageError, match="lacks the applier"),
            person.borrowed(project.name, "prod/app", "unreviewed", "ci", access="write"),
        ):
            pass
        with person.borrowed(project.name, "prod/app", "unreviewed", "ci") as loan:

            def read(name):
                return project.state(name, loan.state_token).read().status_code

            assert list(map(read, ("prod/app", "prod/net", "prod/iam", "dev/net"))) == [200, 200, 403, 403]
            client.revoke_token(issued.id)
            assert read("prod/app") == 401


def test_a_person_gets_the_key_of_unsaved_states_but_not_that_of_plans(project, client):
    with client.borrowed(project.name, "app", "plan", "ci") as loan:
        assert loan.recovery_key
        assert loan.plan_key is None


def test_a_ci_jobs_token_is_exchanged_only_for_what_its_claims_earn(project, site, client):
    with issuer.running() as forge:
        for open_to_anyone in ({"ref": "main"}, {"project_path": "acme*"}, {"project_id": "4*"}):
            with pytest.raises(UsageError, match="anyone's jobs"):
                client.add_trust(project.name, forge.url, "tillage", open_to_anyone, "planner")
        client.add_trust(project.name, forge.url, "tillage", {"project_id": "42"}, "planner")
        protected = {"project_id": "42", "ref_protected": "true"}
        applier = client.add_trust(project.name, forge.url, "tillage", protected, "applier", stacks="prod/*")

        for token in (
            forge.token(project_id="43"),
            forge.token(project_id="42", aud="another"),
            forge.token(project_id="42", exp=int(time.time()) - 120),
            forge.token(project_id="42", iss="http://127.0.0.1:1"),
            forge.token(RSAKey.generate_key(2048), project_id="42"),
            "not.a.token",
        ):
            with pytest.raises(TillageError, match=r"no trust|expired|does not trust|malformed"):
                exchange(project.name, token, site.url)
        assert (
            exchange(project.name, forge.token(project_id=42, ref_protected="false"), site.url).role
            == "planner"
        )
        secret = exchange(project.name, forge.token(**protected), site.url).secret
        assert forge.requests == 2

    assert [project.state(name, secret).write(state()).status_code for name in ("prod/a", "dev/a")] == [
        200,
        403,
    ]
    with Client(site.url, secret) as job, job.borrowed(project.name, "prod/a", "apply", "ci") as loan:
        assert loan.plan_key not in (None, loan.recovery_key)
    client.remove_trust(project.name, applier.id)
    assert project.state("prod/a", secret).write(state(2)).status_code == 403


def test_only_an_administrator_overrides_a_policy_and_nobody_a_protection(auto, site, client, runner):
    def planned(level):
        client.start_run(auto.name, "app")
        job = runner.claim()
        job.send("PUT", "bundle", content="bundle")
        report = {
            "has_changes": True,
            "changes": [],
            "findings": [{"level": level, "rule": "tags", "message": "no owner"}],
            "engine": {"name": "tofu", "version": "1.11.5"},
            "providers": None,
            "backend": {"type": "tillage", "location": None, "address_supplied": False, "empty": True},
        }
        job.send("POST", "report", json=report).raise_for_status()
        return client.run(job.run_id)

    auto.push({"app/main.tf": module()})
    assert planned("forbidden").status == "failed"
    run = planned("blocking")
    assert (run.status, run.reason) == ("waiting", "it is blocked by the policy tags")
    with pytest.raises(RefusedError, match="no owner"):
        client.approve(run.id, allow_destroy=True)
    with (
        Client(site.url, auto.token("applier")) as applier,
        pytest.raises(TillageError, match="lacks the admin"),
    ):
        applier.approve(run.id, override_policy="please")
    tillage("run", "approve", run.id, "--override-policy", "incident 12", env=site.env)
    (entry,) = client.audit(project=auto.name, action="run.override")
    assert entry.detail.endswith("against tags: incident 12")
    runner.claim().apply()
    assert planned("warning").status == "applying"


def test_a_vault_or_fetch_credential_that_would_fail_every_run_is_refused(project, client):
    for address, mount in (("https://vault.example.com:99999", None), ("https://vault.example.com", "../x")):
        with pytest.raises(UsageError, match="must be"):
            client.connect_vault(project.name, address, role="deploy", mount=mount)
    with pytest.raises(TillageError, match=r"git\.example\.com"):
        client.set_variable(project.name, "git.example.com", "two\nlines", kind="fetch")


def test_an_empty_file_replaces_no_credential(project, site, tmp_path):
    (empty := tmp_path / "key.json").touch()
    arguments = ("variable", "set", project.name, "KEY", "--kind=file", "--file", empty)
    assert "empty" in tillage(*arguments, env=site.env, status=2).stderr
