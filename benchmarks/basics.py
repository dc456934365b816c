"""What needs no engine: finding stacks, starting up, and standing idle."""

import psutil

from benchmarks.measure import medians, run
from tests import aws
from tests.server.process import ServerProcess
from tests.support import TILLAGE, commit, until


def find(folder, rounds):
    def repository(size):
        files = {f"modules/m{n}/main.tf": f'resource "null_resource" "m{n}" {{}}' for n in range(20)}
        for n in range(size):
            stack = f"resources/account{n // 10}/kind{n % 10}"
            files[f"{stack}/main.tf"] = aws.service_stack(f"s{n}")
            files[f"{stack}/shared.tf"] = f'module "m" {{ source = "../../../modules/m{n % 20}" }}'
            files[f"{stack}/policy.tf"] = 'locals { policy = file("${path.module}/policy.json") }'
            files[f"{stack}/policy.json"] = "{}"
        root = folder / str(size)
        commit(root, files)
        commit(root, {"modules/m3/more.tf": "locals {}"})
        assert len(run(TILLAGE, "find", "--since", "HEAD~", cwd=root).split()) == size // 20
        return lambda: run(TILLAGE, "find", "--since", "HEAD~", cwd=root)

    small, large = medians(rounds, repository(100), repository(1000))
    print(
        f"`find --since`: {small:.2f} s for 100 stacks, {large:.2f} s for 1,000 ({large / small:.1f} times)"
    )


def start(folder, rounds):
    (taken,) = medians(3 * rounds, lambda: run(TILLAGE, "--help"))
    print(f"`tillage --help`: {taken:.3f} s")


def idle(folder, rounds):
    commit(folder / "repository", {"app/main.tf": 'resource "null_resource" "a" {}'})
    with ServerProcess(folder / "data") as server:
        server.client.create_project("idle", repo=str(folder / "repository"))
        until(lambda: list(server.client.runs("idle", status="waiting")))
        size = psutil.Process(server.process.pid).memory_info().rss
    print(f"An idle server, after a plan: {size / 1e6:.0f} MB resident")
