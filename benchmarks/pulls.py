"""From a webhook to the plan's comment, on a real Gitea."""

import contextlib
import hmac
import itertools
import os

import httpx

from benchmarks.measure import medians, report, run
from benchmarks.plans import applied, replay
from tests import aws
from tests.gitea import gitea_server
from tests.server.process import ServerProcess
from tests.server.pulls import Hosted
from tests.support import until
from tillage.api.runs import MOVING


class Change:
    """A pull request that changes the stack `app`. We deliver its webhooks, to know when the clock starts."""

    def __init__(self, server, gitea, code, others):
        self._code, self._revisions = code, itertools.count(1)
        self.repository = gitea.repository({"app/main.tf": code(0), **others})
        self._project = project = Hosted(server, self.repository)
        self._hook = server.client.new_webhook(project.name)
        self.repository.commit({"app/main.tf": code(next(self._revisions))}, "change")
        self._number = self.repository.open_pull("change")

    def settle(self):
        """Apply `app`, and cancel the other stacks' first plans."""
        client, name = self._project.client, self._project.name
        for first in list(client.runs(name)):
            if first.stack != "app" and first.status in MOVING:
                client.cancel(first.id)
        waiting = client.wait(self._project.latest().id)
        assert client.wait(client.approve(waiting.id).id).status == "applied"
        return self

    def push(self):
        self._head = self.repository.commit({"app/main.tf": self._code(next(self._revisions))}, "change")
        until(lambda: self.repository.api("GET", f"/pulls/{self._number}")["head"]["sha"] == self._head)

    def plan(self, http):
        signature = hmac.digest(self._hook.secret.encode(), b"{}", "sha256").hex()
        http.post(self._hook.url, content=b"{}", headers={"X-Gitea-Signature": signature}).raise_for_status()
        self._project.shown(self._number, self._head[:12], "will change")


@contextlib.contextmanager
def _running(folder):
    passed = [f"--pass-env-unreviewed={name}" for name in os.environ if name.startswith("AWS_")]
    with gitea_server() as gitea, ServerProcess(folder / "data", *passed) as server, httpx.Client() as http:
        yield server, gitea, http


def pull(folder, engine, rounds):
    plain, _ = applied(folder, engine, ["replayed"], aws.service_stack)
    with _running(folder) as (server, gitea, http):
        change = Change(server, gitea, lambda n: aws.service_stack(f"{engine}-pulled", n), {})
        change.settle()
        repository = change.repository
        url = repository.url.replace("//", f"//{repository.owner.login}:{repository.token}@")
        run("git", "init", "--bare", folder / "clone")

        def baseline():
            run("git", "fetch", url, "+refs/heads/change:refs/heads/change", cwd=folder / "clone")
            replay(engine, plain / "replayed")

        times = medians(rounds, baseline, lambda: change.plan(http), before=change.push)
    report(f"Webhook to comment, {engine}", *times, "5 or more")


def monorepo(folder, engine, rounds):
    def code(revision):
        return f'resource "null_resource" "a" {{ triggers = {{ at = {revision} }} }}\n'

    files = {f"modules/m{n}/main.tf": code(n) for n in range(20)}
    for n in range(999):
        stack = f"resources/account{n // 10}/kind{n % 10}"
        files[f"{stack}/main.tf"] = aws.service_stack(f"s{n}")
        files[f"{stack}/shared.tf"] = f'module "m" {{ source = "../../../modules/m{n % 20}" }}'
        files[f"{stack}/variables.tf"] = f'variable "v" {{ default = {n} }}'
        files |= {f"{stack}/files/{k}.json": f'{{"stack": {n}, "file": {k}}}\n' * 20 for k in range(17)}
    with _running(folder) as (server, gitea, http):
        changes = [Change(server, gitea, code, others).settle() for others in ({}, files)]
        small, large = medians(
            rounds,
            *(lambda change=change: change.plan(http) for change in changes),
            before=lambda: [change.push() for change in changes],
        )
    report(f"Webhook to comment, one stack against 1,000, {engine}", small, large, "at most 1 s more")
